"""Reads the tables that a vehicle, or `ppgeo drive`, writes during a trial."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, as_paths, walk
from ppgeo.datasets.logs.drive import NotALog
from ppgeo.datasets.logs.sentinels import find_sentinels
from ppgeo.datasets.tables.clock import read_clock
from ppgeo.datasets.tables.columns import parse_columns, plain
from ppgeo.datasets.tables.header import TABLE_SUFFIXES, Sheet, find_header
from ppgeo.datasets.tables.table import read_table
from ppgeo.datasets.tables.units import LENGTH, SPEED
from ppgeo.imaging.arrays import Array
from ppgeo.trials.events import count_events
from ppgeo.trials.lap import Lap, row_metres, row_seconds, to_metres
from ppgeo.trials.modes import BLANK, NO, YES, is_autonomous
from ppgeo.trials.units import guess_time_unit, to_degrees

log = logging.getLogger(__name__)
ALIASES = {
    role: tuple(names.split())
    for role, names in {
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
    }.items()
}
_EVENTS = {
    "intervention": "interventions",
    "emergency_stop": "emergency_stops",
    "slow_down": "slow_downs",
    "collision": "collisions",
}
_LastCounts = dict[tuple[str, str], float]
"""By model and role, the value with which the latest file ended an event's column."""


