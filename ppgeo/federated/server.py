"""The server of a fleet: it sends a policy to the vehicles, and averages the weights that they send back.

A vehicle scores the weights that it receives before it trains them. Each round therefore also validates the average
from the round before, and one extra round at the end only validates. `client` describes the tasks that vehicles get.
"""

import logging
import os
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import torch
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, as_paths
from ppgeo.core.options import checked
from ppgeo.datasets.logs.find import read_drives
from ppgeo.encoders.export import describe
from ppgeo.federated.client_pool import ClientPool
from ppgeo.federated.config import FederateConfig
from ppgeo.federated.merge_specs import Report, merge_reports, reported_framing
from ppgeo.federated.replies import check_report, check_scores, check_weights
from ppgeo.federated.transport.access import Listener, listener_for
from ppgeo.federated.transport.flower import open_grid
from ppgeo.federated.transport.service import child_process, python_command
from ppgeo.federated.weights import exchanged_tensors, pack_weights, unpack_weights
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.data.dataset import fingerprint_drives
from ppgeo.finetune.metrics import warn_if_worse_than_constant
from ppgeo.finetune.starting_point import StartingPoint
from ppgeo.finetune.training_setup import tie_margin
from ppgeo.finetune.warm_start import start_policy
from ppgeo.imaging.framing import Framing
from ppgeo.policy.depth_input import describe_network
from ppgeo.policy.model import Policy
from ppgeo.training import checkpoint
from ppgeo.training.checkpoint import LAST_NAME, State
from ppgeo.training.run_folder import open_run_folder
from ppgeo.training.validation import is_new_best

log = logging.getLogger(__name__)
LEAVE_TIMEOUT_SECONDS = 8
"""How long the server waits for vehicles to confirm that the run is over."""
_CONNECTION_SETTINGS = ("vehicles", "timeout", "listen", "keys", "tls")
"""The settings that may change when a run is continued."""


@checked
def federate(
    logs: StrPath | Sequence[StrPath],
    encoder: StrPath,
    out: StrPath,
    config: FederateConfig = FederateConfig(),
    overwrite: bool = False,
) -> serialization.Json:
    """Train a policy by federated averaging, or continue an interrupted run.

    Args:
        logs: One log or folder for each vehicle to run as a process on this machine. It may be empty if vehicles join
            through `config.listen`.
        encoder: The encoder or policy to start from, as for fine-tuning.
        out: The run folder.
        config: The settings of fine-tuning, the rounds and the connection.
        overwrite: Start again if `out` holds an earlier run.

    Returns:
        The run folder, the number of rounds, how many vehicles took part in each, and the validation metrics of the
        policy that was kept.
    """
    require(
        not config.exclude and config.time_offset is None,
        "--exclude and --time-offset describe one vehicle's logs; give them to that vehicle, with --join",
    )
    listener = listener_for(config)
    log_paths = as_paths(logs) if logs else []
    key_count = len(listener.public_keys) if listener else 0
    vehicle_count = config.vehicles or len(log_paths) + key_count
    require(
        log_paths or (listener and vehicle_count),
        "name a log for each vehicle, or give --listen with --keys or --vehicles",
    )
    fingerprints = [fingerprint_drives(read_drives(path, config.columns, state=config.state)) for path in log_paths]
    start = StartingPoint.load(encoder, config)
    config = start.completed(config)
    settings = {key: value for key, value in start.settings(config).items() if key not in _CONNECTION_SETTINGS}
    settings["logs"] = fingerprints

    inputs = [*log_paths, encoder, config.depth]
    with open_run_folder(Path(out), {"policy": settings}, inputs, overwrite) as folder, ExitStack() as stack:
        state = checkpoint.finished_state(folder / "policy")
        if not state:
            client_pool = _start_fleet(stack, log_paths, listener, config)
            log.info("%s: waiting for %d vehicles", config.listen or out, vehicle_count)
            client_pool.wait_for_vehicles(vehicle_count)
            state = _FederatedTrainer(client_pool, start, config, folder / "policy").run()
            if config.listen:
                client_pool.ask(client_pool.wait_for_vehicles(), {"task": "leave"}, timeout=LEAVE_TIMEOUT_SECONDS)
    result = {
        "run": str(out),
        "rounds": config.rounds,
        "vehicles_by_round": [row["vehicles"] for row in state.history],
        "validation": state.best,
    }
    return result | warn_if_worse_than_constant(out, state.best)


