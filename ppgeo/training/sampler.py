"""Shuffling samples and loading batches for training, in place of a `DataLoader`.

Which samples a step sees depends only on the seed, the position in the run and the rank (the index of the process).
So a run can continue from any position, on any number of ranks, without a stored order.
"""

import itertools
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Batch = dict[str, Tensor]
"""Named tensors, with the samples along the first axis."""
Indices = NDArray[np.int64]
"""Indices of samples, shape (B,)."""

LOADING_THREADS = 4
_PREFETCHED_BATCHES = 2 * LOADING_THREADS
_FEISTEL_ROUNDS = 6
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15
"""2**64 divided by the golden ratio, the usual constant for multiplicative hashing."""


@dataclass(frozen=True)
class Samples:
    """A dataset that is read a whole batch at a time."""

    count: int
    """The number of samples."""
    read: Callable[[Indices], Batch]
    """Returns the batch of the samples with these indices. Several threads may call it at once."""
    remote: bool = False
    """Whether reading waits on a network, which makes prefetching worthwhile even when training on the CPU."""


@dataclass(frozen=True)
class SampleOrder:
    """An endless sequence of shuffled epochs, from which the ranks take batches in turn.

    Example:
        >>> order = SampleOrder(count=6, batch_size=3, seed=0, ranks=2)
        >>> sorted(order.indices(0, rank=0).tolist() + order.indices(0, rank=1).tolist())
        [0, 1, 2, 3, 4, 5]
    """

    count: int
    """The number of samples in an epoch."""
    batch_size: int
    """The number of samples in one rank's batch."""
    seed: int
    ranks: int = 1
    """The number of processes that train together."""
    start: int = 0
    """The position to start from: the number of samples that were seen before, by any number of ranks."""

    def indices(self, batch: int, rank: int = 0) -> Indices:
        """Return the indices of the samples in one rank's batch number `batch`, counted from `start`."""
        first = self.start + (batch * self.ranks + rank) * self.batch_size
        indices = []
        for position in range(first, first + self.batch_size):
            epoch, offset = divmod(position, self.count)
            indices.append(_permute(offset, self.count, _round_keys(self.seed, epoch)))
        return np.array(indices)


@lru_cache(4)
def _round_keys(seed: int, epoch: int) -> list[int]:
    """Return the keys that select one epoch's permutation, one for each Feistel round."""
    keys = np.random.SeedSequence((seed, epoch)).generate_state(_FEISTEL_ROUNDS, np.uint64)
    return [int(key) for key in keys]


def _permute(index: int, count: int, keys: list[int]) -> int:
    """Return entry `index` of a random permutation of `range(count)`, without ever storing the permutation.

    A Feistel network permutes the numbers of an even number of bits. It is repeated until it lands below `count`.
    """
    half_bits = ((count - 1).bit_length() + 1) // 2
    mask = (1 << half_bits) - 1
    while True:
        left = index >> half_bits
        right = index & mask
        for key in keys:
            hashed = ((right + key) ** 2 * _HASH_MULTIPLIER) >> 48
            mixed = left ^ (hashed & mask)
            left = right
            right = mixed
        index = (left << half_bits) | right
        if index < count:
            return index


def to_device(batch: Batch, device: torch.device) -> Batch:
    """Move a batch to `device`. The frame numbers under `frame` stay on the CPU, where caches look them up."""
    return {name: value if name == "frame" else value.to(device, non_blocking=True) for name, value in batch.items()}


def stream_batches(samples: Samples, order: SampleOrder, rank: int, device: torch.device) -> Generator[Batch]:
    """Yield one rank's batches without end, on the CPU, and in pinned memory if `device` is a GPU.

    Close the generator to stop its loading threads. Do not give it to `accelerator.prepare`, which would split the
    batches between the ranks a second time.
    """

    def read(number: int) -> Batch:
        batch = samples.read(order.indices(number, rank))
        if device.type != "cuda":
            return batch
        with torch.cuda.device(device):  # A new thread would start on the first GPU.
            return {name: value.pin_memory() for name, value in batch.items()}

    numbers = itertools.count()
    if device.type == "cpu" and not samples.remote:  # Reading ahead would only take cores from the networks.
        yield from map(read, numbers)
        return
    # Threads suffice, as decoding releases the GIL. Unlike worker processes, they all use one cache and one count of
    # damaged frames, and Ctrl-C does not kill them.
    pool = ThreadPoolExecutor(LOADING_THREADS)
    try:
        pending = deque(pool.submit(read, next(numbers)) for _ in range(_PREFETCHED_BATCHES))
        for number in numbers:
            pending.append(pool.submit(read, number))
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
