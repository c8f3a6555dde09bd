"""Splits that keep neighbouring frames on one side, and subsets of the labels."""

import math

import numpy as np

from ppgeo.datasets.footage.sequence import typical_interval
from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.imaging.arrays import Array

HELD_OUT_SHARE = 0.15
GAP_SECONDS = 2.0
BLOCK_SECONDS = 5.0


def hold_out(frames: LabelledFrames, rows: Array) -> tuple[Array, Array]:
    """The `rows` to learn from, and those held out: whole drives if there are several, else each drive's end."""
    drive, times = frames.drive[rows], frames.times[rows]
    numbers, counts = np.unique(drive, return_counts=True)
    held, spare = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    if len(numbers) >= 3:
        for number, count in zip(numbers[::-1], counts[::-1], strict=True):
            if held.mean() < HELD_OUT_SHARE and held.sum() + count <= 0.35 * len(rows):
                held |= drive == number
    if held.mean() < HELD_OUT_SHARE / 2:
        for own in (drive == number for number in numbers):
            start = np.quantile(times[own], 1 - HELD_OUT_SHARE)
            held |= own & (times >= start)
            spare |= own & (times > start - min(GAP_SECONDS, 0.2 * np.ptp(times[own])))
    return rows[~held & ~spare], rows[held & (frames.side[rows] == 0)]


def seconds_of(frames: LabelledFrames, rows: Array) -> float:
    """How much driving `rows` cover, without the breaks between them."""
    times = frames.times[rows[frames.side[rows] == 0]]
    return len(times) * abs(typical_interval(times))


def take_blocks(
    frames: LabelledFrames, rows: Array, share: float, seed: int, block_seconds: float = BLOCK_SECONDS
) -> Array:
    """A `share` of `rows` in blocks of up to `block_seconds`: one at a random place in each of equal stretches."""
    if share >= 1:
        return rows
    rows = rows[np.lexsort((frames.times[rows], frames.drive[rows]))]
    seconds = seconds_of(frames, rows)
    random, blocks = np.random.default_rng(seed), []
    for stretch in np.array_split(rows, min(len(rows), max(1, math.ceil(share * seconds / block_seconds)))):
        length = max(1, round(share * len(stretch)))
        blocks.append(stretch[random.integers(len(stretch) - length + 1) :][:length])
    return np.sort(np.concatenate(blocks))
