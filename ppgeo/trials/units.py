"""Works out the units of a trial log's times and positions where its headings do not state them."""

import numpy as np

from ppgeo.core.errors import UserError
from ppgeo.datasets.tables.clock import UNSTATED_UNITS, Clock
from ppgeo.datasets.tables.header import Sheet
from ppgeo.datasets.tables.units import ANGLE, PACKED
from ppgeo.imaging.arrays import Array
from ppgeo.trials.lap import step_lengths

USUAL_ROW_SECONDS = (0.004, 60.0)
"""The shortest and longest time between rows that a logger is likely to have."""
USUAL_METRES_PER_SECOND = (0.05, 100.0)
"""The lowest and highest median speed that a moving vehicle is likely to have."""
_MAX_DEGREES = np.array([90, 360])
"""The largest latitude and longitude, where longitudes may run from 0 to 360."""
_MAX_SIGNED_DEGREES = np.array([90, 180])
"""The same, where longitudes run from -180 to 180."""


def guess_time_unit(sheet: Sheet, clock: Clock, rows: Array, positions: Array, speed: Array | None) -> float:
    """Return the seconds in a tick of `clock`, or refuse the log if two units fit it.

    The best unit is one with which the positions move at about the logged speed. Failing that, it is one that gives
    a usual time between rows and a usual speed.

    Args:
        sheet: The log, to name in a refusal.
        clock: The log's times.
        rows: The row numbers of one lap, in order of time, shape (M,).
        positions: That lap's positions in metres, NaN without a fix, shape (M, 2).
        speed: For each row of the log, in m/s unless it is in km/h or mph without saying so, shape (N,).
    """
    metres_per_tick = _metres_per_tick(clock.ticks[rows], positions)
    speeds = np.empty(0) if speed is None else np.abs(speed[rows])
    moving_speeds = speeds[speeds > 0]
    if metres_per_tick and len(moving_speeds):
        for unit in UNSTATED_UNITS:
            speed_ratio = metres_per_tick / unit / np.median(moving_speeds)
            if 0.1 < speed_ratio < 10:
                return unit

    slowest, fastest = USUAL_METRES_PER_SECOND
    shortest, longest = USUAL_ROW_SECONDS
    possible_units = [unit for unit in UNSTATED_UNITS if metres_per_tick / unit < fastest]
    likely_units = [unit for unit in possible_units if shortest <= clock.step * unit <= longest]
    if len(likely_units) < 2:
        return likely_units[0] if likely_units else 1.0
    larger_unit, smaller_unit = likely_units[:2]
    if metres_per_tick:
        return larger_unit if metres_per_tick / larger_unit > slowest else smaller_unit
    heading = sheet.heading("time")
    raise UserError(
        f"{sheet.path}: cannot tell if its rows are {clock.step * larger_unit:g} s or {clock.step * smaller_unit:g} s "
        f"apart; state the unit in the heading, as in '{heading} (s)' or '{heading} (ms)'"
    )


def _metres_per_tick(ticks: Array, positions: Array) -> float:
    """Return the median speed from one new fix to the next, or 0 if the positions show no movement."""
    has_fix = np.isfinite(positions[:, 0])
    fix_ticks = ticks[has_fix]
    step_metres = step_lengths(positions[has_fix])
    # A receiver that is slower than the logger repeats its fix, so only steps that move are timed.
    moving_steps = np.flatnonzero(step_metres)
    elapsed_ticks = np.diff(fix_ticks[moving_steps + 1], prepend=fix_ticks[:1])
    takes_time = elapsed_ticks > 0
    speeds = step_metres[moving_steps][takes_time] / elapsed_ticks[takes_time]
    return float(np.median(speeds)) if len(speeds) else 0.0


def to_degrees(sheet: Sheet, coordinates: Array) -> Array:
    """Convert latitudes and longitudes, shape (N, 2), from the log's unit to degrees in place, and return them."""
    units = [sheet.unit(role, ANGLE) for role in ("latitude", "longitude")]
    # "Degrees" is checked like no unit at all, since loggers also call NMEA's numbers and scaled ones that.
    stated_units = [None if unit == 1 else unit for unit in units]
    default_unit = stated_units[0] or stated_units[1] or _guess_angle_unit(sheet, coordinates)
    for values, stated_unit in zip(coordinates.T, stated_units, strict=True):
        unit = stated_unit or default_unit
        if unit == PACKED:  # NMEA's ddmm.mm: the hundreds are degrees, and the rest is minutes.
            values[:] = np.trunc(values / 100) + np.fmod(values, 100) / 60
        else:
            values *= unit
    return coordinates


def _guess_angle_unit(sheet: Sheet, coordinates: Array) -> float:
    """Tell degrees, NMEA's `ddmm.mm` and degrees x 1e7 apart by their size. Refuse anything else."""
    # Without a fix, receivers repeat zeros or some other constant, so only coordinates that change are informative.
    has_changed = (np.diff(coordinates, axis=0) != 0).any(axis=1)
    is_finite = np.isfinite(coordinates[1:]).all(axis=1)
    is_nonzero = coordinates[1:].any(axis=1)
    fixes = coordinates[1:][has_changed & is_finite & is_nonzero]
    magnitudes = np.abs(fixes)

    if _holds_for_enough_rows(magnitudes <= _MAX_DEGREES, min_fraction=0.4):
        return 1.0
    if _holds_for_enough_rows((magnitudes <= 100 * _MAX_SIGNED_DEGREES) & (magnitudes % 100 < 60)):
        return PACKED
    may_be_e6 = _holds_for_enough_rows(magnitudes <= 1e6 * _MAX_SIGNED_DEGREES)
    may_be_e7 = _holds_for_enough_rows((magnitudes <= 1e7 * _MAX_SIGNED_DEGREES) & (magnitudes % 1 == 0))
    if may_be_e7 and not may_be_e6:
        return 1e-7
    latitude, longitude = fixes[len(fixes) // 2]
    raise UserError(
        f"{sheet.path}: its positions, such as {latitude:.10g}, {longitude:.10g}, are not degrees; "
        f"state the unit in the headings ({ANGLE.examples}), as in '{sheet.heading('latitude')} (e7)'"
    )


def _holds_for_enough_rows(condition: Array, min_fraction: float = 0.9) -> bool:
    """Return whether `condition`, shape (M, 2), is true in both columns for at least `min_fraction` of the rows."""
    return bool(condition.all(axis=1).sum() >= min_fraction * len(condition))
