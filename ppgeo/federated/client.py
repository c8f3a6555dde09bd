"""A vehicle in a fleet, which trains the server's policy on its own logs.

Each request from the server holds an "order": JSON with a `task` and its arguments. The tasks are:

    prepare     load the encoder, decode the logs, and report a few statistics of the labels and the camera
    train       score the weights that came with the order, train them for one round, and send them back
    validate    only score the weights
    leave       stop, as the run is finished

What `Vehicle.answer` returns is all that leaves the vehicle: weights, counts and metrics.
"""

import json
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Literal

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.options import checked
from ppgeo.datasets.logs.find import read_drives
from ppgeo.datasets.tables.columns import OUTPUTS
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.factory import encoder_from_model
from ppgeo.federated.transport.access import connection_to
from ppgeo.federated.transport.flower import serve
from ppgeo.federated.weights import exchanged_tensors, pack_weights, unpack_weights
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.data.dataset import choose_framing, prepare
from ppgeo.finetune.metrics import constant_rmse
from ppgeo.finetune.training_setup import select_labelled_rows, training_setup
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Framing
from ppgeo.policy.model import Policy
from ppgeo.runtime.spec import PolicySpec
from ppgeo.training.loop import train
from ppgeo.training.validation import validate

log = logging.getLogger(__name__)
ROUND_FRACTION = 0.1
"""The default length of a round, as a fraction of an ordinary fine-tuning run."""
CONNECT_TIMEOUT_SECONDS = 300
"""How long a vehicle keeps trying to reach its server."""
_MESSAGE_SOURCE = Path("the server's message")
"""Stands in for a file's name in errors about what the server sent."""


@checked
def join_fleet(
    logs: StrPath | Sequence[StrPath],
    server: str,
    authority: StrPath | None = None,
    columns: Sequence[str] = (),
    positive: Literal["left", "right"] | None = None,
    keys: StrPath | None = None,
    exclude: Sequence[str] = (),
    time_offset: float | None = None,
) -> serialization.Json:
    """Join a fleet's server as a vehicle, and train on `logs` until the server has finished.

    Args:
        logs: This vehicle's labelled drives.
        server: HOST:PORT.
        authority: The certificate that the server's was signed with. Default: the one in `keys`.
        columns: ROLE=NAME for each column of the logs that is not recognised by its heading, as for fine-tuning.
        positive: The direction in which positive steering turns, as for fine-tuning.
        keys: This vehicle's folder from `make_fleet_keys`. Needed unless `server` is loopback.
        exclude: Parts of the logs to leave out, as for fine-tuning.
        time_offset: Seconds to add to the times of the labels, as for fine-tuning.

    Returns:
        The server's address, and the number of rounds that this vehicle trained in.
    """
    connection = connection_to(server, Path(keys) if keys else None, Path(authority) if authority else None)
    vehicle = Vehicle(logs, columns, positive, exclude, time_offset)

    def handle(message: Message) -> tuple[Message, bool]:
        reply = Message(vehicle.answer(message.content), reply_to=message)
        return reply, vehicle.is_finished

    serve(connection, CONNECT_TIMEOUT_SECONDS, handle)
    return {"server": server, "rounds": vehicle.rounds_trained}


