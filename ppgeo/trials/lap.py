"""One lap of a road trial, and the time and distance that each row of its log covers.

A "fix" is a valid position from the GPS receiver, and a "dropout" is a run of rows without one.
"""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ppgeo.datasets.tables.units import SPEED
from ppgeo.imaging.arrays import Array

log = logging.getLogger(__name__)
EARTH_RADIUS = 6_371_009.0
"""The mean radius, in metres."""
UNSTATED_SPEED_UNITS = tuple(SPEED.sizes[unit] for unit in ("mps", "kmh", "mph"))
"""The units, in m/s, that a speed column may have if its heading states none."""
MIN_PAUSE_SECONDS = 30.0
"""A gap between rows is a pause of the logger if it is longer than this, and than `MIN_PAUSE_INTERVALS`."""
MIN_PAUSE_INTERVALS = 10
"""The shortest pause, as a multiple of the median time between rows."""
_OUTLIER_METRES = 30
_OUTLIER_STEPS = 5
"""A fix is an outlier if it is further from its neighbours than `_OUTLIER_METRES` plus this many median steps."""
_MIN_COMPARED_METRES = 5
"""The distance that the fixes must cover before speeds are checked against them."""
_AGREEMENT_RANGE = (0.7, 1.4)
"""The ratios of the distance by fixes to the distance by speed at which the two count as agreeing."""

Origin = tuple[float, float]
"""A latitude and a longitude, in degrees."""


@dataclass(frozen=True)
class Lap:
    """The rows of one lap in time order. Arrays have shape (N,), and what a row says holds until the next row."""

    model: str
    """The name of the model that was tested."""
    seconds: Array
    """The time until the next row."""
    metres: Array
    """The distance driven until the next row."""
    positions: Array
    """Metres east and north of `origin`, with NaN where there is no fix, shape (N, 2)."""
    origin: Origin | None
    """None if the positions are not geographic, as in a simulator."""
    autonomous: Array
    """True where the model drives."""
    intervening: Array
    """True where the log marks an intervention by the safety driver."""
    courtesy: Array
    """True where the log marks a takeover as a courtesy to others, and not as a failure of the model."""
    events: dict[str, Array]
    """For each kind of event that the log records, how many begin at each row."""


def onsets(flags: Array) -> Array:
    """Return 1 at each row where a run of set `flags` begins, and 0 elsewhere, shape (N,).

    Example:
        >>> onsets(np.array([1, 1, 0, 1])).tolist()
        [1, 0, 0, 1]
    """
    return np.asarray(np.diff((flags > 0).astype(int), prepend=0).clip(0))


