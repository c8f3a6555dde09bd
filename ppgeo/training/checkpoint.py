"""Checkpoints: everything that a stopped run needs in order to continue, in one file.

A checkpoint is an ordinary model file that also holds the optimiser's tensors and the averaged weights, and that has
the loop's `State` in its description.
"""

import json
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import nn

from ppgeo.core import migrations, serialization
from ppgeo.core.errors import require
from ppgeo.core.files import write_text
from ppgeo.training.averaging import WeightAverage

log = logging.getLogger(__name__)

LAST_NAME = "last.safetensors"
"""The file in a stage's folder that holds its latest checkpoint."""
_OPTIMIZER_PREFIX = "optimizer."
"""The optimiser's tensors are named `optimizer.<index of the parameter>.<slot>`, such as `optimizer.0.exp_avg`."""


@dataclass
class State:
    """The progress of a training run. The names of its fields are part of the checkpoint format."""

    step: int = 0
    """The number of optimiser steps so far, skipped ones included."""
    samples: int = 0
    """The number of samples that all ranks together have seen, which is the position in the data."""
    seconds: float = 0.0
    """The time spent on training, over all restarts."""
    validations: int = 0
    """How many of the scheduled validations have passed."""
    stale: int = 0
    """The number of validations since the best one."""
    skipped: int = 0
    """The number of steps that were skipped because their gradient was not finite."""
    best: dict[str, float] = field(default_factory=dict)
    """The metrics and the step of the best validation."""
    history: list[serialization.Json] = field(default_factory=list)
    """The logged metrics, as the rows of `metrics.jsonl`."""
    finished: bool = False


def save(
    path: Path,
    state: State,
    model: nn.Module,
    optimizer: torch.optim.Optimizer | None,
    description: serialization.Json,
    average: WeightAverage | None = None,
) -> None:
    """Write a checkpoint. That of a finished run leaves out the optimiser and the average, which it no longer needs.

    Args:
        path: The safetensors file.
        state: The run's progress.
        model: The model whose weights are stored.
        optimizer: Its optimiser, or None to store only the weights and `state`.
        description: What it takes to build `model` again.
        average: The running average of the weights, if the run keeps one.
    """
    tensors = dict(model.state_dict())
    if optimizer and not state.finished:
        if average:
            tensors |= average.tensors
        for index, slots in optimizer.state_dict()["state"].items():
            tensors |= {f"{_OPTIMIZER_PREFIX}{index}.{slot}": tensor for slot, tensor in slots.items()}
    serialization.write_tensors(path, "model", description | {"state": asdict(state)}, tensors)


def restore(
    path: Path,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    average: WeightAverage | None = None,
    samples_per_step: int = 0,
) -> State:
    """Load the checkpoint at `path` into `model`, `optimizer` and `average`, and return the run's progress.

    `samples_per_step` gives the position in the data for a checkpoint that did not store it.
    """
    file = serialization.read_tensors(path, "model")
    with serialization.reading(path):
        expected = model.state_dict()
        weights = {name: file.tensors[name] for name in expected}
        shapes_match = all(weights[name].shape == tensor.shape for name, tensor in expected.items())
        require(shapes_match, f"{path}: holds another model")
        model.load_state_dict(weights)
        if average:
            average.load(file.tensors)
        _load_optimizer(optimizer, serialization.under(_OPTIMIZER_PREFIX, file.tensors))
    return _stored_state(file, samples_per_step)


def _stored_state(file: serialization.TensorFile, samples_per_step: int) -> State:
    with serialization.reading(file.path):
        return State(**migrations.add_sample_position(file.description["state"], samples_per_step))


def _load_optimizer(optimizer: torch.optim.Optimizer, tensors: dict[str, torch.Tensor]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for name, tensor in tensors.items():
        index, slot = name.split(".")
        parameter = parameters[int(index)]
        optimizer.state[parameter][slot] = tensor.to(parameter.device)


def read_state(folder: Path, samples_per_step: int = 0) -> State | None:
    """Return the progress stored in the checkpoint in `folder`, without reading its tensors. None if there is none.

    See `restore` for `samples_per_step`.
    """
    path = folder / LAST_NAME
    if not path.exists():
        return None
    file = serialization.read_tensors(path, "model", description_only=True)
    return _stored_state(file, samples_per_step)


def finished_state(folder: Path, samples_per_step: int = 0) -> State | None:
    """Return the final state of the training in `folder`, and log that it has finished. None if it has not.

    See `restore` for `samples_per_step`.
    """
    state = read_state(folder, samples_per_step)
    if state is None or not state.finished:
        return None
    log.info("%s: already finished", folder)
    return state


def write_metrics(folder: Path, state: State) -> None:
    """Write the run's history to `metrics.jsonl` in `folder`, one JSON object a line."""
    write_text(folder / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in state.history))
