"""Which samples a step sees: a function of the seed, the step and the rank, and of nothing else."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ppgeo.errors import UserError

Batch = dict[str, Tensor]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Samples:
    count: int
    read: Callable[[Indices], Batch]


@dataclass(frozen=True)
class SampleOrder:
    count: int
    batch_size: int
    """For each rank."""
    seed: int
    ranks: int = 1

    def indices(self, step: int, rank: int = 0) -> Indices:
        """Ranks take turns along one endless line of shuffled epochs."""
        first = (step * self.ranks + rank) * self.batch_size
        places = (divmod(place, self.count) for place in range(first, first + self.batch_size))
        return np.array([_shuffled(self.count, self.seed, epoch)[offset] for epoch, offset in places])


@lru_cache(2)
def _shuffled(count: int, seed: int, epoch: int) -> Indices:
    return np.random.default_rng((seed, epoch)).permutation(count)


class _Steps(Dataset[Batch]):
    def __init__(self, samples: Samples, order: SampleOrder, rank: int) -> None:
        self.samples, self.order, self.rank = samples, order, rank

    def __getitem__(self, step: int) -> Any:
        try:
            return self.samples.read(self.order.indices(step, self.rank))
        except UserError as error:  # Raised in a worker, it would arrive wrapped in a traceback.
            return error


def to_device(batch: Batch, device: torch.device) -> Batch:
    # Frame numbers stay on the host, where caches look them up.
    return {name: value if name == "frame" else value.to(device, non_blocking=True) for name, value in batch.items()}


def batches(samples: Samples, order: SampleOrder, rank: int, first_step: int, workers: int) -> Iterator[Batch]:
    """Endless, and already split by rank: `accelerator.prepare` would split it again."""
    steps = itertools.count(first_step)
    loader = DataLoader(_Steps(samples, order, rank), None, sampler=steps, num_workers=workers, pin_memory=workers > 0)
    for batch in loader:
        if isinstance(batch, UserError):
            raise batch
        yield batch
