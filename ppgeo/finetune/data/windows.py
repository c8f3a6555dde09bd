"""Finds runs of consecutive frames, and cuts them into the windows that recurrent heads train on.

A row is an index into `LabelledFrames`. A segment is a run of rows without a gap: a gap is a row that is left out,
a change of drive or of camera, or a pause in time.
"""

import numpy as np

from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.imaging.arrays import Array
from ppgeo.runtime.runner import is_gap

WINDOW_FRAMES = 16
"""The number of frames in a recurrent head's training window."""


def is_consecutive(frames: LabelledFrames, rows: Array) -> Array:
    """Return, for each neighbouring pair of N ascending `rows`, whether there is no gap between them: (N - 1,)."""
    adjacent = np.diff(rows) == 1
    same_drive = np.diff(frames.drive[rows]) == 0
    same_camera = np.diff(frames.side[rows]) == 0
    intervals = frames.intervals[frames.drive[rows[1:]]]
    close_in_time = ~is_gap(np.diff(frames.times[rows]), intervals)
    return np.asarray(adjacent & same_drive & same_camera & close_in_time)


def split_into_segments(frames: LabelledFrames, rows: Array) -> list[Array]:
    """Split ascending `rows` at each gap."""
    segment_starts = np.flatnonzero(~is_consecutive(frames, rows)) + 1
    return np.split(rows, segment_starts)


class Windows:
    """Windows of consecutive rows. A window ends early where its segment does.

    Args:
        frames: The frames that `rows` index.
        rows: The rows to use, in ascending order.
        length: The number of frames in a full window.
        stride: A window starts at every `stride`-th row of a segment.
    """

    def __init__(self, frames: LabelledFrames, rows: Array, length: int, stride: int = 1) -> None:
        self.length = length
        first_rows = []
        segment_ends = []
        for segment in split_into_segments(frames, rows):
            starts = segment[::stride]
            first_rows.append(starts)
            segment_ends.append(np.full(len(starts), segment[-1]))
        self.first_rows = np.concatenate(first_rows)
        self.segment_ends = np.concatenate(segment_ends)

    def __len__(self) -> int:
        return len(self.first_rows)

    def rows(self, indices: Array) -> tuple[Array, Array]:
        """Return the rows of the B windows at `indices`.

        Returns:
            The rows (B, length), in which a short window is padded with its last row; and a mask of the same shape
            that is false for the padding.
        """
        rows = self.first_rows[indices, None] + np.arange(self.length)
        segment_ends = self.segment_ends[indices, None]
        return np.minimum(rows, segment_ends), rows <= segment_ends