class Vehicle:
    """One vehicle's logs and its copy of the policy. The arguments are those of `join_fleet`.

    Attributes:
        rounds_trained: The number of rounds in which it has sent weights.
        is_finished: Whether the server has told it to leave.
    """

    def __init__(
        self,
        logs: StrPath | Sequence[StrPath],
        columns: Sequence[str] = (),
        positive: str | None = None,
        exclude: Sequence[str] = (),
        time_offset: float | None = None,
    ):
        self.logs = logs
        self.local_settings = {
            "columns": tuple(columns),
            "positive": positive,
            "exclude": tuple(exclude),
            "time_offset": time_offset,
        }
        self.drives = read_drives(logs, columns, exclude=exclude)
        self.rounds_trained = 0
        self.is_finished = False
        self.is_prepared = False
        self.policy: Policy | None = None

    def answer(self, request: RecordDict) -> RecordDict:
        """Carry out the task in one of the server's requests, and return the reply."""
        order = json.loads(str(request["order"]["json"]))
        self.is_finished = order["task"] == "leave"
        if order["task"] == "prepare":
            return RecordDict({"metrics": self._prepare(order, request.array_records["weights"])})
        if self.is_finished or not self.is_prepared:  # After a restart, the empty reply asks to be prepared again.
            return RecordDict()
        return self._run_round(order, request.array_records["weights"])

    def _prepare(self, order: serialization.Json, weights: ArrayRecord) -> MetricRecord:
        """Load the server's settings and networks, decode the logs, and return a report on them."""
        self.total_rounds = int(order["rounds"])
        overrides = {key: value for key, value in self.local_settings.items() if value not in (None, ())}
        config = FinetuneConfig(**(order["settings"] | overrides))
        self.config = config
        model = serialization.TensorFile(_MESSAGE_SOURCE, order["model"], dict(weights.to_torch_state_dict()))
        self.encoder = encoder_from_model(model).freeze(config.freeze)
        depth_network = DepthNet.from_model(replace(model, description=order["depth"])) if order["depth"] else None

        drives = self.drives
        if config.state:
            drives = read_drives(self.logs, config.columns, state=config.state, exclude=config.exclude)
        view = choose_framing(drives, self.encoder, config)
        if order["framing"]:
            fleet_framing = serialization.load(Framing, order["framing"], _MESSAGE_SOURCE)
            if fleet_framing.fits(view.footage.size):
                view = choose_framing(drives, self.encoder, config, fleet_framing)
        self.data = prepare(drives, view, config, depth_network)
        self.policy = None
        self.training_rows, self.validation_rows = select_labelled_rows(self.data, config)

        spec = self.data.spec(self.training_rows, self.validation_rows, config.head_kind, config.fusion_kind)
        report = _make_report(spec, view.camera, len(self.training_rows))
        self.is_prepared = True
        return report

    def _run_round(self, order: serialization.Json, weights: ArrayRecord) -> RecordDict:
        """Score the fleet's weights on this vehicle's validation frames. If the task is `train`, then train them."""
        if self.policy is None:
            self.policy = self._set_up_policy(serialization.load(PolicySpec, order["policy"], _MESSAGE_SOURCE))
        frozen_encoder = self.config.freeze == "frozen"
        unpack_weights(weights, exchanged_tensors(self.policy, frozen_encoder))

        metrics = validate(self.setup.task, self.setup.validation, self.setup.plan.batch_size)
        metrics["constant_rmse"] = constant_rmse(self.data.frames, self.validation_rows, self.policy.spec)
        counts = {"num-examples": len(self.training_rows), "validation-examples": len(self.validation_rows)}
        reply = RecordDict({"metrics": MetricRecord({**metrics, **counts})})
        if order["task"] == "train":
            self._train(round_number=order["round"], lr_factor=order["rate"])
            reply["weights"] = pack_weights(exchanged_tensors(self.policy, frozen_encoder))
            self.rounds_trained += 1
        return reply

    def _train(self, round_number: int, lr_factor: float) -> None:
        setup = self.setup
        plan = setup.plan if self.config.epochs else setup.plan.shortened(ROUND_FRACTION)
        plan = replace(plan, validations=1, seed=plan.seed + round_number, learning_rate=plan.learning_rate * lr_factor)
        with tempfile.TemporaryDirectory() as scratch:
            train(setup.task, setup.training, setup.validation, plan, Path(scratch) / f"round {round_number}")

    def _set_up_policy(self, spec: PolicySpec) -> Policy:
        """Check that the logs suit the fleet's `spec`, and return a policy for it. Set `self.setup` to train it."""
        log_name = self.drives[0].name
        require(
            set(spec.outputs) <= set(self.data.outputs),
            f"{log_name}: lacks one of the fleet's outputs, {', '.join(spec.outputs)}",
        )
        known_signs = {self.data.positive_left, spec.positive_left} - {None}
        require(len(known_signs) < 2, f"{log_name}: its positive steering turns the other way than the fleet's")

        data = replace(self.data.with_outputs(spec.outputs), positive_left=spec.positive_left)
        local_spec = replace(spec, horizon=data.view.horizon)
        policy = Policy(self.encoder, local_spec, data.depth_network if spec.depth else None)
        rows = (self.training_rows, self.validation_rows)
        self.setup = training_setup(data, policy, self.config, rows, passes=self.total_rounds)
        return policy


def _make_report(spec: PolicySpec, camera: Camera, training_frames: int) -> MetricRecord:
    """Describe a vehicle's labels and camera by numbers alone. `merge_specs` explains the keys, and reads them."""
    state_means = [mean for mean, _ in spec.state.values()]
    state_stds = [std for _, std in spec.state.values()]
    report = {
        "num-examples": training_frames,
        "outputs": [OUTPUTS.index(name) for name in spec.outputs],
        "mean": [*spec.mean, *state_means],
        "spread": [*spec.spread, *state_stds],
        "straight": spec.straight,
        "leftwards": {True: 1, False: -1, None: 0}[spec.positive_left],
        "interval": spec.interval,
        "sizes": [*spec.framing.frame_size, *spec.framing.size, *(spec.sensor_size or ())],
        "view": [float(value) for value in (*astuple(spec.framing.crop), *astuple(camera), spec.horizon)],
        "typical_depth": spec.depth.typical if spec.depth else 0.0,
    }
    return MetricRecord(report)  # type: ignore[arg-type]
