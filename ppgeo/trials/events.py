"""Counts the events in a column of a trial log.

Loggers record events, such as collisions, in one of two ways. A flag is set in every row while the event lasts
(0 1 1 0 1 is two events). A running count rises with each event (0 1 1 1 2 is two events). Either may have blank cells.
"""

from collections.abc import Sequence

import numpy as np

from ppgeo.imaging.arrays import Array
from ppgeo.trials.lap import onsets


def count_events(values: Array, laps: Sequence[Array], previous_value: float = 0) -> Array:
    """Return how many events begin at each row, shape (N,).

    A running count may start again with each lap, or carry on over laps and files.

    Args:
        values: The column, with NaN for blank cells, shape (N,).
        laps: The row numbers of each lap, in order of time.
        previous_value: The column's last value in the model's previous file.

    Example:
        >>> count_events(np.array([0, 1, 2, np.nan, 2, 2]), [np.arange(3), np.arange(3, 6)]).tolist()
        [0, 1, 1, 0, 0, 0]
    """
    new_events = np.zeros(len(values), np.int32)
    filled_rows_by_lap = [rows[np.isfinite(values[rows])] for rows in laps]
    filled_rows = np.concatenate(filled_rows_by_lap)
    counts = values[filled_rows]
    starts_lap = np.concatenate([np.arange(len(rows)) == 0 for rows in filled_rows_by_lap])
    blank_fraction = 1 - len(filled_rows) / sum(map(len, laps))
    if not _is_running_count(counts, starts_lap, blank_fraction):
        for rows in laps:
            new_events[rows] = onsets(values[rows] > 0)
        return new_events

    increases = np.diff(counts, prepend=counts[0])
    # Between laps, any change other than +1 is a reset, or the count of another vehicle.
    increases[starts_lap & (increases != 1)] = 0
    # The first value counts what came before the log, unless it is a flag or a count that is written only as it rises.
    may_be_flag = counts.max() == 1
    starts_blank = filled_rows[0] != laps[0][0]
    if counts[0] == 1 and previous_value != 1 and (may_be_flag or starts_blank):
        increases[0] = 1
    new_events[filled_rows] = increases
    return new_events


def _is_running_count(counts: Array, starts_lap: Array, blank_fraction: float) -> bool:
    """Return whether a column is a running count: whole numbers that never fall within a lap.

    Args:
        counts: The values of the cells that are not blank, shape (M,).
        starts_lap: True for the first of them in each lap, shape (M,).
        blank_fraction: The fraction of the column's cells that are blank.
    """
    if not len(counts) or (counts % 1).any() or counts.min() < 0:
        return False
    increases = np.diff(counts, prepend=counts[0])
    if (increases[~starts_lap] < 0).any():
        return False
    is_mostly_filled = blank_fraction < 0.5
    if counts.max() > 1:
        return bool(increases.any() or is_mostly_filled)
    # Flags are often written only where they are set, so that a blank ends the event.
    has_blanks_for_zeros = counts.min() == 1 and blank_fraction > 0
    return is_mostly_filled and not has_blanks_for_zeros and not (increases < 0).any()