def _start_fleet(stack: ExitStack, logs: list[Path], listener: Listener | None, config: FederateConfig) -> ClientPool:
    """Start the server, and a local vehicle for each log. The processes and their keys last as long as `stack`."""
    grid, loopback_address, key_folders = stack.enter_context(open_grid(listener, [str(path) for path in logs]))
    processes = [
        _start_vehicle(stack, log_path, loopback_address, keys, config, len(logs))
        for log_path, keys in zip(logs, key_folders, strict=True)
    ]

    def count_alive() -> int | None:
        if listener:
            return None  # Any number of vehicles may join from other machines.
        return sum(process.poll() is None for process in processes)

    return ClientPool(grid, config.timeout, count_alive)


def _start_vehicle(
    stack: ExitStack, log_path: Path, server: str, keys: Path, config: FederateConfig, vehicle_count: int
) -> subprocess.Popen[bytes]:
    """Run `ppgeo federate --join` for one log. The CPU threads are divided among the `vehicle_count` local vehicles."""
    arguments = ["federate", log_path.absolute(), "--join", server, "--keys", keys]
    if config.columns:
        arguments += ["--columns", *config.columns]
    command = python_command("ppgeo.cli", "main", *arguments)
    threads = max(1, torch.get_num_threads() // vehicle_count)
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "TQDM_DISABLE": "1"}
    return stack.enter_context(child_process(command, stdout=subprocess.DEVNULL, env=environment))


