"""A table under its header, with its columns known by their roles."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.datasets.tables.columns import Aliases, find_roles, plain
from ppgeo.datasets.tables.table import Table
from ppgeo.datasets.tables.units import UNITS_BY_ROLE, Units, stated_unit
from ppgeo.imaging.arrays import Array

TABLE_SUFFIXES = {".csv", ".tsv", ".txt"}
HEADER_ROWS = 100
_BLOCK_ROWS = 256


@dataclass(frozen=True)
class Sheet:
    path: Path
    table: Table
    header: list[str]
    length: int
    """The number of rows under the header."""
    blocks: dict[str, list[str]]
    """The cells of each role, joined by newlines into blocks: a string for each cell takes ten times the memory."""
    roles: dict[str, int]
    skipped: Counter[str]

    def cells(self, role: str) -> Iterator[str]:
        """All empty, if there is no such column."""
        if role not in self.roles:
            return repeat("", self.length)
        return chain.from_iterable(block.split("\n") for block in self.blocks[role])

    def numbers(self, role: str) -> Array:
        return self.table.numbers(self.cells(role))

    def heading(self, role: str) -> str:
        return self.header[self.roles[role]] if role in self.roles else ""

    def unit(self, role: str, units: Units) -> float | None:
        """Return the size of the unit in the column's heading, or None if it states none. Refuse an unknown one."""
        return stated_unit(self.heading(role), units, str(self.path))


def find_header(
    path: Path, table: Table, given: Mapping[str, str], aliases: Aliases, enough: Callable[[dict[str, int]], bool]
) -> Sheet | None:
    """Under the first row of words whose roles are `enough`. Titles above it, and repeats of it, are passed over."""
    rows = table.rows()
    for row in islice(rows, HEADER_ROWS):
        roles = find_roles(row, given, str(path), aliases)
        if enough(roles) and sum(map(bool, row)) > 1 and not np.isfinite(table.numbers(row)).any():
            below = list(islice(rows, 1))
            header = _with_units(row, below[0], roles) if below else None
            body = rows if header else chain(below, rows)
            return make_sheet(path, table, header or row, (other for other in body if other != row), roles, given)
    return None


def _with_units(header: list[str], row: list[str], roles: Mapping[str, int]) -> list[str] | None:
    """Return `header` with the units of `row` in brackets, if that is a row of units, as data loggers write."""
    stated = {
        role: row[column].strip("()[]") for role, column in roles.items() if role in UNITS_BY_ROLE and column < len(row)
    }
    if not any(plain(unit) in UNITS_BY_ROLE[role].sizes for role, unit in stated.items()):
        return None
    merged = list(header)
    for role, unit in stated.items():
        if plain(unit) and not header[roles[role]].endswith((")", "]")):
            merged[roles[role]] += f" ({unit})"
    return merged


def make_sheet(
    path: Path,
    table: Table,
    header: list[str],
    rows: Iterable[list[str]],
    roles: dict[str, int],
    given: Mapping[str, str],
) -> Sheet:
    for role in given.keys() - roles.keys():
        raise UserError(f"{path}: has no column '{given[role]}'; it has {', '.join(header)}")
    blocks: dict[str, list[str]] = {role: [] for role in roles}
    remaining = iter(rows)
    total = 0
    length = 0
    while block := list(islice(remaining, _BLOCK_ROWS)):
        # Cells beyond the header mean that the row was split in the wrong places.
        whole = [row for row in block if not any(row[len(header) :])]
        total += len(block)
        length += len(whole)
        if not whole:
            continue
        for role, column in roles.items():
            blocks[role].append("\n".join([row[column] if column < len(row) else "" for row in whole]))
    width = max(number for number, heading in enumerate(header) if heading) + 1
    require(
        length >= 0.8 * total,
        f"{path}: its rows have more cells than its {width} columns; "
        "if numbers have decimal commas, separate cells with semicolons",
    )
    return Sheet(path, table, header, length, blocks, roles, Counter({"too many cells": total - length}))
