"""Runs of consecutive frames, for heads with a memory."""

import numpy as np

from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.imaging.arrays import Array

WINDOW_FRAMES = 16
GAP_INTERVALS = 2.5


def is_consecutive(frames: LabelledFrames, rows: Array) -> Array:
    """For ascending `rows`: (N - 1,), false across a gap."""
    same_camera = (np.diff(frames.drive[rows]) == 0) & (np.diff(frames.side[rows]) == 0)
    steps = np.diff(frames.times[rows])
    return np.asarray(
        (np.diff(rows) == 1) & same_camera & (steps <= GAP_INTERVALS * frames.intervals[frames.drive[rows[1:]]])
    )


def stretches(frames: LabelledFrames, rows: Array) -> list[Array]:
    """`rows` cut at the gaps."""
    return np.split(rows, np.flatnonzero(~is_consecutive(frames, rows)) + 1)


class Windows:
    """Windows of `length` that start at every `stride`-th row of a stretch, and end early where it does."""

    def __init__(self, frames: LabelledFrames, rows: Array, length: int, stride: int = 1) -> None:
        parts, self.length = stretches(frames, rows), length
        self.firsts = np.concatenate([part[::stride] for part in parts])
        self.lasts = np.concatenate([np.full(len(part[::stride]), part[-1]) for part in parts])

    def __len__(self) -> int:
        return len(self.firsts)

    def rows(self, numbers: Array) -> tuple[Array, Array]:
        """(B, length), padded with the last row of a short window; and which of them are not padding."""
        wanted, lasts = self.firsts[numbers, None] + np.arange(self.length), self.lasts[numbers, None]
        return np.minimum(wanted, lasts), wanted <= lasts
