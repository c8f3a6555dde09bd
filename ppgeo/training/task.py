"""What the loop needs from anything it trains."""

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from ppgeo.stored import Json
from ppgeo.training.order import Batch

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
        """A group's `rate_factor` scales the learning rate."""
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]


@dataclass(frozen=True)
class Plan:
    """How long and how fast to train. It ends at `steps` or after `seconds`, whichever comes first."""

    batch_size: int
    learning_rate: float
    steps: int | None = None
    seconds: float | None = None
    cyclic: bool = False
    """The published triangular schedule, in place of one warm-up and one decay."""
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
        steps, seconds = self.steps and math.ceil(self.steps * share), self.seconds and self.seconds * share
        return replace(self, steps=steps, seconds=seconds, validations=math.ceil(self.validations * share))

    def share_done(self, step: int, seconds: float) -> float:
        return min(1.0, max(step / self.steps if self.steps else 0, seconds / self.seconds if self.seconds else 0))

    def rate(self, step: int, share_done: float) -> float:
        if self.cyclic:
            return self.learning_rate * (0.01 + 0.99 * (1 - abs(step % 4000 / 2000 - 1)))
        warm_up = min(1.0, 0.04 + max(share_done / 0.08, step / 1000))
        return self.learning_rate * min(warm_up, 0.01 + (1 - share_done) / 0.7)
