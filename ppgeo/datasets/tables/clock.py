"""Reads the time column of a driving log or a trial log.

Loggers write times in many ways, and often do not state the unit. This module works the unit out where the values
show it. Otherwise it leaves the choice to the caller, which may know the length of a video or the vehicle's speed.
"""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

import numpy as np
from dateutil import parser as date_parser

from ppgeo.datasets.tables.header import Sheet
from ppgeo.datasets.tables.units import PACKED, SECONDS_PER_DAY, SECONDS_PER_HOUR, TIME
from ppgeo.imaging.arrays import Array

UNSTATED_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
"""The units that loggers count in without saying so, in seconds."""
_DURATION = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")
"""Optional hours, then minutes and seconds."""
_FRACTION = re.compile(r"(?:(:\d\d?:\d\d?:)|\d[.,])(\d{1,9})$")
"""The digits after the whole seconds. The first group is set if they follow a colon, as in 17:09:45:62."""
_MAX_TIMECODE_FPS = 60
_UNIX_SECONDS = (9e8, 5e9)
"""The years 1998 to 2128, in seconds since 1970."""
_SERIAL_DAYS = (30_000, 75_000)
"""The years 1982 to 2105, in days as spreadsheets count them."""
_MAX_STEP_IN_DAYS = 9e-4
"""The longest step of a column that counts days: 78 s. Read as seconds, it would be over a thousand rows a second."""


@dataclass(frozen=True)
class Clock:
    """A time column as numbers, called ticks, whose unit may be unknown."""

    ticks: Array
    """The time of each row, NaN where it cannot be read, shape (N,)."""
    unit: float | None
    """Seconds in a tick. None if the column does not show it: then it is one of `UNSTATED_UNITS`."""
    step: float
    """The median number of ticks from one time to the next; NaN if all times are the same."""


def read_clock(sheet: Sheet) -> Clock:
    """Read the time column: numbers, clock times, dates, a spreadsheet's serial dates or a GPS receiver's `hhmmss`."""
    ticks = sheet.numbers("time")
    is_text = np.isfinite(ticks).sum() <= len(ticks) / 2
    if is_text:
        seconds = _correct_fractions(_parse_text_times(sheet), sheet)
        return _clock_from_seconds(_unwrap_short_clock(seconds))
    ticks = _correct_fractions(ticks, sheet)
    unit = sheet.unit("time", TIME)
    if unit == PACKED or (unit is None and _is_hhmmss(ticks)):
        return _clock_from_seconds(_hhmmss_to_seconds(ticks))
    step = _median_step(ticks)
    unit = unit or _unit_if_dates(ticks, step)
    if unit:
        _unwrap_midnight(ticks, unit)
    elif step < 2 and np.nanmax(ticks) < SECONDS_PER_DAY:  # With longer steps, these may be 86 s of milliseconds.
        _unwrap_midnight(ticks, unit=1.0)
    elif step < 2000 and ticks[0] > np.nanmax(ticks) / 2:
        _unwrap_midnight(ticks, unit=1e-3)
    return Clock(ticks, unit, step)


def to_seconds(clock: Clock, video_seconds: float | None = None) -> Array:
    """Return the times of a driving log in seconds, shape (N,).

    Args:
        clock: The time column. If its unit is unknown, the largest that puts the rows under 2 s apart is taken.
        video_seconds: The length of the video that the log belongs to, if there is one.
    """
    if clock.unit:
        return clock.ticks * clock.unit
    # Steps of one may be seconds or milliseconds; only then does the video's length decide.
    total_ticks = clock.step * np.isfinite(clock.ticks).sum()
    is_too_long_for_seconds = video_seconds and total_ticks > 30 * video_seconds
    max_step_seconds = 1 if is_too_long_for_seconds else 2
    plausible_units = (unit for unit in UNSTATED_UNITS if clock.step * unit < max_step_seconds)
    return clock.ticks * next(plausible_units, 1.0)