def read_laps(logs: StrPath | Sequence[StrPath], columns: Sequence[str] = ()) -> list[Lap]:
    """Every lap in the tables at or under `logs`."""
    given, laps = parse_columns(columns, ALIASES), dict[Path, list[Lap]]()
    last_counts: _LastCounts = {}
    for path in as_paths(logs):
        inside = [file for _, files in walk(path) for file in files] if path.is_dir() else []
        before = len(laps)
        for file in [file for file in inside if file.suffix.lower() in TABLE_SUFFIXES] if path.is_dir() else [path]:
            try:
                laps[file.resolve()] = _Trial(file, given).laps(last_counts)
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
        if sheet.length and not any(sheet.cells("mode")):
            sheet.roles.pop("mode", None)
        self.sheet: Sheet = sheet
        roles = sheet.roles.keys()
        require(roles & {"mode", "intervention"}, f"{path}: has no mode column; name it with --columns mode=NAME")
        require(
            "speed" in roles or roles >= {"latitude", "longitude"} or roles >= {"x", "y"},
            f"{path}: has no positions and no speed; name them with --columns latitude=NAME longitude=NAME",
        )
        require(sheet.length, f"{path}: has no rows under its header")

    def laps(self, last_counts: _LastCounts) -> list[Lap]:
        """Read the laps, and update `last_counts`, as a running count may carry on in the next file."""
        sheet = self.sheet
        clock = read_clock(sheet)
        models, laps = self._split_into_laps(clock.ticks)
        positions = self._positions()
        speed = self._speed()
        speed_unit = sheet.unit("speed", SPEED)
        mode = self._modes() if "mode" in sheet.roles else None
        courtesy = self._courtesy()
        events = {}
        intervening = None
        for role in (role for role in _EVENTS if role in sheet.roles):
            values = self._flags(role)
            events[_EVENTS[role]] = began = count_events(values, laps, last_counts.get((models[0], role), 0))
            written = laps[-1][np.isfinite(values[laps[-1]])]
            last_counts[models[-1], role] = values[written[-1]] if len(written) else 0
            if role == "intervention":
                is_count = (values > 1).any() or not (began.any() or (values == 0).any())
                intervening = began > 0 if is_count else values > 0
        sheet.blocks.clear()  # All is read, and the text of a long log is the larger part of the memory.
        routes = [self._route(positions[rows]) for rows in laps]
        longest = max(range(len(laps)), key=lambda number: len(laps[number]))
        time_unit = clock.unit or guess_time_unit(
            sheet, clock, laps[longest], routes[longest][0], None if speed is None else speed * (speed_unit or 1)
        )
        found = []
        for model, rows, (places, origin) in zip(models, laps, routes, strict=True):
            times = (clock.ticks[rows] - clock.ticks[rows[0]]) * time_unit
            metres = row_metres(times, places, None if speed is None else speed[rows], speed_unit, str(sheet.path))
            lap_events = {name: began[rows] for name, began in events.items()}
            if intervening is None:
                assert mode is not None
                autonomous = mode[rows]
                taken = np.append(False, autonomous[:-1] & ~autonomous[1:])
                lap_events["interventions"] = taken.astype(np.int32)
            else:
                taken = intervening[rows]
                autonomous = ~taken if mode is None else mode[rows]
            seconds = row_seconds(times)
            found.append(Lap(model, seconds, metres, places, origin, autonomous, taken, courtesy[rows], lap_events))
        return found

    def _split_into_laps(self, ticks: Array) -> tuple[list[str], list[Array]]:
        """Return each lap's model, and its row numbers in order of time."""
        sheet = self.sheet
        (timed,) = np.nonzero(np.isfinite(ticks))
        require(
            len(timed) > max(1, len(ticks) / 2),
            f"{sheet.path}: its times cannot be read, such as '{next(sheet.cells('time'))}'",
        )
        if skipped := len(ticks) - len(timed) + sheet.skipped.total():
            log.warning("%s: skipped %d rows with no time or too many cells", sheet.path, skipped)
        stem = (
            re.sub(r"(^|[ ._-]+)(lap|run)[ ._-]*\d+$", "", sheet.path.stem, flags=re.IGNORECASE)
            or sheet.path.absolute().parent.name
        )
        model_names, model_numbers = self._carried("model")
        lap_names, lap_numbers = self._carried("lap")
        groups = (model_numbers * len(lap_names) + lap_numbers)[timed]
        order = np.argsort(groups, kind="stable")
        grouped = np.split(timed[order], np.flatnonzero(np.diff(groups[order])) + 1)
        laps = []
        for rows in sorted(grouped, key=lambda rows: rows[0]):
            if len(rows) > 5 and (np.diff(ticks[rows]) < 0).mean() > 0.2:  # Sorted by something else.
                rows = rows[np.argsort(ticks[rows], kind="stable")]
            restarts = np.diff(ticks[rows]) < -0.5 * (np.maximum.accumulate(ticks[rows])[:-1] - ticks[rows].min())
            for part in np.split(rows, np.flatnonzero(restarts) + 1):
                laps.append(part[np.argsort(ticks[part], kind="stable")])
        return [model_names[model_numbers[rows[0]]] or stem for rows in laps], laps

    def _carried(self, role: str) -> tuple[list[str], Array]:
        """Return a column's distinct values, and each row's index among them, shape (N,).

        A blank cell repeats the one above it: some loggers write a value only when it changes.
        """
        latest = next(filter(None, self.sheet.cells(role)), "")
        indices: dict[str, int] = {}
        cells = (latest := cell or latest for cell in self.sheet.cells(role))
        numbers = np.fromiter((indices.setdefault(cell, len(indices)) for cell in cells), int)
        return list(indices), numbers

    def _where(self, role: str, test: Callable[[str], bool]) -> Array:
        """Return which of a column's cells pass `test`, shape (N,)."""
        return np.fromiter(map(lru_cache(test), self.sheet.cells(role)), bool)

    def parse_numbers(self, role: str) -> Array:
        values = self.sheet.numbers(role)
        if not np.isfinite(values).any():
            unreadable = next((cell for cell in self.sheet.cells(role) if cell and plain(cell) not in NO), None)
            require(not unreadable, f"{self.sheet.path}: its {role} is not a plain number: '{unreadable}'")
        return values

    def _without_sentinels(self, role: str, values: Array) -> Array:
        sentinels = find_sentinels(values)
        if sentinels.any():
            count = sentinels.sum()
            log.warning(
                "%s: ignored %d impossible %s values, such as %g", self.sheet.path, count, role, values[sentinels][0]
            )
            values[sentinels] = np.nan
        return values

    def _speed(self) -> Array | None:
        return self._without_sentinels("speed", self.parse_numbers("speed")) if "speed" in self.sheet.roles else None

    def _is_on_the_globe(self) -> bool:
        return self.sheet.roles.keys() >= {"latitude", "longitude"}

    def _positions(self) -> Array:
        """Return latitude and longitude in degrees, or else x and y in metres, shape (N, 2). NaN where unknown."""
        sheet = self.sheet
        if not self._is_on_the_globe():
            written = np.column_stack([self._without_sentinels(axis, self.parse_numbers(axis)) for axis in "xy"])
            return np.asarray(written * [sheet.unit(axis, LENGTH) or 1 for axis in "xy"])
        positions = to_degrees(
            sheet, np.column_stack([self.parse_numbers("latitude"), self.parse_numbers("longitude")])
        )
        for axis, role in enumerate(("north_south", "east_west")):
            negative = self._where(role, lambda cell: plain(cell) in ("s", "south", "w", "west"))
            positions[negative, axis] = -np.abs(positions[negative, axis])
        return positions

    def _route(self, positions: Array) -> tuple[Array, tuple[float, float] | None]:
        """Return `Lap.places` and `Lap.origin`."""
        if self._is_on_the_globe():
            return to_metres(positions[:, 0], positions[:, 1])
        positions[np.isnan(positions).any(axis=1)] = np.nan
        return positions, None

    def _flags(self, role: str) -> Array:
        """Numbers stay, as they may be running counts, and blanks are NaN. Among noes, other text names an event."""
        sheet = self.sheet
        numbers = sheet.numbers(role)
        is_text = np.isnan(numbers)
        is_no = self._where(role, lambda cell: plain(cell) in NO)
        require(
            not is_text.all() or is_no.any() or self._where(role, lambda cell: plain(cell) in YES).any(),
            f"{sheet.path}: cannot tell if '{next(sheet.cells(role))}' under {sheet.heading(role)} is a yes; "
            "write 0 or 1",
        )
        numbers[is_text] = ~is_no[is_text]
        numbers[is_text & self._where(role, lambda cell: plain(cell) in BLANK)] = np.nan
        return self._without_sentinels(role, numbers)

    def _courtesy(self) -> Array:
        courtesy = self._flags("courtesy") > 0 if "courtesy" in self.sheet.roles else np.zeros(self.sheet.length, bool)
        for role in ("intervention", "mode", "reason"):
            courtesy |= self._where(role, lambda cell: "courtesy" in cell.casefold())
        return courtesy

    def _modes(self) -> Array:
        modes, numbers = self._carried("mode")
        meanings = [is_autonomous(mode, self.sheet.table.number(mode)) for mode in modes]
        if None in meanings:
            mode = modes[meanings.index(None)]
            raise UserError(f"{self.sheet.path}: cannot tell if the mode '{mode}' is autonomous; write auto or manual")
        return np.asarray(np.array(meanings)[numbers])
