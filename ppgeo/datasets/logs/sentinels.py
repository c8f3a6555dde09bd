"""Finds sentinels: the numbers that a logger writes when it has no reading, such as -9999.

Rarity alone proves nothing: full steering lock from a keyboard, one sharp turn and one press of the brake are rare
and real. So a value is rejected only if it is a well-known code that the other readings do not come near, or if it
is absurdly large.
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
"""Each well-known code, and the fraction of it that another reading must reach for the code to be a reading too.

The fraction is low for codes that real columns often hold, such as the end of a joystick's travel.
"""
MAX_READING = 1e20
"""No real reading has a larger magnitude."""
MAX_MAGNITUDE_RATIO = 1000.0
"""The largest ratio between the magnitude of a reading and the next smaller one, with the two exceptions below."""
MAX_RAW_COUNT = 2.0**16
"""A column of whole numbers may hold a sensor's raw counts, and may jump to any magnitude up to this."""
MAX_STEP_FROM_CONSTANT = 1e9
"""A column that is otherwise constant may jump to any magnitude below this."""


def find_sentinels(values: Array) -> Array:
    """Return a mask that is True for the values that are not readings, shape (N,).

    Args:
        values: One column of a log, in any unit and order, with NaN where it is empty, shape (N,).

    Example:
        >>> find_sentinels(np.array([0.1, -9999, 0.3, 1e30])).tolist()
        [False, True, False, True]
    """
    sentinels = np.abs(values) > MAX_READING
    # Codes are compared in single precision, which is how ROS bags store them.
    as_float32 = np.where(sentinels, np.nan, values).astype(np.float32)
    is_code = np.isin(as_float32, np.array(list(_CODES), np.float32))
    is_ordinary = np.isfinite(as_float32) & ~is_code
    sentinels |= is_ordinary & (np.abs(values) > _largest_plausible_magnitude(values[is_ordinary]))

    readings = values[is_ordinary & ~sentinels]
    if not is_code.any() or _are_control_limits(values[is_code], readings):
        return np.asarray(sentinels)
    for code, min_fraction in _CODES.items():
        furthest_reading = readings.max(initial=0) if code > 0 else readings.min(initial=0)
        if furthest_reading / code < min_fraction:
            sentinels |= as_float32 == np.float32(code)
    return np.asarray(sentinels)


def _largest_plausible_magnitude(values: Array) -> float:
    """Return the magnitude above which a minority of `values` is out of all proportion to the rest."""
    magnitudes = np.sort(np.abs(values))
    # Magnitudes count as at least one, so that noise around zero does not make full steering lock seem large.
    before_jumps = np.flatnonzero(magnitudes[1:] > MAX_MAGNITUDE_RATIO * np.maximum(magnitudes[:-1], 1))
    middle = (len(magnitudes) - 1) // 2
    for last in before_jumps[before_jumps >= middle]:
        below_jump = magnitudes[: last + 1]
        above_jump = magnitudes[last + 1]
        # A pedal may go from rest to any raw count within one row.
        is_constant = below_jump[0] == below_jump[-1]
        if is_constant and above_jump < MAX_STEP_FROM_CONSTANT:
            continue
        if _are_whole_numbers(below_jump) and above_jump <= MAX_RAW_COUNT:
            continue
        return float(below_jump[-1])
    return MAX_READING


def _are_control_limits(codes: Array, readings: Array) -> bool:
    """Return whether `codes` are the two ends of a control that logs whole numbers, such as -32768 and 32767."""
    has_both_signs = codes.min() < 0 < codes.max()
    if not (has_both_signs and len(readings) and _are_whole_numbers(readings)):
        return False
    limits = np.unique(np.abs(codes))
    is_joystick = set(limits) <= {2**15 - 1, 2**15}
    is_all_or_nothing = len(limits) == 1 and not readings.any()
    return is_joystick or is_all_or_nothing


def _are_whole_numbers(values: Array) -> bool:
    return not (values % 1).any()