def parse_time(cell: str, day_first: bool = False) -> float:
    """Convert a duration, or a date with a time, to seconds. Return NaN if `cell` is neither.

    Args:
        cell: The text. A date gives seconds since 1970, and its time zone is ignored.
        day_first: Read 01/02/2024 as 1 February instead of 2 January.

    Example:
        >>> parse_time("01:02.5")
        62.5
        >>> parse_time("1970-01-02 00:00:10")
        86410.0
    """
    if match := _DURATION.fullmatch(cell):
        hours = float(match[1] or 0)
        minutes = float(match[2])
        seconds = float(match[3].replace(",", "."))
        return SECONDS_PER_HOUR * hours + 60 * minutes + seconds
    if ":" not in cell:
        return math.nan
    with suppress(ValueError):  # Tried first, because it is fifty times as fast as dateutil.
        return datetime.fromisoformat(cell).replace(tzinfo=UTC).timestamp()
    # Some loggers put a colon or a comma before the decimals of a second.
    text = re.sub(r"(:\d\d?:\d\d?)[:,](\d+)", r"\1.\2", cell)
    try:
        parsed = date_parser.parse(text, default=datetime(2000, 1, 1), ignoretz=True, dayfirst=day_first)
    except ValueError, OverflowError:
        return math.nan
    return parsed.replace(tzinfo=UTC).timestamp()


def _parse_text_times(sheet: Sheet) -> Array:
    """Read clock times and dates. Of the two meanings of 01/02/2024, take the one that keeps the rows closer."""
    month_first = np.fromiter(map(parse_time, sheet.cells("time")), float)
    jumps = np.abs(np.diff(month_first[np.isfinite(month_first)]))
    if jumps.max(initial=0) < SECONDS_PER_DAY:
        return month_first
    day_first = np.fromiter((parse_time(cell, day_first=True) for cell in sheet.cells("time")), float)
    return min(month_first, day_first, key=lambda seconds: float(np.ptp(seconds[np.isfinite(seconds)])))


def _correct_fractions(seconds: Array, sheet: Sheet) -> Array:
    """Correct the times in which the digits after the whole seconds are a count, and not decimals.

    Some loggers write milliseconds without leading zeros, so that 62 means 0.062. After a colon that is the usual
    meaning. After a point it is believed only if it puts the rows in order. A video's timecode counts frames there.

    Args:
        seconds: The time column, with those digits read as decimals, shape (N,).
        sheet: The table that it was read from.
    """
    follows_colon = any(match and match[1] for match in map(_FRACTION.search, islice(sheet.cells("time"), 10)))
    backward_steps = _count_backward_steps(seconds)
    if not (follows_colon or backward_steps):
        return seconds
    fractions = (match[2] if match else "" for match in map(_FRACTION.search, sheet.cells("time")))
    parts: Array = np.fromiter(((int(text or 0), len(text)) for text in fractions), np.dtype((np.int32, 2)))
    counts = parts[:, 0]
    widths = parts[:, 1]
    whole_seconds = seconds - counts / 10.0**widths
    if follows_colon and counts.max() < _MAX_TIMECODE_FPS and np.median(np.diff(counts)) == 1:
        passes_second = (np.diff(counts) < 0).any()
        return np.asarray(whole_seconds + counts / (counts.max() + 1)) if passes_second else seconds
    if widths.max() < 3:
        return seconds
    padded = np.asarray(whole_seconds + counts / 10.0 ** widths.max())
    puts_in_order = _count_backward_steps(padded) < backward_steps / 4
    return padded if follows_colon or puts_in_order else seconds


def _count_backward_steps(times: Array) -> int:
    return int((np.diff(times) < 0).sum())


def _clock_from_seconds(seconds: Array) -> Clock:
    """Make a clock that keeps counting where a time without a date passes midnight. Modifies `seconds`."""
    _unwrap_midnight(seconds, unit=1.0)
    return Clock(seconds, unit=1.0, step=_median_step(seconds))


