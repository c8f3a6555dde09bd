"""The server of a fleet: it hands out a policy, and averages what comes back."""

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
from ppgeo.federated.merge_specs import Report, agree, framing_of
from ppgeo.federated.replies import check_report, check_scores, check_weights
from ppgeo.federated.transport.access import Listener, listener_for
from ppgeo.federated.transport.flower import child, open_grid, python_command
from ppgeo.federated.weights import pack, shared_tensors, unpack
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.data.dataset import fingerprint_drives
from ppgeo.finetune.metrics import warn_if_worse_than_constant
from ppgeo.finetune.run import StartingPoint, tie_margin
from ppgeo.finetune.warm_start import start_policy
from ppgeo.imaging.framing import Framing
from ppgeo.policy.depth_input import describe_network
from ppgeo.policy.model import Policy
from ppgeo.training import checkpoint
from ppgeo.training.checkpoint import LAST_NAME, State
from ppgeo.training.run_folder import open_run_folder
from ppgeo.training.validation import is_new_best

log = logging.getLogger(__name__)
FAREWELL_SECONDS = 8
_CONNECTION_SETTINGS = ("vehicles", "timeout", "listen", "keys", "tls")
"""These may change when a run continues."""


@checked
def federate(
    logs: StrPath | Sequence[StrPath],
    encoder: StrPath,
    out: StrPath,
    config: FederateConfig = FederateConfig(),
    overwrite: bool = False,
) -> serialization.Json:
    """Trains a policy into `out`, or continues it. Each of `logs` is a vehicle with a process on this machine."""
    listener = listener_for(config)
    paths = as_paths(logs) if logs else []
    wanted = config.vehicles or len(paths) + (len(listener.public_keys) if listener else 0)
    require(paths or (listener and wanted), "name a log for each vehicle, or give --listen with --keys or --vehicles")
    local = [fingerprint_drives(read_drives(path, config.columns, state=config.state)) for path in paths]
    start = StartingPoint.load(encoder, config)
    config = start.completed(config)
    settings = {key: value for key, value in start.settings(config).items() if key not in _CONNECTION_SETTINGS}
    settings["logs"] = local
    inputs = [*paths, encoder, config.depth]
    with open_run_folder(Path(out), {"policy": settings}, inputs, overwrite) as folder, ExitStack() as stack:
        if not (state := checkpoint.finished_state(folder / "policy")):
            client_pool = _start_fleet(stack, paths, listener, config)
            log.info("%s: waiting for %d vehicles", config.listen or out, wanted)
            client_pool.present(wanted)
            state = _Fleet(client_pool, start, config, folder / "policy").run()
            if config.listen:
                client_pool.ask(client_pool.present(), {"task": "leave"}, seconds=FAREWELL_SECONDS)
    return {
        "run": str(out),
        "rounds": config.rounds,
        "vehicles_by_round": [row["vehicles"] for row in state.history],
        "validation": state.best,
    } | warn_if_worse_than_constant(out, state.best)


def _start_fleet(stack: ExitStack, logs: list[Path], listener: Listener | None, config: FederateConfig) -> ClientPool:
    """Starts the server, and for each log a vehicle whose key lasts as long as `stack`."""
    grid, loopback, key_folders = stack.enter_context(open_grid(listener, [str(path) for path in logs]))
    vehicles = [
        _start_vehicle(stack, path, loopback, keys, config, len(logs))
        for path, keys in zip(logs, key_folders, strict=True)
    ]
    return ClientPool(grid, config.timeout, lambda: None if listener else sum(v.poll() is None for v in vehicles))


def _start_vehicle(
    stack: ExitStack, log: Path, server: str, keys: Path, config: FederateConfig, count: int
) -> "subprocess.Popen[bytes]":
    options = ["--keys", keys, *(["--columns", *config.columns] if config.columns else [])]
    command = python_command("ppgeo.cli", "main", "federate", log.absolute(), "--join", server, *options)
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)), "TQDM_DISABLE": "1"}
    return stack.enter_context(child(command, stdout=subprocess.DEVNULL, env=os.environ | threads))


