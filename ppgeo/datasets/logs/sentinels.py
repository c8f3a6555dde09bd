"""Finds the numbers that a logger writes in place of a reading, such as -9999.

Rarity alone proves nothing: full lock from a keyboard, one sharp turn and one press of the brake are rare and real.
So a value is rejected only if it is a usual code that the other readings do not come near, or absurdly large.
"""

import numpy as np

from ppgeo.imaging.arrays import Array

_NINES = (999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999)
_INTEGER_LIMITS = (2**15 - 1, 2**15, 2**16 - 1, 2**31, 2**32)
_CODES: dict[float, float] = {
    **{sign * code: 0.8 for code in _NINES for sign in (1, -1)},
    **{sign * code: 0.125 for code in _INTEGER_LIMITS for sign in (1, -1)},
    **dict.fromkeys((-99, -99.9, -99.99), 0.125),
}
"""Each code, and the share of it that another reading must reach for the code to be a reading too.

The share is low for codes that real columns often hold, such as the end of a joystick's travel.
"""
MAX_READING = 1e20
MAX_JUMP = 1000.0
"""The largest ratio between the size of a reading and the next smaller one."""
MAX_RAW_COUNT = 2.0**16
MAX_STEP_FROM_CONSTANT = 1e9


def find_sentinels(values: Array) -> Array:
    """Return a mask of the values that are not readings.

    Args:
        values: One column of a log, in any unit and order, with NaN where it is empty, shape (N,).

    Example:
        >>> find_sentinels(np.array([0.1, -9999, 0.3, 1e30])).tolist()
        [False, True, False, True]
    """
    sentinels = np.abs(values) > MAX_READING
    # Compared in single precision, which is how bags store them.
    singles = np.where(sentinels, np.nan, values).astype(np.float32)
    coded = np.isin(singles, np.array(list(_CODES), np.float32))
    ordinary = np.isfinite(singles) & ~coded
    sentinels |= ordinary & (np.abs(values) > _largest_reading(values[ordinary]))
    readings = values[ordinary & ~sentinels]
    if not coded.any() or _is_full_lock(values[coded], readings):
        return np.asarray(sentinels)
    for code, share in _CODES.items():
        reach = readings.max(initial=0) if code > 0 else readings.min(initial=0)
        if reach / code < share:
            sentinels |= singles == np.float32(code)
    return np.asarray(sentinels)


def _largest_reading(values: Array) -> float:
    """Return the size above which a minority of `values` is out of all proportion to the rest."""
    sizes = np.sort(np.abs(values))
    # Sizes count as at least one, so that noise around zero does not make full lock look large.
    jumps = np.flatnonzero(sizes[1:] > MAX_JUMP * np.maximum(sizes[:-1], 1))
    for last in jumps[jumps >= (len(sizes) - 1) // 2]:
        rest = sizes[: last + 1]
        next_size = sizes[last + 1]
        # A pedal may go from rest to any raw count within one row.
        if rest[0] == rest[-1] and next_size < MAX_STEP_FROM_CONSTANT:
            continue
        if not (rest % 1).any() and next_size <= MAX_RAW_COUNT:
            continue
        return float(rest[-1])
    return MAX_READING


def _is_full_lock(codes: Array, readings: Array) -> bool:
    """Whether `codes` are the two ends of a control that logs whole numbers, such as -32768 and 32767."""
    if not len(readings) or (readings % 1).any() or codes.min() > 0 or codes.max() < 0:
        return False
    ends = np.unique(np.abs(codes))
    is_joystick = set(ends) <= {2**15 - 1, 2**15}
    return bool(is_joystick or (len(ends) == 1 and not readings.any()))
