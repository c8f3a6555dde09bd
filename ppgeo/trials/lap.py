"""One lap of a trial, and how far its vehicle went."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ppgeo.datasets.tables.units import SPEED
from ppgeo.imaging.arrays import Array

log = logging.getLogger(__name__)
EARTH_RADIUS = 6_371_009.0
UNSTATED_SPEED_UNITS = tuple(SPEED.sizes[unit] for unit in ("mps", "kmh", "mph"))
MIN_PAUSE_SECONDS = 30.0


@dataclass(frozen=True)
class Lap:
    """Arrays are (N,). What a row says holds until the next row."""

    model: str
    seconds: Array
    metres: Array
    """Until the next row."""
    places: Array
    """(N, 2) metres east and north of `origin`; NaN where there is no fix."""
    origin: tuple[float, float] | None
    """Latitude and longitude; None in a simulator."""
    autonomous: Array
    intervening: Array
    courtesy: Array
    events: dict[str, Array]
    """How many begin at each row, for the kinds that the log has."""


def onsets(flags: Array) -> Array:
    """Return 1 at each row where a run of set `flags` begins, and 0 elsewhere, shape (N,)."""
    return np.asarray(np.diff((flags > 0).astype(int), prepend=0).clip(0))


def to_metres(latitude: Array, longitude: Array) -> tuple[Array, tuple[float, float] | None]:
    """Degrees (N,) to `Lap.places` and `Lap.origin`. Receivers without a fix write nothing, zeros or nonsense."""
    fixed = (np.abs(latitude) <= 90) & (np.abs(longitude) <= 360) & ((latitude != 0) | (longitude != 0))
    if not fixed.any():
        return np.full((len(fixed), 2), np.nan), None
    middle = np.flatnonzero(fixed)[np.argsort(latitude[fixed])[fixed.sum() // 2]]
    north, east = np.radians(latitude - latitude[middle]), np.radians((longitude - longitude[middle] + 180) % 360 - 180)
    places = EARTH_RADIUS * np.column_stack([east * np.cos(np.radians(latitude[middle])), north])
    places[~fixed] = np.nan
    known = places[fixed]
    usual = np.column_stack([_median_of_five(axis) for axis in known.T])
    step = np.median(np.hypot(*np.diff(known, axis=0).T)) if len(known) > 1 else 0
    places[np.flatnonzero(fixed)[np.hypot(*(known - usual).T) > 30 + 5 * step]] = np.nan
    return places, (float(latitude[middle]), float(longitude[middle]))


def _median_of_five(values: Array) -> Array:
    """Return the median of each value and its four nearest neighbours, in a fraction of `np.median`'s memory."""
    windows = sliding_window_view(np.pad(values, 2, "edge"), 5)
    return np.sort(windows, axis=1)[:, 2].copy()


def row_seconds(times: Array) -> Array:
    """Until the next row; zero where the logger was paused."""
    seconds = np.diff(times, append=times[-1])
    return np.where(seconds > max(MIN_PAUSE_SECONDS, 10 * float(np.median(seconds))), 0, seconds)


def route_metres(times: Array, places: Array) -> Array:
    """From each row to the next by the fixes alone, in a straight line across a dropout."""
    fixed = np.isfinite(places[:, 0])
    if fixed.sum() < 2:
        return np.zeros(len(times))
    along = np.append(0, np.hypot(*np.diff(places[fixed], axis=0).T).cumsum())
    travelled = np.interp(times, times[fixed], along)
    return np.asarray(np.diff(travelled, append=travelled[-1]))


def row_metres(times: Array, places: Array, speed: Array | None, unit: float | None, name: str) -> Array:
    """By the `speed` if the fixes bear it out: it neither cuts corners in a dropout nor wanders at a standstill.

    Without a `unit` in its heading, the fixes tell which it is.
    """
    seconds, fixed = row_seconds(times), np.isfinite(places[:, 0])
    by_fixes: Array = route_metres(times, places) * (seconds > 0)
    if speed is None or not (known := np.isfinite(speed)).any():
        return by_fixes
    by_speed = np.abs(np.interp(times, times[known], speed[known])) * seconds
    checked = fixed & np.roll(fixed, -1) & (by_speed > 0)
    if by_fixes[checked].sum() > 5:
        ratio = by_fixes[checked].sum() / by_speed[checked].sum()
        unit = unit or min(UNSTATED_SPEED_UNITS, key=lambda factor: abs(np.log(ratio / factor)))
        if not 0.7 < ratio / unit < 1.4:
            log.warning("%s: its speeds do not match its positions; distances follow the positions", name)
            return by_fixes
    return np.asarray(by_speed * (unit or 1))