class _Fleet:
    def __init__(self, client_pool: ClientPool, start: StartingPoint, config: FederateConfig, folder: Path):
        self.client_pool = client_pool
        self.encoder = start.encoder
        self.network = start.depth_network
        self.earlier = start.policy
        self.config = config
        self.folder = folder
        self.reports: dict[int, Report] = {}
        self.refusal = ""
        """Why the last refused reply was refused."""
        self.state = checkpoint.read_state(folder) or State()
        self.policy = (
            Policy.from_model(serialization.read_tensors(folder / LAST_NAME, "model")) if self.state.step else None
        )

    def run(self) -> State:
        """Each round also scores the average of the one before, so a last one does nothing else."""
        config, state = self.config, self.state
        while not state.finished:
            nodes, last = self._prepared(), state.step == config.rounds
            policy = self.policy = self.policy or self._first_policy()
            tensors = shared_tensors(policy, config.freeze == "frozen")
            order = {"task": "validate" if last else "train", "round": state.step + 1, "policy": asdict(policy.spec)}
            rate = min(1.0, 2 * (1 - state.step / config.rounds))
            if replies := self._ask_round(nodes, order | {"rate": rate}, tensors):
                self._judge(policy, replies)
                if not last:
                    unpack(aggregate_arrayrecords(replies, "num-examples"), tensors)
                state.step, state.finished = state.step + 1, last
                checkpoint.save(self.folder / LAST_NAME, state, policy, None, policy.describe())
        return state

    def _ask_round(
        self, nodes: list[int], order: serialization.Json, tensors: dict[str, torch.Tensor]
    ) -> list[RecordDict]:
        """Sends out the weights, and returns the replies that can be used."""

        def check(node: int, reply: RecordDict) -> None:
            if order["task"] == "train":
                check_weights(reply, tensors)
            check_scores(reply, self.reports[node])

        answers = self.client_pool.ask(nodes, order, pack(tensors))
        for node in [node for node, answer in answers.items() if not answer.content]:
            log.warning("%s: has restarted, and takes part again from the next round", self.client_pool.names[node])
            del answers[node], self.reports[node]
        replies = self._accepted(answers, check)
        require(replies or not answers, f"{self.folder}: every vehicle's reply was refused; {self.refusal}")
        return list(replies.values())

    def _accepted(self, answers: dict[int, Message], check: Callable[[int, RecordDict], None]) -> dict[int, RecordDict]:
        """Returns the answers that pass `check`, and logs why each of the others does not."""
        accepted = {}
        for node, answer in answers.items():
            try:
                check(node, answer.content)
            except UserError as error:
                self.refusal = f"{self.client_pool.names[node]}: {error}"
                log.warning("%s; it is left out of this round", self.refusal)
            else:
                accepted[node] = answer.content
        return accepted

    def _prepared(self) -> list[int]:
        """The vehicles that are ready to train. One that is new, or has come back, gets the encoder first."""
        nodes = self.client_pool.present()
        self.reports = {node: report for node, report in self.reports.items() if node in nodes}
        answered = False
        while new := [node for node in nodes if node not in self.reports]:
            lead = next(iter(self.reports.values()), None)
            policy = self.policy or (None if lead else self.earlier)
            framing = policy.spec.framing if policy else framing_of(lead) if lead else None
            asked = new if self.policy or lead else new[:1]  # The first vehicle's framing becomes everyone's.
            answers = self.client_pool.ask(asked, *self._briefing(framing))
            answered |= bool(answers)
            replies = self._accepted(answers, lambda _, reply: check_report(reply, self.config))
            self.reports |= {node: reply["metrics"] for node, reply in replies.items()}
            nodes = [node for node in nodes if node in self.reports or node not in asked]
        require(nodes or not answered, f"{self.folder}: every vehicle's reply was refused; {self.refusal}")
        return nodes or self._prepared()

    def _briefing(self, framing: Framing | None) -> tuple[serialization.Json, ArrayRecord]:
        settings = {field.name: getattr(self.config, field.name) for field in fields(FinetuneConfig)}
        order = {
            "task": "prepare",
            "rounds": self.config.rounds,
            "settings": settings | {"columns": ()},
            "model": describe(self.encoder) | {"kind": "policy"},
            "framing": asdict(framing) if framing else None,
            "depth": describe_network(self.network) if self.network else None,
        }
        depth = self.network.state_dict(prefix="depth.") if self.network else {}
        return order, pack(self.encoder.state_dict(prefix="encoder.") | depth)

    def _first_policy(self) -> Policy:
        spec = agree(list(self.reports.values()), self.config, describe_network(self.network) if self.network else None)
        torch.manual_seed(self.config.seed)
        policy, _ = start_policy(self.encoder, spec, self.network if spec.depth else None, self.earlier)
        return policy

    def _judge(self, policy: Policy, replies: list[RecordDict]) -> None:
        state, reported = self.state, [reply.metric_records["metrics"] for reply in replies]
        names = ("loss", "steering_rmse", "constant_rmse", "validation-examples")
        losses, errors, constant_errors, counts = np.array([[row[name] for name in names] for row in reported]).T
        loss, square, constant_square = np.average([losses, errors**2, constant_errors**2], axis=1, weights=counts)
        figures = {
            "loss": float(loss),
            "steering_rmse": float(square**0.5),
            "constant_rmse": float(constant_square**0.5),
            "step": state.step,
        }
        state.history.append({"split": "validation", "vehicles": len(replies), **figures})
        log.info("after %d rounds: validation RMSE %.4g on %d vehicles", state.step, square**0.5, len(replies))
        # Scores from different sets of vehicles do not compare.
        comparable = [row["loss"] for row in state.history if row["vehicles"] == len(replies)]
        if is_new_best(float(loss), comparable, tie_margin(counts.sum() * policy.spec.interval)):
            state.best = figures
            about = policy.describe() | {"validation": figures}
            serialization.write_tensors(self.folder / serialization.BEST_NAME, "model", about, policy.state_dict())
        checkpoint.write_metrics(self.folder, state)
