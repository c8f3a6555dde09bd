"""Reads logs that are kept in a table, such as a CSV file.

The table either lies beside a video, or names an image in each row. Three layouts need no header:

- The Udacity simulator's `driving_log.csv`: three images, then steering, throttle, brake and speed.
- Sully Chen's `data.txt`: an image and the steering, and perhaps a date.
- Two columns: an image or its number, and the steering.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path, PureWindowsPath

import numpy as np

from ppgeo.datasets.footage.sequence import IMAGE_SUFFIXES
from ppgeo.datasets.logs.drive import FULL_LOCK, NotALog
from ppgeo.datasets.logs.from_table.find import find_table_logs
from ppgeo.datasets.logs.from_table.images import SIDE_CAMERAS
from ppgeo.datasets.logs.from_table.labels import TableLabels, read_label_columns
from ppgeo.datasets.logs.search import Candidate, Search
from ppgeo.datasets.tables.columns import ALIASES, find_roles, plain
from ppgeo.datasets.tables.header import MAX_HEADER_SEARCH_ROWS, Sheet, count_filled, find_header, make_sheet
from ppgeo.datasets.tables.table import Table, read_table
from ppgeo.datasets.tables.units import stated_steering_unit

_UDACITY_HEADER = ("center", "left", "right", "steering", "throttle", "brake", "speed")
_SULLY_CHEN_LINE = re.compile(r"(\S+\.(?:jpg|png))\s+(\S+?)(?:,([^,:]*\d:\d[^,]*(?:,\d+)?)(?:,.*)?)?", re.IGNORECASE)
"""A line such as `12.jpg -3.5,2018-07-01 17:09:44:912`. The date is optional."""
_SULLY_CHEN_FPS = 20.0


def find(search: Search) -> Iterator[Candidate]:
    """Yield each table that no other format has claimed."""
    return find_table_logs(search, read_labels)


def read_labels(path: Path, columns: Mapping[str, str]) -> TableLabels:
    """Read a table that has a steering column.

    Args:
        path: The table.
        columns: The user's heading for some roles.
    """
    sheet = _read_sheet(path, columns)
    values = read_label_columns(sheet)
    unit = stated_steering_unit(sheet.heading("steering"))
    is_udacity = sheet.roles.keys() >= set(SIDE_CAMERAS) and path.stem.lower() == "driving_log"
    is_sully_chen = "image" in sheet.roles and _has_sully_chen_name(path)
    if is_udacity:
        return TableLabels(sheet, values, unit or FULL_LOCK, positive_left=False)
    if is_sully_chen:
        return TableLabels(sheet, values, unit, positive_left=False, fps=_SULLY_CHEN_FPS)
    return TableLabels(sheet, values, unit, _stated_positive_left(sheet))


def _stated_positive_left(sheet: Sheet) -> bool | None:
    """Return whether a `positive` column says that positive steering turns left, or None if it does not say."""
    directions = set(map(plain, set(sheet.cells("positive")))) - {""}
    if directions == {"left"}:
        return True
    if directions == {"right"}:
        return False
    return None


def _read_sheet(path: Path, columns: Mapping[str, str]) -> Sheet:
    """Load a table that has a steering column, with or without a header."""
    table = read_table(path)
    if not table.length:
        raise NotALog(f"{path}: is empty")
    sheet = find_header(path, table, columns, ALIASES, lambda roles: "steering" in roles)
    if sheet is not None:
        return sheet
    header, rows = _guess_missing_header(table)
    roles = find_roles(header, {}, str(path))
    return make_sheet(path, table, header, rows, roles, columns)


def _guess_missing_header(table: Table) -> tuple[list[str], Iterator[list[str]]]:
    """Recognise one of the layouts that have no header, and return a header for it and the rows of data."""
    top_rows = list(islice(table.rows(), MAX_HEADER_SEARCH_ROWS))
    # Other logs copy Sully Chen's layout, but not always the unit.
    steering = "steering (deg)" if _has_sully_chen_name(table.path) else "steering"
    for index, row in enumerate(top_rows):
        rows_from_here = islice(table.rows(), index, None)
        if _is_udacity_row(row):
            return list(_UDACITY_HEADER), rows_from_here
        if _SULLY_CHEN_LINE.fullmatch(",".join(row)):
            return ["image", steering, "time"], _split_sully_chen_rows(rows_from_here)
        if _is_image_and_steering_row(row, table):
            has_unknown_header = index > 0 and count_filled(top_rows[index - 1]) == 2
            if has_unknown_header:
                break
            return ["image", steering], rows_from_here
    likely_header = max(top_rows[:10], key=count_filled)
    headings = ", ".join(likely_header)[:200]
    raise NotALog(f"{table.path}: has no steering column among {headings}; name it with --columns steering=NAME")


def _has_sully_chen_name(path: Path) -> bool:
    return path.name.lower() == "data.txt"


def _is_udacity_row(row: list[str]) -> bool:
    """Return whether `row` is wide enough and starts with a centre image, and a left image or an empty cell."""
    return len(row) >= len(_UDACITY_HEADER) and _names_image(row[0]) and (_names_image(row[1]) or not row[1])


def _is_image_and_steering_row(row: list[str], table: Table) -> bool:
    if count_filled(row) != 2:
        return False
    is_image_or_number = _names_image(row[0]) or row[0].isdecimal()
    return is_image_or_number and bool(np.isfinite(table.number(row[1])))


def _split_sully_chen_rows(rows: Iterable[list[str]]) -> Iterator[list[str]]:
    """Split each row again, into image, steering and time, as the format separates by both a space and a comma."""
    for row in rows:
        match = _SULLY_CHEN_LINE.fullmatch(",".join(row))
        yield list(match.groups("")) if match else [""]


def _names_image(cell: str) -> bool:
    return PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES
