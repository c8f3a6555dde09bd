"""Finds the columns of a trial log, and parses each into an array with one value per row.

A column's "role" is what it means to ppgeo, such as `speed`, whatever its heading in the file is.
"""

import logging
import unicodedata
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.datasets.logs.drive import NotALog
from ppgeo.datasets.logs.sentinels import find_sentinels
from ppgeo.datasets.tables.columns import plain
from ppgeo.datasets.tables.header import Sheet, find_header
from ppgeo.datasets.tables.table import read_table
from ppgeo.datasets.tables.units import LENGTH
from ppgeo.imaging.arrays import Array
from ppgeo.trials.modes import BLANK, NO, YES, is_autonomous
from ppgeo.trials.units import to_degrees

log = logging.getLogger(__name__)
_HEADINGS = {
    "time": "time timestamp t seconds stamp datetime elapsed elapsedtime utc gpstime",
    "latitude": "latitude lat gpslatitude gpslat",
    "longitude": "longitude lon lng long gpslongitude gpslon gpslng gpslong",
    "north_south": "ns northsouth latdir latitudedirection lathemisphere",
    "east_west": "ew eastwest londir longdir longitudedirection lonhemisphere",
    "x": "x east easting",
    "y": "y north northing",
    "mode": "mode drivemode drivingmode controlmode autonomous auto autonomy isautonomous autonomousmode engaged",
    "speed": "speed velocity vehiclespeed gpsspeed vel",
    "intervention": "intervention interventions manualintervention manualinterventions takeover disengagement "
    "override manualoverride",
    "emergency_stop": "emergencystop emergencystops estop estops emergency",
    "slow_down": "slowdown slowdowns slow slownode",
    "collision": "collision collisions crash",
    "courtesy": "courtesy iscourtesy courtesytakeover",
    "reason": "reason takeoverreason interventionreason interventiontype note notes comment",
    "model": "model modelname policy",
    "lap": "lap lapnumber lapid run episode",
}
ALIASES = {role: tuple(headings.split()) for role, headings in _HEADINGS.items()}
"""The headings that each role is recognised by, in lower case and without spaces or punctuation."""


def open_trial_log(path: Path, named_columns: Mapping[str, str]) -> Sheet:
    """Read a table, and check that it has the columns that a trial report needs.

    Args:
        path: The table's file.
        named_columns: Headings by role, for the columns that the user has named.

    Raises:
        NotALog: If the file has no header like that of a trial log.
    """
    table = read_table(path)
    sheet = find_header(path, table, named_columns, ALIASES, lambda roles: "time" in roles and len(roles) > 2)
    if sheet is None:
        raise NotALog(f"{path}: has no header with a time and a mode; name them with --columns time=NAME mode=NAME")
    if sheet.length and not any(sheet.cells("mode")):
        sheet.roles.pop("mode", None)  # An empty column is as good as none.
    roles = sheet.roles.keys()
    require(roles & {"mode", "intervention"}, f"{path}: has no mode column; name it with --columns mode=NAME")
    require(
        "speed" in roles or is_geographic(sheet) or roles >= {"x", "y"},
        f"{path}: has no positions and no speed; name them with --columns latitude=NAME longitude=NAME",
    )
    require(sheet.length, f"{path}: has no rows under its header")
    return sheet


def is_geographic(sheet: Sheet) -> bool:
    """Return whether the log gives its positions as latitude and longitude."""
    return sheet.roles.keys() >= {"latitude", "longitude"}


def read_coordinates(sheet: Sheet) -> Array:
    """Return latitude and longitude in degrees, or else x and y in metres, with NaN where unknown, shape (N, 2)."""
    if not is_geographic(sheet):
        xy = np.column_stack([_without_sentinels(sheet, axis, _read_numbers(sheet, axis)) for axis in "xy"])
        units = [sheet.unit(axis, LENGTH) or 1 for axis in "xy"]
        return np.asarray(xy * units)
    coordinates = np.column_stack([_read_numbers(sheet, "latitude"), _read_numbers(sheet, "longitude")])
    degrees = to_degrees(sheet, coordinates)
    for axis, role in enumerate(("north_south", "east_west")):
        is_negative = _test_cells(sheet, role, lambda cell: plain(cell) in ("s", "south", "w", "west"))
        degrees[is_negative, axis] = -np.abs(degrees[is_negative, axis])
    return degrees


