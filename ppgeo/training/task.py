"""What the training loop is given: a `Task`, which is a model with its loss, and a `Plan`, which is the schedule."""

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from ppgeo.core.serialization import Json
from ppgeo.training.sampler import Batch

Metrics = dict[str, Tensor]
"""Named scalars, each a mean over one batch."""

_HALF_CYCLE_STEPS = 2000
"""The steps that the cyclic schedule takes to rise from its lowest learning rate to its highest."""
_WARM_UP_START = 0.04
"""The first learning rate, as a fraction of the peak."""
_WARM_UP_FRACTION = 0.08
"""The warm-up takes about this fraction of the run, or `_WARM_UP_STEPS` if that is shorter."""
_WARM_UP_STEPS = 1000
_DECAY_FRACTION = 0.7
"""The decay takes about this fraction of the run, at its end."""
_MIN_LR_FACTOR = 0.01
"""The last learning rate, and the lowest of a cycle, as a fraction of the peak."""


class Task(nn.Module):
    """The base class of anything that the loop trains: a model together with its loss."""

    model: nn.Module
    """The part of the task that checkpoints store."""

    def forward(self, batch: Batch) -> tuple[Tensor, Metrics]:
        """Return the loss and the metrics of one batch, all as means over its samples."""
        raise NotImplementedError

    def describe(self) -> Json:
        """Return what it takes to build `model` again. This is stored with the weights."""
        raise NotImplementedError

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """Return the metrics to report, given the means of the loss and of `forward`'s metrics over many batches.

        The best model is the one with the lowest `score` in the result, or the lowest `loss` if there is no `score`.
        """
        return means

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimiser's parameter groups. A group's optional `lr_factor` scales its learning rate."""
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]


@dataclass(frozen=True)
class Plan:
    """The schedule of a training run. It ends at `steps`, `samples` or `seconds`, whichever comes first."""

    batch_size: int
    """The number of samples in one forward pass on one rank."""
    learning_rate: float
    """The peak of the learning rate's schedule."""
    steps: int | None = None
    """The limit on optimiser steps."""
    samples: int | None = None
    """The limit on samples, counted over all ranks together, so that a run can continue on more or fewer ranks."""
    seconds: float | None = None
    """The limit on training time."""
    cyclic: bool = False
    """Use the published triangular schedule for the learning rate, in place of one warm-up and one decay."""
    averaged: bool = False
    """Validate and keep a running average of the weights, which is less noisy than the weights themselves."""
    weight_decay: float = 1e-4
    validations: int = 8
    """The number of validations, evenly spaced over the run."""
    validate_first: bool = False
    """Count the starting weights as a candidate for the best model, so that the result is never worse than they are."""
    tie_margin: float = 0.0
    """A later model within this fraction of the lowest score counts as the best, as small validation sets are noisy."""
    patience: int | None = None
    """Stop after this many validations without a new best."""
    checkpoint_every: int | None = None
    """The steps between checkpoints. There is also a checkpoint every few minutes, and at the end."""
    accumulate: int = 1
    """The number of batches whose gradients are averaged for one optimiser step."""
    seed: int = 0

    def samples_per_step(self, ranks: int) -> int:
        """Return the number of samples in one optimiser step, over all `ranks` together."""
        return self.batch_size * self.accumulate * ranks

    def shortened(self, fraction: float) -> Plan:
        """Return this plan with its limits and its number of validations scaled by `fraction`.

        Example:
            >>> plan = Plan(batch_size=8, learning_rate=1e-3, steps=100).shortened(0.25)
            >>> plan.steps, plan.validations
            (25, 2)
        """
        return replace(
            self,
            steps=None if self.steps is None else math.ceil(self.steps * fraction),
            samples=None if self.samples is None else math.ceil(self.samples * fraction),
            seconds=None if self.seconds is None else self.seconds * fraction,
            validations=math.ceil(self.validations * fraction),
        )

    def fraction_done(self, step: int, samples: int, seconds: float) -> float:
        """Return a run's progress in 0..1, measured by the limit that it is closest to.

        Example:
            >>> Plan(batch_size=8, learning_rate=1e-3, steps=100, seconds=60).fraction_done(10, 80, 30)
            0.5
        """
        progress = ((step, self.steps), (samples, self.samples), (seconds, self.seconds))
        fractions = [done / limit for done, limit in progress if limit]
        return min(1.0, max(fractions))

    def lr_at(self, step: int, fraction_done: float) -> float:
        """Return the learning rate at this point of the run.

        Unless the plan is cyclic, it warms up linearly, stays at its peak, and decays linearly until the end.
        """
        if self.cyclic:
            phase = step % (2 * _HALF_CYCLE_STEPS) / _HALF_CYCLE_STEPS
            triangle = 1 - abs(phase - 1)
            return self.learning_rate * (_MIN_LR_FACTOR + (1 - _MIN_LR_FACTOR) * triangle)
        warm_up = _WARM_UP_START + max(fraction_done / _WARM_UP_FRACTION, step / _WARM_UP_STEPS)
        decay = _MIN_LR_FACTOR + (1 - fraction_done) / _DECAY_FRACTION
        return self.learning_rate * min(1.0, warm_up, decay)
