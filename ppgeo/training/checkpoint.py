"""Everything that a stopped run needs to go on, in one file."""

import json
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import nn

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import write_text
from ppgeo.training.averaging import Average

log = logging.getLogger(__name__)
LAST_NAME = "last.safetensors"


@dataclass
class State:
    step: int = 0
    samples: int = 0
    """The position in the data."""
    seconds: float = 0.0
    validations: int = 0
    stale: int = 0
    """Validations since the best one."""
    skipped: int = 0
    best: dict[str, float] = field(default_factory=dict)
    history: list[serialization.Json] = field(default_factory=list)
    finished: bool = False


def save(
    path: Path,
    state: State,
    model: nn.Module,
    optimizer: torch.optim.Optimizer | None,
    about: serialization.Json,
    average: Average | None = None,
) -> None:
    """A model file with the loop's state beside it. A finished run has no more use for the optimiser's."""
    tensors = dict(model.state_dict())
    if optimizer and not state.finished:
        tensors |= average.tensors if average else {}
        for index, slots in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{index}.{name}": tensor for name, tensor in slots.items()}
    serialization.write_tensors(path, "model", about | {"state": asdict(state)}, tensors)


def write_metrics(folder: Path, state: State) -> None:
    write_text(folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in state.history))


def restore(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, average: Average | None = None) -> State:
    file = serialization.read_tensors(path, "model")
    with serialization.reading(path):
        weights = {name: file.tensors[name] for name in model.state_dict()}
        require(all(weights[k].shape == v.shape for k, v in model.state_dict().items()), f"{path}: holds another model")
        model.load_state_dict(weights)
        if average:
            average.load(file.tensors)
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for name, tensor in serialization.under("optimizer.", file.tensors).items():
            index, slot = name.split(".")
            parameter = parameters[int(index)]
            optimizer.state[parameter][slot] = tensor.to(parameter.device)
        return State(**file.description["state"])


def read_state(folder: Path) -> State | None:
    if not (path := folder / LAST_NAME).exists():
        return None
    with serialization.reading(path):
        return State(**serialization.read_tensors(path, "model", description_only=True).description["state"])


def finished_state(folder: Path) -> State | None:
    """The final state of the training in `folder`, if it has ended."""
    state = read_state(folder)
    if state is None or not state.finished:
        return None
    log.info("%s: already finished", folder)
    return state