def read_speed(sheet: Sheet) -> Array | None:
    """Return the speed in the log's own unit, with NaN where unknown, shape (N,), or None if it has no such column."""
    if "speed" not in sheet.roles:
        return None
    return _without_sentinels(sheet, "speed", _read_numbers(sheet, "speed"))


def read_autonomous(sheet: Sheet) -> Array | None:
    """Return where the mode says that the model drives, shape (N,), or None if the log has no mode column."""
    if "mode" not in sheet.roles:
        return None
    modes, mode_indices = read_categories(sheet, "mode")
    meanings = [is_autonomous(mode, sheet.table.number(mode)) for mode in modes]
    if None in meanings:
        unknown_mode = modes[meanings.index(None)]
        raise UserError(f"{sheet.path}: cannot tell if the mode '{unknown_mode}' is autonomous; write auto or manual")
    return np.asarray(np.array(meanings)[mode_indices])


def read_courtesy(sheet: Sheet) -> Array:
    """Return which rows are marked as a courtesy takeover, by a flag or by that word in another column, shape (N,)."""
    courtesy = read_flags(sheet, "courtesy") > 0 if "courtesy" in sheet.roles else np.zeros(sheet.length, bool)
    for role in ("intervention", "mode", "reason"):
        courtesy |= _test_cells(sheet, role, lambda cell: "courtesy" in cell.casefold())
    return courtesy


def read_flags(sheet: Sheet, role: str) -> Array:
    """Return a column of flags or counts as numbers, shape (N,).

    Numbers stay as they are, since they may be a running count. Blanks become NaN, and words for "no" become 0. Any
    other text, such as the name of an event, becomes 1. A column with only such text is refused as unclear.
    """
    values = sheet.numbers(role)
    is_text = np.isnan(values)
    is_no = _test_cells(sheet, role, lambda cell: plain(cell) in NO)
    is_understood = not is_text.all() or is_no.any() or _test_cells(sheet, role, lambda cell: plain(cell) in YES).any()
    require(
        is_understood,
        f"{sheet.path}: cannot tell if '{next(sheet.cells(role))}' under {sheet.heading(role)} is a yes; write 0 or 1",
    )
    values[is_text] = ~is_no[is_text]
    is_blank = is_text & _test_cells(sheet, role, lambda cell: plain(cell) in BLANK)
    values[is_blank] = np.nan
    return _without_sentinels(sheet, role, values)


def read_categories(sheet: Sheet, role: str) -> tuple[list[str], Array]:
    """Return a column's distinct values, and each row's index among them, shape (N,).

    A blank cell repeats the one above it, because some loggers write a value only when it changes. Blanks at the top
    take the first value. Values that differ only in letter case or a final point are one, as it is first spelt.
    """
    index_by_value: dict[str, int] = {}
    value = next(filter(None, sheet.cells(role)), "")
    indices = []
    for cell in sheet.cells(role):
        value = cell or value
        indices.append(index_by_value.setdefault(value, len(index_by_value)))

    spellings: dict[str, str] = {}
    merged = [spellings.setdefault(_fold(value), value) for value in index_by_value]
    position = {value: index for index, value in enumerate(spellings.values())}
    return list(position), np.array([position[value] for value in merged], int)[np.array(indices, int)]


def _fold(value: str) -> str:
    return unicodedata.normalize("NFKC", value).casefold().rstrip(".\0")


def _test_cells(sheet: Sheet, role: str, test: Callable[[str], bool]) -> Array:
    """Return which of a column's cells pass `test`, shape (N,)."""
    return np.fromiter(map(lru_cache(test), sheet.cells(role)), bool)


def _read_numbers(sheet: Sheet, role: str) -> Array:
    """Return a column with NaN for cells that are not numbers. Refuse one that has text but no number at all."""
    values = sheet.numbers(role)
    if not np.isfinite(values).any():
        unreadable = next((cell for cell in sheet.cells(role) if cell and plain(cell) not in NO), None)
        require(not unreadable, f"{sheet.path}: its {role} is not a plain number: '{unreadable}'")
    return values


def _without_sentinels(sheet: Sheet, role: str, values: Array) -> Array:
    """Replace codes for a missing value, such as -9999, with NaN in place, and return `values`."""
    is_sentinel = find_sentinels(values)
    if is_sentinel.any():
        example = values[is_sentinel][0]
        log.warning("%s: ignored %d impossible %s values, such as %g", sheet.path, is_sentinel.sum(), role, example)
        values[is_sentinel] = np.nan
    return values
