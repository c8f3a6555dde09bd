"""Splits labelled frames into training and held-out rows, and picks subsets of the labels.

Neighbouring frames are nearly the same picture. A random split would put near copies on both sides, and a random
subset would hold almost as much information as the whole. So both work on stretches of consecutive frames.
"""

import math

import numpy as np

from ppgeo.datasets.footage.sequence import typical_interval
from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.imaging.arrays import Array

HELD_OUT_FRACTION = 0.15
"""The fraction of the rows to hold out."""
MAX_HELD_OUT_FRACTION = 0.35
"""A whole drive is not held out if that would take the held-out rows above this fraction."""
MIN_DRIVES_TO_HOLD_OUT = 3
"""With fewer drives than this, the end of each is held out instead of whole ones."""
GAP_SECONDS = 2.0
"""The time before a drive's held-out end that is used on neither side."""
MAX_GAP_FRACTION = 0.2
"""In a short drive, the gap is at most this fraction of its duration."""
BLOCK_SECONDS = 5.0
"""`--label-fraction` takes the training labels in blocks of up to this length."""


def hold_out(frames: LabelledFrames, rows: Array) -> tuple[Array, Array]:
    """Split `rows`, holding out whole drives if there are several, and otherwise the end of each drive.

    Returns:
        The rows to learn from, and the held-out rows. Those are all from the main camera, with the vehicle driving.
    """
    drive = frames.drive[rows]
    times = frames.times[rows]
    is_driving = ~frames.stopped[rows]
    is_held_out = np.isin(drive, _drives_to_hold_out(drive[is_driving]))
    is_in_gap = np.zeros(len(rows), bool)
    if is_held_out[is_driving].mean() < HELD_OUT_FRACTION / 2:
        for number in np.unique(drive[is_driving]):
            in_drive = drive == number
            driving_times = times[in_drive & is_driving]
            start_time = np.quantile(driving_times, 1 - HELD_OUT_FRACTION)
            gap_seconds = min(GAP_SECONDS, MAX_GAP_FRACTION * np.ptp(driving_times))
            is_held_out |= in_drive & (times >= start_time)
            is_in_gap |= in_drive & (times > start_time - gap_seconds)
    is_main_camera = frames.side[rows] == 0
    return rows[~is_held_out & ~is_in_gap], rows[is_held_out & is_main_camera & is_driving]


def _drives_to_hold_out(drive: Array) -> list[int]:
    """Return the numbers of the drives to hold out whole, given each row's drive number. The last drives go first."""
    numbers, row_counts = np.unique(drive, return_counts=True)
    if len(numbers) < MIN_DRIVES_TO_HOLD_OUT:
        return []
    held_out = []
    held_out_rows = 0
    for number, row_count in zip(numbers[::-1], row_counts[::-1], strict=True):
        needs_more = held_out_rows < HELD_OUT_FRACTION * len(drive)
        has_room = held_out_rows + row_count <= MAX_HELD_OUT_FRACTION * len(drive)
        if needs_more and has_room:
            held_out.append(int(number))
            held_out_rows += int(row_count)
    return held_out


def duration_seconds(frames: LabelledFrames, rows: Array) -> float:
    """Return how many seconds of driving `rows` cover, not counting the breaks between them."""
    main_camera_rows = rows[frames.side[rows] == 0]
    times = frames.times[main_camera_rows]
    return len(times) * abs(typical_interval(times))


def take_blocks(
    frames: LabelledFrames, rows: Array, fraction: float, seed: int, block_seconds: float = BLOCK_SECONDS
) -> Array:
    """Return a `fraction` of `rows`, in blocks of consecutive frames that last up to `block_seconds`.

    The rows are cut into equal segments, and each segment gives one block from a random place in it.
    """
    if fraction >= 1:
        return rows
    rows = rows[np.lexsort((frames.times[rows], frames.drive[rows]))]  # By drive, then by time.
    block_count = math.ceil(fraction * duration_seconds(frames, rows) / block_seconds)
    block_count = min(len(rows), max(1, block_count))
    random = np.random.default_rng(seed)
    blocks = []
    for segment in np.array_split(rows, block_count):
        length = max(1, round(fraction * len(segment)))
        start = random.integers(len(segment) - length + 1)
        blocks.append(segment[start : start + length])
    return np.sort(np.concatenate(blocks))
