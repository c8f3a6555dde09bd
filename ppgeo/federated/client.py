"""A vehicle in a fleet. `Vehicle.answer` is all that leaves it: weights, counts and metrics."""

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
from ppgeo.federated.weights import pack, shared_tensors, unpack
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.data.dataset import choose_framing, prepare
from ppgeo.finetune.metrics import constant_rmse
from ppgeo.finetune.run import select_labelled_rows, training_setup
from ppgeo.imaging.framing import Framing
from ppgeo.policy.model import Policy
from ppgeo.runtime.spec import PolicySpec
from ppgeo.training.loop import train
from ppgeo.training.validation import validate

log = logging.getLogger(__name__)
ROUND_SHARE = 0.1
"""Of an ordinary fine-tuning."""
PATIENCE_SECONDS = 300
_SERVER = Path("the server's message")


@checked
def join_fleet(
    logs: StrPath | Sequence[StrPath],
    server: str,
    authority: StrPath | None = None,
    columns: Sequence[str] = (),
    positive: Literal["left", "right"] | None = None,
    keys: StrPath | None = None,
) -> serialization.Json:
    """Trains on `logs` for a fleet's server until it has finished.

    Args:
        logs: This vehicle's labelled drives.
        server: HOST:PORT.
        authority: The certificate that the server's was signed with. Default: the one in `keys`.
        columns: As for fine-tuning.
        positive: As for fine-tuning.
        keys: This vehicle's folder from `make_fleet_keys`. Needed unless `server` is loopback.
    """
    connection = connection_to(server, Path(keys) if keys else None, Path(authority) if authority else None)
    vehicle = Vehicle(logs, columns, positive)

    def answer(message: Message) -> tuple[Message, bool]:
        return Message(vehicle.answer(message.content), reply_to=message), vehicle.dismissed

    serve(connection, PATIENCE_SECONDS, answer)
    return {"server": server, "rounds": vehicle.rounds}


class Vehicle:
    def __init__(self, logs: StrPath | Sequence[StrPath], columns: Sequence[str] = (), positive: str | None = None):
        self.logs, self.own = logs, {"columns": tuple(columns), "positive": positive}
        self.drives = read_drives(logs, columns)
        self.rounds, self.dismissed = 0, False
        self.prepared = False
        self.policy: Policy | None = None

    def answer(self, request: RecordDict) -> RecordDict:
        order = json.loads(str(request["order"]["json"]))
        self.dismissed = order["task"] == "leave"
        if order["task"] == "prepare":
            return RecordDict({"metrics": self._prepare(order, request.array_records["weights"])})
        if self.dismissed or not self.prepared:  # After a restart, the empty reply asks to be prepared again.
            return RecordDict()
        return self._train(order, request.array_records["weights"])

    def _prepare(self, order: serialization.Json, weights: ArrayRecord) -> MetricRecord:
        """Decodes the logs, and describes them by a few numbers."""
        settings = order["settings"]
        self.fleet_rounds = int(order["rounds"])
        self.config = config = FinetuneConfig(**(settings | {key: value for key, value in self.own.items() if value}))
        model = serialization.TensorFile(_SERVER, order["model"], dict(weights.to_torch_state_dict()))
        self.encoder = encoder_from_model(model).freeze(config.freeze)
        network = DepthNet.from_model(replace(model, description=order["depth"])) if order["depth"] else None
        drives = read_drives(self.logs, config.columns, state=config.state) if config.state else self.drives
        view = choose_framing(drives, self.encoder, config)
        if order["framing"] and (fleets := serialization.load(Framing, order["framing"], _SERVER)).fits(
            view.footage.size
        ):
            view = choose_framing(drives, self.encoder, config, fleets)
        self.data, self.policy = prepare(drives, view, config, network), None
        self.rows = select_labelled_rows(self.data, config)
        spec = self.data.spec(*self.rows, config.head_kind, config.fusion_kind)
        figures = {
            "num-examples": len(self.rows[0]),
            "outputs": [OUTPUTS.index(name) for name in spec.outputs],
            "mean": [*spec.mean, *(mean for mean, _ in spec.state.values())],
            "spread": [*spec.spread, *(spread for _, spread in spec.state.values())],
            "straight": spec.straight,
            "leftwards": {True: 1, False: -1, None: 0}[spec.positive_left],
            "interval": spec.interval,
            "sizes": [*spec.framing.frame_size, *spec.framing.size, *(spec.sensor_size or ())],
            "view": [float(value) for value in (*astuple(spec.framing.crop), *astuple(view.camera), spec.horizon)],
            "typical_depth": spec.depth.typical if spec.depth else 0.0,
        }
        self.prepared = True
        return MetricRecord(figures)  # type: ignore[arg-type]

    def _train(self, order: serialization.Json, weights: ArrayRecord) -> RecordDict:
        """Scores the fleet's weights on this vehicle's validation frames and then, if told to, improves them."""
        if self.policy is None:
            self.policy = self._enrol(serialization.load(PolicySpec, order["policy"], _SERVER))
        setup, tensors = self.setup, shared_tensors(self.policy, self.config.freeze == "frozen")
        unpack(weights, tensors)
        figures = validate(setup.task, setup.validation, setup.plan.batch_size)
        figures["constant_rmse"] = constant_rmse(self.data.frames, self.rows[1], self.policy.spec)
        counts = {"num-examples": len(self.rows[0]), "validation-examples": len(self.rows[1])}
        reply = RecordDict({"metrics": MetricRecord({**figures, **counts})})
        if order["task"] == "train":
            plan = setup.plan if self.config.epochs else setup.plan.shortened(ROUND_SHARE)
            plan = replace(
                plan, validations=1, seed=plan.seed + order["round"], learning_rate=plan.learning_rate * order["rate"]
            )
            with tempfile.TemporaryDirectory() as scratch:
                train(setup.task, setup.training, setup.validation, plan, Path(scratch) / f"round {order['round']}")
            reply["weights"], self.rounds = (
                pack(shared_tensors(self.policy, self.config.freeze == "frozen")),
                self.rounds + 1,
            )
        return reply

    def _enrol(self, spec: PolicySpec) -> Policy:
        data, name = self.data, self.drives[0].name
        require(
            set(spec.outputs) <= set(data.outputs),
            f"{name}: lacks one of the fleet's outputs, {', '.join(spec.outputs)}",
        )
        signs = {data.positive_left, spec.positive_left} - {None}
        require(len(signs) < 2, f"{name}: its positive steering turns the other way than the fleet's")
        data = replace(data.with_outputs(spec.outputs), positive_left=spec.positive_left)
        policy = Policy(
            self.encoder, replace(spec, horizon=data.view.horizon), data.depth_network if spec.depth else None
        )
        self.setup = training_setup(data, policy, self.config, self.rows, passes=self.fleet_rounds)
        return policy
