"""A running average of a model's weights, which is less noisy than the weights of any one step."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

UPDATE_EVERY_STEPS = 4
CHECKPOINT_PREFIX = "average."
"""The start of the names of the averaged tensors in a checkpoint."""


class WeightAverage:
    """A polynomial-decay average of a model's floating-point parameters and buffers.

    Each step counts in proportion to the square of its number. Unlike an exponential average, it needs no decay to be
    chosen for the length of the run.

    Attributes:
        live: The model's own tensors, by their names in a checkpoint.
        tensors: Their averages, by the same names.
    """

    def __init__(self, model: nn.Module) -> None:
        state = model.state_dict()
        self.live = {CHECKPOINT_PREFIX + name: tensor for name, tensor in state.items() if tensor.is_floating_point()}
        self.tensors = {name: tensor.clone() for name, tensor in self.live.items()}

    def update(self, step: int) -> None:
        """Move the average towards the model's weights, if an update is due after `step`, which counts from 1."""
        if step % UPDATE_EVERY_STEPS == 0 or step < UPDATE_EVERY_STEPS:
            update_count = step // UPDATE_EVERY_STEPS
            weight = min(1.0, 3 / (update_count + 2))
            torch._foreach_lerp_(list(self.tensors.values()), list(self.live.values()), weight)

    def load(self, tensors: dict[str, torch.Tensor]) -> None:
        """Load the average from a checkpoint's tensors. If they hold none, start it at the model's weights."""
        for name, tensor in self.tensors.items():
            tensor.copy_(tensors.get(name, self.live[name]))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the model the averaged weights during the block, and its own back afterwards."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for name, averaged in self.tensors.items():
            live = self.live[name].clone()
            self.live[name].copy_(averaged)
            averaged.copy_(live)
