"""Reads the tables that a vehicle, or `ppgeo drive`, writes during a trial, and splits them into laps."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath, as_paths, walk
from ppgeo.datasets.logs.drive import NotALog
from ppgeo.datasets.tables.clock import read_clock
from ppgeo.datasets.tables.columns import parse_columns
from ppgeo.datasets.tables.header import TABLE_SUFFIXES, Sheet
from ppgeo.datasets.tables.units import SPEED
from ppgeo.imaging.arrays import Array
from ppgeo.trials.columns import (
    ALIASES,
    is_geographic,
    open_trial_log,
    read_autonomous,
    read_categories,
    read_coordinates,
    read_courtesy,
    read_flags,
    read_speed,
)
from ppgeo.trials.events import count_events
from ppgeo.trials.lap import Lap, Origin, row_metres, row_seconds, to_metres
from ppgeo.trials.units import guess_time_unit

log = logging.getLogger(__name__)
_EVENT_NAMES = {
    "intervention": "interventions",
    "emergency_stop": "emergency_stops",
    "slow_down": "slow_downs",
    "collision": "collisions",
}
"""The key in `Lap.events` for each column of events."""
_MAX_BACKWARD_FRACTION = 0.2
"""If time runs backwards between more of the rows than this, they are taken to be sorted by something else."""
_LastCounts = dict[tuple[str, str], float]
"""The last value of each event column in the files read so far, by model and column."""


def read_laps(logs: StrPath | Sequence[StrPath], columns: Sequence[str] = ()) -> list[Lap]:
    """Return every lap in some trial logs.

    Args:
        logs: Tables, or folders to search for them. In a folder, other tables are skipped with a warning.
        columns: ROLE=NAME for each column that cannot be recognised by its heading.
    """
    named_columns = parse_columns(columns, ALIASES)
    laps_by_file: dict[Path, list[Lap]] = {}
    last_counts: _LastCounts = {}
    for path in as_paths(logs):
        files_before = len(laps_by_file)
        for file in _table_files(path):
            try:
                laps_by_file[file.resolve()] = _read_file_laps(open_trial_log(file, named_columns), last_counts)
            except NotALog as error:
                if file == path:
                    raise
                log.warning("skipped %s", error)
        require(len(laps_by_file) > files_before or path.is_file(), f"{path}: holds no trial log")
    return [lap for laps in laps_by_file.values() for lap in laps]


def _table_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for _, files in walk(path) for file in files if file.suffix.lower() in TABLE_SUFFIXES]


def _read_file_laps(sheet: Sheet, last_counts: _LastCounts) -> list[Lap]:
    """Return the laps of one log, and update `last_counts`, as a running count may carry on in the next file."""
    clock = read_clock(sheet)
    models, lap_rows = _split_into_laps(sheet, clock.ticks)
    coordinates = read_coordinates(sheet)
    speed = read_speed(sheet)
    speed_unit = sheet.unit("speed", SPEED)
    autonomous = read_autonomous(sheet)
    courtesy = read_courtesy(sheet)
    events, intervening = _read_events(sheet, models, lap_rows, last_counts)
    sheet.blocks.clear()  # Every column has been parsed, and the text of a long log takes most of the memory.

    routes = [_to_local_positions(sheet, coordinates[rows]) for rows in lap_rows]
    time_unit = clock.unit
    if not time_unit:
        longest = max(range(len(lap_rows)), key=lambda index: len(lap_rows[index]))
        positions, _ = routes[longest]
        time_unit = guess_time_unit(
            sheet, clock, lap_rows[longest], positions, None if speed is None else speed * (speed_unit or 1)
        )

    laps = []
    for model, rows, (positions, origin) in zip(models, lap_rows, routes, strict=True):
        times = (clock.ticks[rows] - clock.ticks[rows[0]]) * time_unit
        metres = row_metres(times, positions, None if speed is None else speed[rows], speed_unit, str(sheet.path))
        lap_autonomous, lap_intervening = _who_drives(autonomous, intervening, rows)
        lap_events = {name: counts[rows] for name, counts in events.items()}
        if intervening is None:
            lap_events["interventions"] = lap_intervening.astype(np.int32)
        lap = Lap(
            model=model,
            seconds=row_seconds(times),
            metres=metres,
            positions=positions,
            origin=origin,
            autonomous=lap_autonomous,
            intervening=lap_intervening,
            courtesy=courtesy[rows],
            events=lap_events,
        )
        laps.append(lap)
    return laps


def _read_events(
    sheet: Sheet, models: list[str], lap_rows: list[Array], last_counts: _LastCounts
) -> tuple[dict[str, Array], Array | None]:
    """Read the columns of events, and update `last_counts`.

    Returns:
        For each kind of event, how many begin at each row, shape (N,). Also which rows are marked as an intervention,
        shape (N,), or None if the log has no such column.
    """
    events = {}
    intervening = None
    for role, name in _EVENT_NAMES.items():
        if role not in sheet.roles:
            continue
        values = read_flags(sheet, role)
        new_events = count_events(values, lap_rows, last_counts.get((models[0], role), 0))
        events[name] = new_events
        last_counts[models[-1], role] = _last_known(values[lap_rows[-1]])
        if role == "intervention":
            # A flag shows how long an intervention lasts. A running count only shows where it begins.
            is_running_count = (values > 1).any() or not (new_events.any() or (values == 0).any())
            intervening = new_events > 0 if is_running_count else values > 0
    return events, intervening


def _last_known(values: Array) -> float:
    known = values[np.isfinite(values)]
    return float(known[-1]) if len(known) else 0


def _who_drives(autonomous: Array | None, intervening: Array | None, rows: Array) -> tuple[Array, Array]:
    """Return `Lap.autonomous` and `Lap.intervening` for `rows`. If the log lacks one, derive it from the other."""
    if intervening is None:
        assert autonomous is not None
        lap_autonomous = autonomous[rows]
        changes_to_manual = np.append(False, lap_autonomous[:-1] & ~lap_autonomous[1:])
        return lap_autonomous, changes_to_manual
    if autonomous is None:
        return ~intervening[rows], intervening[rows]
    return autonomous[rows], intervening[rows]


def _to_local_positions(sheet: Sheet, coordinates: Array) -> tuple[Array, Origin | None]:
    """Return `Lap.positions` and `Lap.origin` for one lap's coordinates, shape (M, 2)."""
    if is_geographic(sheet):
        return to_metres(coordinates[:, 0], coordinates[:, 1])
    coordinates[np.isnan(coordinates).any(axis=1)] = np.nan
    return coordinates, None


def _split_into_laps(sheet: Sheet, ticks: Array) -> tuple[list[str], list[Array]]:
    """Return each lap's model, and its row numbers in order of time.

    Rows belong to one lap if they have the same model and lap number, and the clock does not restart between them.
    """
    timed_rows = np.flatnonzero(np.isfinite(ticks))
    require(
        len(timed_rows) > max(1, len(ticks) / 2),
        f"{sheet.path}: its times cannot be read, such as '{next(sheet.cells('time'))}'",
    )
    skipped = len(ticks) - len(timed_rows) + sheet.skipped.total()
    if skipped:
        log.warning("%s: skipped %d rows with no time or too many cells", sheet.path, skipped)

    model_names, model_indices = read_categories(sheet, "model")
    lap_names, lap_indices = read_categories(sheet, "lap")
    group_ids = (model_indices * len(lap_names) + lap_indices)[timed_rows]
    order = np.argsort(group_ids, kind="stable")
    group_starts = np.flatnonzero(np.diff(group_ids[order])) + 1
    groups = np.split(timed_rows[order], group_starts)

    lap_rows = []
    for rows in sorted(groups, key=lambda rows: rows[0]):
        lap_rows += _split_at_clock_restarts(rows, ticks)
    default_model = _model_from_file_name(sheet.path)
    models = [model_names[model_indices[rows[0]]] or default_model for rows in lap_rows]
    return models, lap_rows


def _split_at_clock_restarts(rows: Array, ticks: Array) -> list[Array]:
    """Split `rows` where the clock falls by over half of the time that has passed, and sort each part by time."""
    if len(rows) > 5 and (np.diff(ticks[rows]) < 0).mean() > _MAX_BACKWARD_FRACTION:
        rows = _sort_by_time(rows, ticks)
    elapsed = np.maximum.accumulate(ticks[rows])[:-1] - ticks[rows].min()
    is_restart = np.diff(ticks[rows]) < -0.5 * elapsed
    parts = np.split(rows, np.flatnonzero(is_restart) + 1)
    return [_sort_by_time(part, ticks) for part in parts]


def _sort_by_time(rows: Array, ticks: Array) -> Array:
    return rows[np.argsort(ticks[rows], kind="stable")]


def _model_from_file_name(path: Path) -> str:
    """Return the file's name without a trailing lap number, or its folder's name if nothing else is left.

    Example:
        >>> _model_from_file_name(Path("logs/resnet_lap2.csv")), _model_from_file_name(Path("lstm/run 1.csv"))
        ('resnet', 'lstm')
    """
    name = re.sub(r"(^|[ ._-]+)(lap|run)[ ._-]*\d+$", "", path.stem, flags=re.IGNORECASE)
    return name or path.absolute().parent.name
