"""A running average of a model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

EVERY_STEPS = 4
PREFIX = "average."


class Average:
    """Later steps weigh more, as the square of their number, so it needs no horizon to be chosen."""

    def __init__(self, model: nn.Module) -> None:
        self.live = {PREFIX + name: tensor for name, tensor in model.state_dict().items() if tensor.is_floating_point()}
        self.tensors = {name: tensor.clone() for name, tensor in self.live.items()}

    def follow(self, step: int) -> None:
        """`step` counts from 1."""
        if step % EVERY_STEPS == 0 or step < EVERY_STEPS:
            share = min(1.0, 3 / (step // EVERY_STEPS + 2))
            torch._foreach_lerp_(list(self.tensors.values()), list(self.live.values()), share)

    def load(self, tensors: dict[str, torch.Tensor]) -> None:
        """From a checkpoint; one without an average starts it at the weights."""
        for name, tensor in self.tensors.items():
            tensor.copy_(tensors.get(name, self.live[name]))

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """The model has the average for its weights meanwhile."""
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
