"""The time column of a driving log or a trial log."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from dateutil import parser as dates

from ppgeo.datasets.tables.header import Sheet
from ppgeo.datasets.tables.units import PACKED, SECONDS_PER_DAY, TIME
from ppgeo.imaging.arrays import Array

UNSTATED_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
"""In seconds: what loggers count in without saying so."""
_DURATION = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")
_UNIX_SECONDS = (9e8, 5e9)
_SERIAL_DAYS = (30_000, 75_000)
"""The years 1982 to 2105, as spreadsheets count them."""
_MAX_STEP_IN_DAYS = 9e-4
"""78 s as a share of a day. As seconds, it would be over a thousand rows a second."""
_HOUR = 3600.0


@dataclass(frozen=True)
class Clock:
    ticks: Array
    """One for each row, NaN where the time cannot be read, shape (N,)."""
    unit: float | None
    """Seconds in a tick. None if the column does not show it: then it is one of `UNSTATED_UNITS`."""
    step: float
    """The usual number of ticks from one time to the next; NaN if all are the same."""


def read_clock(sheet: Sheet) -> Clock:
    """Read the time column: numbers, clock times, dates, a spreadsheet's serial dates or NMEA's `hhmmss`."""
    ticks = sheet.numbers("time")
    if np.isfinite(ticks).sum() <= len(ticks) / 2:
        return _time_of_day(_text_seconds(sheet))
    unit = sheet.unit("time", TIME)
    if unit == PACKED or (unit is None and _is_hhmmss(ticks)):
        return _time_of_day(_HOUR * (ticks // 10_000) + 60 * (ticks // 100 % 100) + ticks % 100)
    step = _usual_step(ticks)
    return Clock(ticks, unit or _unit_of_dates(ticks, step), step)


def clock_seconds(cell: str, day_first: bool = False) -> float:
    """Seconds from a duration such as `01:02.5`, or from a date and time; NaN if it is neither."""
    if match := _DURATION.fullmatch(cell):
        return _HOUR * float(match[1] or 0) + 60 * float(match[2]) + float(match[3].replace(",", "."))
    if ":" not in cell:
        return math.nan
    with suppress(ValueError):  # Fifty times as fast as dateutil.
        return datetime.fromisoformat(cell).replace(tzinfo=UTC).timestamp()
    try:
        text = re.sub(r"(:\d\d:\d\d)[:,](\d+)", r"\1.\2", cell)
        moment = dates.parse(text, default=datetime(2000, 1, 1), ignoretz=True, dayfirst=day_first)
    except (ValueError, OverflowError):
        return math.nan
    return moment.replace(tzinfo=UTC).timestamp()


def _text_seconds(sheet: Sheet) -> Array:
    """Read clock times and dates. Of the two meanings of 01/02/2024, take the one that keeps the rows closer."""
    month_first = np.fromiter(map(clock_seconds, sheet.cells("time")), float)
    jumps = np.abs(np.diff(month_first[np.isfinite(month_first)]))
    if jumps.max(initial=0) < SECONDS_PER_DAY:
        return month_first
    day_first = np.fromiter((clock_seconds(cell, day_first=True) for cell in sheet.cells("time")), float)
    return min(month_first, day_first, key=lambda seconds: np.nanmax(seconds) - np.nanmin(seconds))


def _time_of_day(seconds: Array) -> Clock:
    """Make a clock of `seconds`, which runs on where a time without a date passes midnight."""
    known = np.isfinite(seconds)
    steps = np.diff(seconds[known])
    wraps = (np.abs(steps) > SECONDS_PER_DAY - _HOUR) & (np.abs(steps) < SECONDS_PER_DAY)
    if wraps.any() and np.ptp(seconds[known]) < SECONDS_PER_DAY:
        seconds[known] -= SECONDS_PER_DAY * np.append(0, np.cumsum(np.sign(steps) * wraps))
    return Clock(seconds, 1.0, _usual_step(seconds))


def _usual_step(ticks: Array) -> float:
    """Return the median step between distinct times.

    Rows that are in order are compared with their neighbours: laps that each start at zero would interleave if sorted.
    """
    known = ticks[np.isfinite(ticks)]
    steps = np.diff(known)
    if (steps < 0).sum() > 0.2 * len(steps):
        steps = np.diff(np.sort(known))
    steps = steps[steps > 0]
    return float(np.median(steps)) if len(steps) else math.nan


def _is_hhmmss(ticks: Array) -> bool:
    """Whether the times skip from 59 to 100 at each minute, and are otherwise evenly spaced."""
    known = np.unique(ticks[np.isfinite(ticks)])
    if known[0] < 0 or known[-1] >= 240_000 or (known % 100 >= 60).any() or (known // 100 % 100 >= 60).any():
        return False
    within_minute = np.diff(known // 100) == 0
    if within_minute.all() or within_minute.mean() < 0.8:
        return False
    step = np.median(np.diff(known)[within_minute])
    return bool(np.median(np.diff(known % 100)[~within_minute] % 60) <= 2 * step)


def _unit_of_dates(ticks: Array, step: float) -> float | None:
    """Return the unit in which `ticks` are Unix times, or a spreadsheet's dates or times of day, if there is one."""
    middle = float(np.nanmedian(ticks))
    is_serial_date = _SERIAL_DAYS[0] < middle < _SERIAL_DAYS[1]
    is_share_of_day = np.nanmin(ticks) >= 0 and np.nanmax(ticks) < 1
    if step < _MAX_STEP_IN_DAYS and (is_serial_date or is_share_of_day):
        return SECONDS_PER_DAY
    for unit in UNSTATED_UNITS:
        # An hour of microseconds since boot also looks like a date, but its steps do not fit.
        if _UNIX_SECONDS[0] < middle * unit < _UNIX_SECONDS[1] and step * unit < _HOUR / 4:
            return unit
    return None
