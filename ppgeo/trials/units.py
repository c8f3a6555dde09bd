"""Works out the units of a trial log's times and positions where its headings do not state them."""

import numpy as np

from ppgeo.core.errors import UserError
from ppgeo.datasets.tables.clock import UNSTATED_UNITS, Clock
from ppgeo.datasets.tables.header import Sheet
from ppgeo.datasets.tables.units import ANGLE, PACKED
from ppgeo.imaging.arrays import Array

USUAL_ROW_SECONDS = (0.004, 60.0)
USUAL_METRES_PER_SECOND = (0.05, 100.0)
_MAX_DEGREES = np.array([90, 360])
_MAX_SIGNED_DEGREES = np.array([90, 180])


def guess_time_unit(sheet: Sheet, clock: Clock, rows: Array, places: Array, speed: Array | None) -> float:
    """Return the seconds in a tick of `clock`, or refuse the log if two units fit it.

    Args:
        sheet: The log, for the refusal.
        clock: Its times.
        rows: The row numbers of one lap, in order of time, shape (M,).
        places: That lap's positions in metres, NaN without a fix, shape (M, 2).
        speed: For each row of the log, in m/s unless it is in km/h or mph without saying so, shape (N,).
    """
    pace = _metres_per_tick(clock.ticks[rows], places)
    moving = np.empty(0) if speed is None else np.abs(speed[rows][np.abs(speed[rows]) > 0])
    if pace and len(moving):
        for unit in UNSTATED_UNITS:
            if 0.1 < pace / unit / np.median(moving) < 10:
                return unit
    slowest, fastest = USUAL_METRES_PER_SECOND
    shortest, longest = USUAL_ROW_SECONDS
    possible = [unit for unit in UNSTATED_UNITS if pace / unit < fastest]
    usual = [unit for unit in possible if shortest <= clock.step * unit <= longest]
    if len(usual) < 2:
        return usual[0] if usual else 1.0
    if pace:
        return usual[0] if pace / usual[0] > slowest else usual[1]
    heading = sheet.heading("time")
    raise UserError(
        f"{sheet.path}: cannot tell if its rows are {clock.step * usual[0]:g} s or {clock.step * usual[1]:g} s apart; "
        f"state the unit in the heading, as in '{heading} (s)' or '{heading} (ms)'"
    )


def _metres_per_tick(ticks: Array, places: Array) -> float:
    """Return the median pace from one new fix to the next, or 0 if the positions show no movement."""
    fixed = np.isfinite(places[:, 0])
    metres = np.hypot(*np.diff(places[fixed], axis=0).T)
    # A receiver that is slower than the logger repeats its fix.
    (moved,) = np.nonzero(metres)
    elapsed = np.diff(ticks[fixed][moved + 1], prepend=ticks[fixed][:1])
    paces = metres[moved][elapsed > 0] / elapsed[elapsed > 0]
    return float(np.median(paces)) if len(paces) else 0.0


def to_degrees(sheet: Sheet, positions: Array) -> Array:
    """Convert latitudes and longitudes as they are written, shape (N, 2), to degrees."""
    units = [sheet.unit(role, ANGLE) for role in ("latitude", "longitude")]
    # "Degrees" is checked like no unit at all, since loggers also call NMEA's numbers and scaled ones that.
    stated = [None if unit == 1 else unit for unit in units]
    shared = stated[0] or stated[1] or _guess_angle_unit(sheet, positions)
    for values, unit in zip(positions.T, stated, strict=True):
        if (unit or shared) == PACKED:
            values[:] = np.trunc(values / 100) + np.fmod(values, 100) / 60
        else:
            values *= unit or shared
    return positions


def _guess_angle_unit(sheet: Sheet, positions: Array) -> float:
    """Tell degrees, NMEA's `ddmm.mm` and degrees x 1e7 apart by their size. Refuse anything else."""
    # Without a fix, receivers repeat zeros or some other constant; only positions that change say anything.
    changes = (np.diff(positions, axis=0) != 0).any(axis=1)
    known = positions[1:][changes & np.isfinite(positions[1:]).all(axis=1) & positions[1:].any(axis=1)]
    sizes = np.abs(known)

    def most(fits: Array, share: float = 0.9) -> bool:
        return bool(fits.all(axis=1).sum() >= share * len(fits))

    if most(sizes <= _MAX_DEGREES, share=0.4):
        return 1.0
    if most((sizes <= 100 * _MAX_SIGNED_DEGREES) & (sizes % 100 < 60)):
        return PACKED
    fits_millionths = most(sizes <= 1e6 * _MAX_SIGNED_DEGREES)
    if most((sizes <= 1e7 * _MAX_SIGNED_DEGREES) & (sizes % 1 == 0)) and not fits_millionths:
        return 1e-7
    latitude, longitude = known[len(known) // 2]
    raise UserError(
        f"{sheet.path}: its positions, such as {latitude:.10g}, {longitude:.10g}, are not degrees; "
        f"state the unit in the headings ({ANGLE.examples}), as in '{sheet.heading('latitude')} (e7)'"
    )
