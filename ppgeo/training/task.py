"""What the loop needs from anything it trains."""

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from ppgeo.core.serialization import Json
from ppgeo.training.sampler import Batch

Metrics = dict[str, Tensor]


class Task(nn.Module):
    """`forward(batch)` returns the loss, and metrics as means over the batch. `model` is what gets stored."""

    model: nn.Module

    def forward(self, batch: Batch) -> tuple[Tensor, Metrics]:
        raise NotImplementedError

    def describe(self) -> Json:
        """What it takes to build `model` again."""
        raise NotImplementedError

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """The figures to report, from the means of the metrics. The lowest `score`, or else `loss`, is the best."""
        return means

    def parameter_groups(self) -> list[dict[str, Any]]:
        """A group's `lr_factor` scales the learning rate."""
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]


@dataclass(frozen=True)
class Plan:
    """How long and how fast to train. It ends at `steps`, `samples` or `seconds`, whichever comes first."""

    batch_size: int
    learning_rate: float
    steps: int | None = None
    samples: int | None = None
    """On all ranks together, so that a run can continue on more or fewer."""
    seconds: float | None = None
    cyclic: bool = False
    """The published triangular schedule, in place of one warm-up and one decay."""
    averaged: bool = False
    """Validate and keep a running average of the weights, which wanders less than the weights themselves."""
    weight_decay: float = 1e-4
    validations: int = 8
    validate_first: bool = False
    """Count the starting weights as a candidate for the best, so that the result is never worse."""
    tie_margin: float = 0.0
    """A later model within this share of the lowest score takes the lead: small validation sets are noisy."""
    patience: int | None = None
    """Stop after this many validations without a new best."""
    checkpoint_every: int | None = None
    """Steps. There is also a checkpoint every few minutes, and at the end."""
    accumulate: int = 1
    seed: int = 0

    def shortened(self, share: float) -> "Plan":
        steps, samples = (count and math.ceil(count * share) for count in (self.steps, self.samples))
        seconds, validations = self.seconds and self.seconds * share, math.ceil(self.validations * share)
        return replace(self, steps=steps, samples=samples, seconds=seconds, validations=validations)

    def fraction_done(self, step: int, samples: int, seconds: float) -> float:
        lengths = ((step, self.steps), (samples, self.samples), (seconds, self.seconds))
        return min(1.0, max(done / length for done, length in lengths if length))

    def rate(self, step: int, fraction_done: float) -> float:
        if self.cyclic:
            return self.learning_rate * (0.01 + 0.99 * (1 - abs(step % 4000 / 2000 - 1)))
        warm_up = min(1.0, 0.04 + max(fraction_done / 0.08, step / 1000))
        return self.learning_rate * min(warm_up, 0.01 + (1 - fraction_done) / 0.7)
