"""Reads tables that give the speeds of a left and a right wheel in place of the steering.

The steering is the right wheel's speed minus the left one's, so positive turns left. The speed is their mean.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError
from ppgeo.datasets.logs.drive import WHEEL_DIFFERENCE, NotALog
from ppgeo.datasets.logs.from_table.find import find_table_logs
from ppgeo.datasets.logs.from_table.images import SIDE_CAMERAS
from ppgeo.datasets.logs.from_table.labels import TableLabels, read_label_columns
from ppgeo.datasets.logs.search import Candidate, Search
from ppgeo.datasets.logs.sentinels import find_sentinels
from ppgeo.datasets.tables.columns import ALIASES, WHEEL_ALIASES, find_roles, plain
from ppgeo.datasets.tables.header import MAX_HEADER_SEARCH_ROWS, find_header
from ppgeo.datasets.tables.table import peek_rows, read_table

_ALIASES = {role: names for role, names in ALIASES.items() if role not in ("steering", *SIDE_CAMERAS)}
_ALIASES |= WHEEL_ALIASES
_HEADER_ALIASES = {"steering": ALIASES["steering"], **WHEEL_ALIASES}


def find(search: Search) -> Iterator[Candidate]:
    """Yield each table that has two wheel columns, unless it has a steering column and the user named no wheel."""
    return find_table_logs(search, read_wheel_labels, partial(_has_wheel_header, columns=search.columns))


def _has_wheel_header(path: Path, columns: Mapping[str, str]) -> bool:
    if "steering" in columns:
        return False
    if columns.keys() & WHEEL_ALIASES:
        return True
    for row in peek_rows(path)[:MAX_HEADER_SEARCH_ROWS]:
        try:
            roles = find_roles(row, {}, str(path), _HEADER_ALIASES)
        except UserError:  # Two columns fit one role. Reading the table says so.
            return False
        if "steering" in roles and len(row) > 1:
            return False
        if _has_both_wheels(roles):
            return True
    return False


def _has_both_wheels(roles: Mapping[str, int]) -> bool:
    return roles.keys() >= WHEEL_ALIASES.keys()


def read_wheel_labels(path: Path, columns: Mapping[str, str]) -> TableLabels:
    """Read a table of wheel speeds. If it has a speed column, that is the speed."""
    sheet = find_header(path, read_table(path), columns, _ALIASES, _has_both_wheels)
    if sheet is None:
        raise NotALog(f"{path}: has no two wheel columns; name them with --columns left_wheel=NAME right_wheel=NAME")
    left = sheet.numbers("left_wheel")
    right = sheet.numbers("right_wheel")
    if sheet.length and np.isnan(left + right).all():  # Such as the images of a left and a right camera.
        raise NotALog(f"{path}: has no steering column, and no wheel speeds; name it with --columns steering=NAME")
    is_named_as_keys = plain(sheet.heading("left_wheel")) == "left" and "left_wheel" not in columns
    if is_named_as_keys and sheet.length and np.isin(np.nan_to_num([left, right]), (0, 1)).all():
        raise NotALog(
            f"{path}: cannot tell if its left and right columns are keys or wheels; "
            "for wheels, name them with --columns left_wheel=left right_wheel=right"
        )
    # Two missing-value codes would cancel, and read as driving straight on.
    left[find_sentinels(left) | find_sentinels(right)] = np.nan
    values = {"steering": right - left, "speed": (left + right) / 2} | read_label_columns(sheet)
    return TableLabels(sheet, values, WHEEL_DIFFERENCE, positive_left=True)
