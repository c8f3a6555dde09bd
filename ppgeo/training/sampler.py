"""Which samples a step sees: a function of the seed, the position and the rank, and of nothing else."""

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
Indices = NDArray[np.int64]
LOADING_THREADS = 4
_ROUNDS = 6


@dataclass(frozen=True)
class Samples:
    count: int
    read: Callable[[Indices], Batch]
    remote: bool = False
    """Reading waits on a network."""


@dataclass(frozen=True)
class SampleOrder:
    count: int
    batch_size: int
    """For each rank."""
    seed: int
    ranks: int = 1
    start: int = 0
    """Samples that were seen before, by any number of ranks."""

    def indices(self, batch: int, rank: int = 0) -> Indices:
        """Ranks take turns along one endless line of shuffled epochs."""
        first = self.start + (batch * self.ranks + rank) * self.batch_size
        places = (divmod(place, self.count) for place in range(first, first + self.batch_size))
        return np.array([_shuffled(offset, self.count, _keys(self.seed, epoch)) for epoch, offset in places])


@lru_cache(4)
def _keys(seed: int, epoch: int) -> list[int]:
    return list(map(int, np.random.SeedSequence((seed, epoch)).generate_state(_ROUNDS, np.uint64)))


def _shuffled(place: int, count: int, keys: list[int]) -> int:
    """One entry of a permutation that is never stored: a Feistel network, repeated until it lands below `count`."""
    bits = ((count - 1).bit_length() + 1) // 2
    mask = (1 << bits) - 1
    while True:
        left, right = place >> bits, place & mask
        for key in keys:
            left, right = right, left ^ ((right + key) ** 2 * 0x9E3779B97F4A7C15 >> 48 & mask)
        place = left << bits | right
        if place < count:
            return place


def to_device(batch: Batch, device: torch.device) -> Batch:
    # Frame numbers stay on the host, where caches look them up.
    return {name: value if name == "frame" else value.to(device, non_blocking=True) for name, value in batch.items()}


def batches(samples: Samples, order: SampleOrder, rank: int, device: torch.device) -> Generator[Batch, None, None]:
    """Endless, and already split by rank: `accelerator.prepare` would split it again."""

    def read(number: int) -> Batch:
        batch = samples.read(order.indices(number, rank))
        if device.type != "cuda":
            return batch
        with torch.cuda.device(device):  # A new thread would start on the first GPU.
            return {name: value.pin_memory() for name, value in batch.items()}

    numbers = itertools.count()
    if device.type == "cpu" and not samples.remote:  # Reading ahead would only take cores from the networks.
        yield from map(read, numbers)
    # Threads, as decoding releases the GIL: they share one cache and one count of damage, and outlive Ctrl-C.
    pool = ThreadPoolExecutor(LOADING_THREADS)
    try:
        coming = deque(pool.submit(read, next(numbers)) for _ in range(2 * LOADING_THREADS))
        for number in numbers:
            coming.append(pool.submit(read, number))
            yield coming.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
