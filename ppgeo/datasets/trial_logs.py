"""Reads the tables that a vehicle, or `ppgeo drive`, writes during a trial."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ppgeo.datasets.arrays import Array
from ppgeo.datasets.logs.columns import TIME_UNITS, parse_columns, plain, unit_of
from ppgeo.datasets.logs.drive import NotALog
from ppgeo.datasets.logs.sheet import TABLE_SUFFIXES, Sheet, find_header
from ppgeo.datasets.logs.table import clock_seconds, read_table
from ppgeo.datasets.trials import SPEED_UNITS, Lap, onsets, route_metres, row_metres, row_seconds, to_metres
from ppgeo.errors import UserError, require
from ppgeo.files import StrPath, as_paths, walk

log = logging.getLogger(__name__)
ALIASES = {
    role: tuple(names.split())
    for role, names in {
        "time": "time timestamp t seconds stamp datetime elapsed elapsedtime utc gpstime",
        "latitude": "latitude lat gpslatitude gpslat",
        "longitude": "longitude lon lng long gpslongitude gpslon gpslng gpslong",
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
    }.items()
}
_EVENTS = {"emergency_stop": "emergency_stops", "slow_down": "slow_downs", "collision": "collisions"}
_NO = {"", "false", "no", "n", "f", "off", "none", "nan", "na", "null", "inactive"}
_YES = {"true", "yes", "y", "t", "on", "x", "active"}
_SPEED_NAMES = {"ms": "m/s", "mps": "m/s", "kmh": "km/h", "kph": "km/h", "mph": "mph"}
_AUTONOMOUS = re.compile(r"auto.*|ai|a|self.*|model|policy|engaged|dnn|local.*")
_MANUAL = re.compile(r"man.*|m|human|driver|operator|user|disengaged|teleop.*|remote|takeover|courtesy|e?stop.*|idle")


def read_laps(logs: StrPath | Sequence[StrPath], columns: Sequence[str] = ()) -> list[Lap]:
    """Every lap in the tables at or under `logs`."""
    given, laps = parse_columns(columns, ALIASES), dict[Path, list[Lap]]()
    for path in as_paths(logs):
        inside = [file for _, files in walk(path) for file in files] if path.is_dir() else []
        before = len(laps)
        for file in [file for file in inside if file.suffix.lower() in TABLE_SUFFIXES] if path.is_dir() else [path]:
            try:
                laps[file.resolve()] = list(_Trial(file, given).laps())
            except NotALog as error:
                if file == path:
                    raise
                log.warning("skipped %s", error)
        require(len(laps) > before or path.is_file(), f"{path}: holds no trial log")
    return [lap for found in laps.values() for lap in found]


class _Trial:
    def __init__(self, path: Path, given: Mapping[str, str]) -> None:
        table = read_table(path)
        sheet = find_header(path, table, given, ALIASES, lambda roles: "time" in roles and len(roles) > 2)
        if sheet is None:
            raise NotALog(f"{path}: has no header with a time and a mode; name them with --columns time=NAME mode=NAME")
        if sheet.rows and not any(sheet.cells("mode")):
            sheet.roles.pop("mode", None)
        self.sheet: Sheet = sheet
        roles = sheet.roles.keys()
        require(roles & {"mode", "intervention"}, f"{path}: has no mode column; name it with --columns mode=NAME")
        require(
            "speed" in roles or roles >= {"latitude", "longitude"} or roles >= {"x", "y"},
            f"{path}: has no positions and no speed; name them with --columns latitude=NAME longitude=NAME",
        )
        require(sheet.rows, f"{path}: has no rows under its header")

    def laps(self) -> Iterator[Lap]:
        sheet = self.sheet
        clock, is_text = sheet.numbers("time"), False
        if np.isfinite(clock).sum() <= len(clock) / 2:
            clock, is_text = np.array([clock_seconds(cell) for cell in sheet.cells("time")]), True
        (timed,) = np.nonzero(np.isfinite(clock))
        require(
            len(timed) > max(1, len(clock) / 2),
            f"{sheet.path}: its times cannot be read, such as '{sheet.cells('time')[0]}'",
        )
        if skipped := len(clock) - len(timed) + sheet.skipped.total():
            log.warning("%s: skipped %d rows with no time or too many cells", sheet.path, skipped)
        stem = (
            re.sub(r"(^|[ ._-]+)(lap|run)[ ._-]*\d+$", "", sheet.path.stem, flags=re.IGNORECASE)
            or sheet.path.absolute().parent.name
        )
        names = {role: _carried(sheet.cells(role)) for role in ("model", "lap")}
        columns = self._columns()
        groups: dict[tuple[str, str], list[int]] = {}
        for row in timed.tolist():
            groups.setdefault((names["model"][row] or stem, names["lap"][row]), []).append(row)
        for (model, _), listed in groups.items():
            rows = np.array(listed)
            if (np.diff(clock[rows]) < 0).mean() > 0.2 if len(rows) > 5 else False:  # Sorted by something else.
                rows = rows[np.argsort(clock[rows], kind="stable")]
            restarts = np.diff(clock[rows]) < -0.5 * (np.maximum.accumulate(clock[rows])[:-1] - clock[rows].min())
            for part in np.split(rows, np.flatnonzero(restarts) + 1):
                part = part[np.argsort(clock[part], kind="stable")]
                yield self._lap(model, clock[part], is_text, {role: values[part] for role, values in columns.items()})

    def _columns(self) -> dict[str, Array]:
        sheet = self.sheet
        columns: dict[str, Array] = {
            role: sheet.numbers(role) for role in ("latitude", "longitude", "x", "y", "speed") if role in sheet.roles
        }
        for role, values in columns.items():
            unreadable = next((cell for cell in sheet.cells(role) if plain(cell) not in _NO), None)
            require(
                np.isfinite(values).any() or not unreadable,
                f"{sheet.path}: its {role} is not a plain number: '{unreadable}'",
            )
        columns |= {role: self._flags(role) for role in ("intervention", "courtesy", *_EVENTS) if role in sheet.roles}
        marked = [
            ["courtesy" in cell.casefold() for cell in sheet.cells(role)] for role in ("intervention", "mode", "reason")
        ]
        columns["courtesy"] = np.any(marked, axis=0) | (columns.get("courtesy", 0) > 0)
        return columns | ({"mode": self._modes()} if "mode" in sheet.roles else {})

    def _flags(self, role: str) -> Array:
        """Numbers stay, as they may be running counts. Among blanks or noes, any other text names an event."""
        numbers, words = self.sheet.numbers(role), [plain(cell) for cell in self.sheet.cells(role)]
        require(
            np.isfinite(numbers).any() or not (_NO | _YES).isdisjoint(words),
            f"{self.sheet.path}: cannot tell if '{words[0]}' under {self.sheet.heading(role)} is a yes; write 0 or 1",
        )
        return np.where(np.isfinite(numbers), numbers, [word not in _NO for word in words])

    def _modes(self) -> Array:
        cells, meanings = _carried(self.sheet.cells("mode")), {}
        for cell in set(cells):
            number, word = self.sheet.table.number(cell), plain(cell)
            meanings[cell] = number == 1 or word in _YES or bool(_AUTONOMOUS.fullmatch(word))
            if not (meanings[cell] or number == 0 or word in _NO or _MANUAL.fullmatch(word)):
                raise UserError(
                    f"{self.sheet.path}: cannot tell if the mode '{cell}' is autonomous; write auto or manual"
                )
        return np.array([meanings[cell] for cell in cells])

    def _lap(self, model: str, clock: Array, is_text: bool, columns: dict[str, Array]) -> Lap:
        sheet, nowhere = self.sheet, np.full(len(clock), np.nan)
        if "latitude" in columns and "longitude" in columns:
            places, origin = to_metres(columns["latitude"], columns["longitude"])
        else:
            places, origin = np.column_stack([columns.get("x", nowhere), columns.get("y", nowhere)]), None
            places[np.isnan(places).any(axis=1)] = np.nan
        times = (clock - clock[0]) * (1 if is_text else self._time_unit(clock, places))
        named = _SPEED_NAMES.get(plain(unit_of(sheet.heading("speed"))))
        metres = row_metres(times, places, columns.get("speed"), SPEED_UNITS.get(named or ""), str(sheet.path))
        events = {name: onsets(columns[role]) for role, name in _EVENTS.items() if role in columns}
        if "intervention" in columns:
            events["interventions"] = began = onsets(columns["intervention"])
            intervening = began > 0 if columns["intervention"].max() > 1 else columns["intervention"] > 0
            autonomous = columns.get("mode", ~intervening)
        else:
            autonomous = columns["mode"]
            intervening = np.append(False, autonomous[:-1] & ~autonomous[1:])
            events["interventions"] = intervening.astype(int)
        return Lap(
            model, row_seconds(times), metres, places, origin, autonomous, intervening, columns["courtesy"], events
        )

    def _time_unit(self, clock: Array, places: Array) -> float:
        """That of the heading; or the one that makes a date of the times; or the largest in which the vehicle moves."""
        if named := TIME_UNITS.get(unit_of(self.sheet.heading("time"))):
            return named
        pace = route_metres(clock, places).sum() / max(np.ptp(clock), 1e-9)
        dated = (unit for unit in TIME_UNITS.values() if 9e8 < clock[0] * unit < 5e9)
        moving = (unit for unit in TIME_UNITS.values() if pace / unit > 0.05 and np.ptp(clock) * unit > 1)
        return next(dated, None) or next(moving, 1.0)


def _carried(cells: list[str]) -> list[str]:
    """Some loggers write a value only when it changes."""
    latest = next(filter(None, cells), "")
    return [latest := cell or latest for cell in cells]