def _unwrap_midnight(ticks: Array, unit: float) -> None:
    """Make times of day, in ticks of `unit` seconds, keep counting past midnight. Modifies `ticks`."""
    _unwrap(ticks, period=SECONDS_PER_DAY / unit, max_step=SECONDS_PER_HOUR / unit)


def _unwrap_short_clock(seconds: Array) -> Array:
    """Keep counting where 12:59:59 is followed by 01:00:00, or a spreadsheet's 59:59.9 by 00:00.0."""
    # A clock that starts near zero is a stopwatch, which is set back for a new lap.
    if len(seconds) and seconds[0] > 60:
        for period in (SECONDS_PER_DAY / 2, SECONDS_PER_HOUR):
            _unwrap(seconds, period, max_step=10)
    return seconds


def _unwrap(ticks: Array, period: float, max_step: float) -> None:
    """Undo, in place, each jump by a whole `period` between two rows that are under `max_step` apart without it."""
    known = np.isfinite(ticks)
    steps = np.diff(ticks[known])
    step_sizes = np.abs(steps)
    wraps = (step_sizes > period - max_step) & (step_sizes < period)
    if wraps.any() and np.ptp(ticks[known]) < period:
        ticks[known] -= period * np.append(0, np.cumsum(np.sign(steps) * wraps))


def is_out_of_order(times: Array) -> bool:
    """Return whether rows are sorted by something other than time. A clock that is set back now and then is not that.

    Example:
        >>> is_out_of_order(np.array([3, 1, 2, 0]))
        True
        >>> is_out_of_order(np.array([0, 1, 2, 3, 0, 1, 2, 3]))
        False
    """
    steps = np.diff(times)
    return bool((steps < 0).sum() > 0.2 * len(steps))


def _median_step(ticks: Array) -> float:
    """Return the median step between distinct times.

    Rows that are in order are compared with their neighbours: laps that each start at zero would interleave if sorted.
    """
    known = ticks[np.isfinite(ticks)]
    if is_out_of_order(known):
        known = np.sort(known)
    steps = np.diff(known)
    steps = steps[steps > 0]
    return float(np.median(steps)) if len(steps) else math.nan


def _hhmmss_to_seconds(ticks: Array) -> Array:
    hours = ticks // 10_000
    minutes = ticks // 100 % 100
    seconds = ticks % 100
    return np.asarray(SECONDS_PER_HOUR * hours + 60 * minutes + seconds)


def _is_hhmmss(ticks: Array) -> bool:
    """Return whether the times skip from 59 to 100 at each minute, and are otherwise evenly spaced."""
    known = np.unique(ticks[np.isfinite(ticks)])
    if known[0] < 0 or known[-1] >= 240_000:
        return False
    hours_and_minutes = known // 100
    seconds = known % 100
    if (seconds >= 60).any() or (hours_and_minutes % 100 >= 60).any():
        return False
    within_minute = np.diff(hours_and_minutes) == 0
    if within_minute.all() or within_minute.mean() < 0.8:
        return False
    step_within_minute = np.median(np.diff(known)[within_minute])
    step_across_minutes = np.median(np.diff(seconds)[~within_minute] % 60)
    return bool(step_across_minutes <= 2 * step_within_minute)


def _unit_if_dates(ticks: Array, step: float) -> float | None:
    """Return the unit in which `ticks` are Unix times, or a spreadsheet's dates or times of day, if there is one."""
    median = float(np.nanmedian(ticks))
    is_serial_date = _SERIAL_DAYS[0] < median < _SERIAL_DAYS[1]
    is_fraction_of_day = np.nanmin(ticks) >= 0 and np.nanmax(ticks) < 1
    if step < _MAX_STEP_IN_DAYS and (is_serial_date or is_fraction_of_day):
        return SECONDS_PER_DAY
    for unit in UNSTATED_UNITS:
        # An hour of microseconds since boot also resembles a date, but its steps do not fit.
        if _UNIX_SECONDS[0] < median * unit < _UNIX_SECONDS[1] and step * unit < SECONDS_PER_HOUR / 4:
            return unit
    return None