class _FederatedTrainer:
    """The rounds of one run, with a checkpoint in `folder` after each. `state.step` counts the finished rounds."""

    def __init__(self, client_pool: ClientPool, start: StartingPoint, config: FederateConfig, folder: Path):
        self.client_pool = client_pool
        self.encoder = start.encoder
        self.depth_network = start.depth_network
        self.warm_start_policy = start.policy
        self.config = config
        self.folder = folder
        self.reports: dict[int, Report] = {}
        """The report of each vehicle that is ready to train, by node."""
        self.last_refusal = ""
        """The vehicle whose reply was last refused, and the reason."""
        self.state = checkpoint.read_state(folder) or State()
        self.policy: Policy | None = None
        """The fleet's policy. A new run has none until the vehicles have reported."""
        if self.state.step:
            self.policy = Policy.from_model(serialization.read_tensors(folder / LAST_NAME, "model"))

    def run(self) -> State:
        """Run the remaining rounds, and return the final state."""
        while not self.state.finished:
            nodes = self._prepare_vehicles()
            if self.policy is None:
                self.policy = self._initial_policy()
            self._run_round(self.policy, nodes)
        return self.state

    def _run_round(self, policy: Policy, nodes: list[int]) -> None:
        """Validate `policy` on the vehicles and, unless the run is over, replace its weights with their average."""
        state = self.state
        is_final = state.step == self.config.rounds
        # The learning rate is constant for the first half of the run, and then falls linearly.
        lr_factor = min(1.0, 2 * (1 - state.step / self.config.rounds))
        order = {
            "task": "validate" if is_final else "train",
            "round": state.step + 1,
            "policy": asdict(policy.spec),
            "rate": lr_factor,
        }
        tensors = exchanged_tensors(policy, self.config.freeze == "frozen")
        replies = self._collect_replies(nodes, order, tensors)
        if not replies:
            return  # The round is tried again.
        self._record_validation(policy, replies)
        if not is_final:
            unpack_weights(aggregate_arrayrecords(replies, "num-examples"), tensors)
        state.step += 1
        state.finished = is_final
        checkpoint.save(self.folder / LAST_NAME, state, policy, None, policy.describe())

    def _collect_replies(
        self, nodes: list[int], order: serialization.Json, tensors: dict[str, torch.Tensor]
    ) -> list[RecordDict]:
        """Send a round's order and weights to the vehicles, and return the replies that can be used."""

        def check(node: int, reply: RecordDict) -> None:
            if order["task"] == "train":
                check_weights(reply, tensors)
            check_scores(reply, self.reports[node])

        messages = self.client_pool.ask(nodes, order, pack_weights(tensors))
        restarted_nodes = [node for node, message in messages.items() if not message.content]
        for node in restarted_nodes:
            log.warning("%s: has restarted, and takes part again from the next round", self.client_pool.names[node])
            del messages[node]
            del self.reports[node]
        replies = self._valid_replies(messages, check)
        require(replies or not messages, f"{self.folder}: every vehicle's reply was refused; {self.last_refusal}")
        return list(replies.values())

    def _valid_replies(
        self, messages: dict[int, Message], check: Callable[[int, RecordDict], None]
    ) -> dict[int, RecordDict]:
        """Return the contents of the messages that pass `check`, by node, and log why each of the others does not."""
        replies = {}
        for node, message in messages.items():
            try:
                check(node, message.content)
            except UserError as error:
                self.last_refusal = f"{self.client_pool.names[node]}: {error}"
                log.warning("%s; it is left out of this round", self.last_refusal)
            else:
                replies[node] = message.content
        return replies

    def _prepare_vehicles(self) -> list[int]:
        """Send the `prepare` task to vehicles that are new or have come back, and return all that can now train."""
        nodes = self.client_pool.wait_for_vehicles()
        self.reports = {node: report for node, report in self.reports.items() if node in nodes}
        unprepared = [node for node in nodes if node not in self.reports]
        any_replied = False
        while unprepared:
            # A new run asks one vehicle first, because its framing becomes everyone's.
            asked = unprepared if self.policy or self.reports else unprepared[:1]
            order, weights = self._prepare_request()
            messages = self.client_pool.ask(asked, order, weights)
            any_replied |= bool(messages)
            replies = self._valid_replies(messages, lambda _, reply: check_report(reply, self.config))
            self.reports |= {node: reply["metrics"] for node, reply in replies.items()}
            unprepared = [node for node in unprepared if node not in asked]
        ready = [node for node in nodes if node in self.reports]
        require(ready or not any_replied, f"{self.folder}: every vehicle's reply was refused; {self.last_refusal}")
        return ready or self._prepare_vehicles()

    def _fleet_framing(self) -> Framing | None:
        """Return the crop and input size that every vehicle should use, or None if they are not chosen yet."""
        if self.policy:
            return self.policy.spec.framing
        if self.reports:
            first_report = next(iter(self.reports.values()))
            return reported_framing(first_report)
        if self.warm_start_policy:
            return self.warm_start_policy.spec.framing
        return None

    def _prepare_request(self) -> tuple[serialization.Json, ArrayRecord]:
        """Return the order for the `prepare` task, and the weights of the encoder and the depth network."""
        settings = {field.name: getattr(self.config, field.name) for field in fields(FinetuneConfig)}
        framing = self._fleet_framing()
        order = {
            "task": "prepare",
            "rounds": self.config.rounds,
            "settings": settings | {"columns": ()},  # Each vehicle names the columns of its own logs.
            "model": describe(self.encoder) | {"kind": "policy"},
            "framing": asdict(framing) if framing else None,
            "depth": self._describe_depth_network(),
        }
        depth_tensors = self.depth_network.state_dict(prefix="depth.") if self.depth_network else {}
        return order, pack_weights(self.encoder.state_dict(prefix="encoder.") | depth_tensors)

    def _describe_depth_network(self) -> serialization.Json | None:
        return describe_network(self.depth_network) if self.depth_network else None

    def _initial_policy(self) -> Policy:
        spec = merge_reports(list(self.reports.values()), self.config, self._describe_depth_network())
        torch.manual_seed(self.config.seed)
        depth_network = self.depth_network if spec.depth else None
        policy, _ = start_policy(self.encoder, spec, depth_network, self.warm_start_policy)
        return policy

    def _record_validation(self, policy: Policy, replies: list[RecordDict]) -> None:
        """Log the vehicles' validation metrics for `policy`, and save it if it is the best so far."""
        state = self.state
        vehicle_count = len(replies)
        metrics, frame_count = _pool_validation_metrics(replies)
        metrics["step"] = state.step
        state.history.append({"split": "validation", "vehicles": vehicle_count, **metrics})
        rmse = metrics["steering_rmse"]
        log.info("after %d rounds: validation RMSE %.4g on %d vehicles", state.step, rmse, vehicle_count)

        # Losses from different sets of vehicles cannot be compared.
        comparable_losses = [row["loss"] for row in state.history if row["vehicles"] == vehicle_count]
        validation_seconds = frame_count * policy.spec.interval
        if is_new_best(metrics["loss"], comparable_losses, tie_margin(validation_seconds)):
            state.best = metrics
            description = policy.describe() | {"validation": metrics}
            best_path = self.folder / serialization.BEST_NAME
            serialization.write_tensors(best_path, "model", description, policy.state_dict())
        checkpoint.write_metrics(self.folder, state)


def _pool_validation_metrics(replies: list[RecordDict]) -> tuple[dict[str, float], float]:
    """Return the validation metrics over the frames of all vehicles together, and the number of those frames."""
    records = [reply.metric_records["metrics"] for reply in replies]
    names = ("loss", "steering_rmse", "constant_rmse", "validation-examples")
    table = np.array([[record[name] for name in names] for record in records])
    losses, rmses, constant_rmses, frame_counts = table.T
    loss, mse, constant_mse = np.average([losses, rmses**2, constant_rmses**2], axis=1, weights=frame_counts)
    metrics = {"loss": float(loss), "steering_rmse": float(mse**0.5), "constant_rmse": float(constant_mse**0.5)}
    return metrics, frame_counts.sum()
