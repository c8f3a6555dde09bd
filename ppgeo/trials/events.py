"""Counts the events in a trial log's column of flags or of running counts."""

from collections.abc import Sequence

import numpy as np

from ppgeo.imaging.arrays import Array
from ppgeo.trials.lap import onsets


def count_events(values: Array, laps: Sequence[Array], carried: float = 0) -> Array:
    """Return how many events begin at each row, shape (N,).

    A running count may start again with each lap, or carry on over laps and files.

    Args:
        values: The column, with NaN for blank cells, shape (N,).
        laps: The row numbers of each lap, in order of time.
        carried: The column's last value in the model's previous file.

    Example:
        >>> count_events(np.array([0, 1, 2, np.nan, 2, 2]), [np.arange(3), np.arange(3, 6)]).tolist()
        [0, 1, 1, 0, 0, 0]
    """
    began = np.zeros(len(values), np.int32)
    written = [rows[np.isfinite(values[rows])] for rows in laps]
    rows = np.concatenate(written)
    counts = values[rows]
    starts_lap = np.concatenate([np.arange(len(lap)) == 0 for lap in written])
    blank_share = 1 - len(rows) / sum(map(len, laps))
    if not _is_running_count(counts, starts_lap, blank_share):
        for lap in laps:
            began[lap] = onsets(values[lap] > 0)
        return began
    rises = np.diff(counts, prepend=counts[0])
    # Any other change between laps is a reset, or the count of another vehicle.
    rises[starts_lap & (rises != 1)] = 0
    # A first value is what came before the log, unless it is a flag or a count that is written only as it rises.
    if counts[0] == 1 and carried != 1 and (counts.max() == 1 or rows[0] != laps[0][0]):
        rises[0] = 1
    began[rows] = rises
    return began


def _is_running_count(counts: Array, starts_lap: Array, blank_share: float) -> bool:
    """Whether the written cells are whole numbers that never fall within a lap."""
    if not len(counts) or (counts % 1).any() or counts.min() < 0:
        return False
    rises = np.diff(counts, prepend=counts[0])
    if (rises[~starts_lap] < 0).any():
        return False
    is_mostly_written = blank_share < 0.5
    if counts.max() > 1:
        return bool(rises.any() or is_mostly_written)
    # Flags are often written only where they are set, so that a blank ends the event.
    has_blanks_for_zeros = counts.min() == 1 and blank_share > 0
    return is_mostly_written and not has_blanks_for_zeros and not (rises < 0).any()