def to_metres(latitude: Array, longitude: Array) -> tuple[Array, Origin | None]:
    """Project GPS coordinates onto a local plane.

    Receivers without a fix write nothing, zeros or nonsense. Such rows become NaN, and so do isolated jumps.

    Args:
        latitude: In degrees, shape (N,).
        longitude: In degrees, shape (N,).

    Returns:
        Metres east and north of the origin, shape (N, 2), and the origin. That is the fix with the median latitude, or
        None if there is no fix.

    Example:
        >>> positions, origin = to_metres(np.array([48.0, 0.0, 48.001]), np.array([11.0, 0.0, 11.0]))
        >>> positions.round().tolist(), origin
        ([[0.0, -111.0], [nan, nan], [0.0, 0.0]], (48.001, 11.0))
    """
    has_fix = (np.abs(latitude) <= 90) & (np.abs(longitude) <= 360) & ((latitude != 0) | (longitude != 0))
    if not has_fix.any():
        return np.full((len(has_fix), 2), np.nan), None
    median_fix = np.argsort(latitude[has_fix])[has_fix.sum() // 2]
    origin_row = np.flatnonzero(has_fix)[median_fix]
    origin_latitude = latitude[origin_row]
    origin_longitude = longitude[origin_row]

    north = np.radians(latitude - origin_latitude)
    east = np.radians((longitude - origin_longitude + 180) % 360 - 180)  # Wraps at the date line.
    positions = EARTH_RADIUS * np.column_stack([east * np.cos(np.radians(origin_latitude)), north])
    positions[~has_fix] = np.nan
    is_outlier = _find_outliers(positions[has_fix])
    positions[np.flatnonzero(has_fix)[is_outlier]] = np.nan
    return positions, (float(origin_latitude), float(origin_longitude))


def step_lengths(positions: Array) -> Array:
    """Return the distance from each of `positions`, shape (N, 2), to the next, shape (N - 1,).

    Example:
        >>> step_lengths(np.array([[0, 0], [3, 4], [3, 5]])).tolist()
        [5.0, 1.0]
    """
    return np.asarray(np.hypot(*np.diff(positions, axis=0).T))


def _find_outliers(fixes: Array) -> Array:
    """Return which of `fixes`, in metres with shape (M, 2), lie far from their neighbours, shape (M,)."""
    smoothed = np.column_stack([_median_of_five(axis) for axis in fixes.T])
    median_step = np.median(step_lengths(fixes)) if len(fixes) > 1 else 0
    deviations = np.hypot(*(fixes - smoothed).T)
    return np.asarray(deviations > _OUTLIER_METRES + _OUTLIER_STEPS * median_step)


def _median_of_five(values: Array) -> Array:
    """Return the median of each value and its four nearest neighbours, in a fraction of `np.median`'s memory."""
    windows = sliding_window_view(np.pad(values, 2, "edge"), 5)
    return np.sort(windows, axis=1)[:, 2].copy()


def row_seconds(times: Array) -> Array:
    """Return the time from each row to the next, with zero for the last row and where the logger was paused.

    Example:
        >>> row_seconds(np.array([0, 1, 2, 500, 501])).tolist()
        [1, 1, 0, 1, 0]
    """
    seconds = np.diff(times, append=times[-1])
    pause_seconds = max(MIN_PAUSE_SECONDS, MIN_PAUSE_INTERVALS * float(np.median(seconds)))
    return np.where(seconds > pause_seconds, 0, seconds)


def row_metres(times: Array, positions: Array, speed: Array | None, speed_unit: float | None, log_name: str) -> Array:
    """Return the distance driven from each row to the next, shape (N,).

    The speed is preferred, because it neither cuts corners in a dropout nor wanders at a standstill. The positions are
    used if there is no speed, or if they contradict it.

    Args:
        times: In seconds, shape (N,).
        positions: In metres, with NaN where there is no fix, shape (N, 2).
        speed: As the log writes it, with NaN where it is unknown, shape (N,).
        speed_unit: The unit of `speed`, in m/s. If it is None, the unit that best fits the positions is taken.
        log_name: The file to name in a warning.
    """
    seconds = row_seconds(times)
    metres_by_fixes: Array = _metres_between_fixes(times, positions) * (seconds > 0)
    if speed is None:
        return metres_by_fixes
    has_speed = np.isfinite(speed)
    if not has_speed.any():
        return metres_by_fixes
    distance_by_speed = np.abs(np.interp(times, times[has_speed], speed[has_speed])) * seconds

    has_fix = np.isfinite(positions[:, 0])
    is_comparable = has_fix & np.roll(has_fix, -1) & (distance_by_speed > 0)
    compared_metres = metres_by_fixes[is_comparable].sum()
    if compared_metres > _MIN_COMPARED_METRES:
        measured_unit = compared_metres / distance_by_speed[is_comparable].sum()
        speed_unit = speed_unit or min(UNSTATED_SPEED_UNITS, key=lambda unit: abs(np.log(measured_unit / unit)))
        lowest_ratio, highest_ratio = _AGREEMENT_RANGE
        if not lowest_ratio < measured_unit / speed_unit < highest_ratio:
            log.warning("%s: its speeds do not match its positions; distances follow the positions", log_name)
            return metres_by_fixes
    return np.asarray(distance_by_speed * (speed_unit or 1))


def _metres_between_fixes(times: Array, positions: Array) -> Array:
    """Return the distance from each row to the next by the fixes alone, in a straight line across a dropout."""
    has_fix = np.isfinite(positions[:, 0])
    if has_fix.sum() < 2:
        return np.zeros(len(times))
    total_at_fixes = np.append(0, step_lengths(positions[has_fix]).cumsum())
    total_at_rows = np.interp(times, times[has_fix], total_at_fixes)
    return np.asarray(np.diff(total_at_rows, append=total_at_rows[-1]))
