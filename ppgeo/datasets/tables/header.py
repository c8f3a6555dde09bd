"""Finds a table's header, and loads the columns that have a role, such as "steering" or "time"."""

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
MAX_HEADER_SEARCH_ROWS = 100
"""How many rows at the top of a table are searched for its header."""
_ROWS_PER_BLOCK = 256
_MIN_WELL_FORMED_FRACTION = 0.8
"""A table is refused unless this fraction of its rows fit under the header."""


@dataclass(frozen=True)
class Sheet:
    """The columns of a table that have a role, held in memory as text and accessed by that role."""

    path: Path
    table: Table
    header: list[str]
    length: int
    """The number of rows under the header, without the skipped ones."""
    blocks: dict[str, list[str]]
    """The cells of each role, joined by newlines into blocks: a string for each cell takes ten times the memory."""
    roles: dict[str, int]
    """The column number of each role that the table has."""
    skipped: Counter[str]
    """The number of rows left out, by cause."""
    skipped_rows: list[int]
    """The position of each of those rows under the header, from 0."""

    def row_numbers(self) -> Array:
        """Return the position of each row under the header, from 0 and counting the skipped rows, shape (length,)."""
        return np.delete(np.arange(self.length + len(self.skipped_rows)), self.skipped_rows)

    def cells(self, role: str) -> Iterator[str]:
        """Iterate over the text of a column. If no column has this role, every cell is empty."""
        if role not in self.roles:
            return repeat("", self.length)
        return chain.from_iterable(block.split("\n") for block in self.blocks[role])

    def numbers(self, role: str) -> Array:
        """Return a column as floats, NaN where a cell is not a number, shape (length,)."""
        return self.table.numbers(self.cells(role))

    def heading(self, role: str) -> str:
        """Return a column's heading as the file spells it, or "" if no column has this role."""
        return self.header[self.roles[role]] if role in self.roles else ""

    def unit(self, role: str, units: Units) -> float | None:
        """Return the size of the unit in a column's heading, or None if it states none. Refuse one not in `units`."""
        return stated_unit(self.heading(role), units, str(self.path))


def has_table_suffix(path: Path) -> bool:
    """Return whether `path` is named like a table."""
    return path.suffix.lower() in TABLE_SUFFIXES


def count_filled(row: list[str]) -> int:
    """Return the number of cells in `row` that are not empty."""
    return sum(map(bool, row))


def find_header(
    path: Path, table: Table, given: Mapping[str, str], aliases: Aliases, enough: Callable[[dict[str, int]], bool]
) -> Sheet | None:
    """Find the header of `table` and load the rows under it, or return None if it has no header.

    The header is the first row that has several headings, no numbers and enough roles. Titles above it and repeats
    of it are skipped. A row of units right under it, as data loggers write, is merged into it.

    Args:
        path: The table's file.
        table: The table, from `read_table`.
        given: The user's heading for some roles, from `parse_columns`.
        aliases: The roles to search for, with their usual headings.
        enough: Tells whether a row with these roles, each with its column number, can be the header.
    """
    rows = table.rows()
    for row in islice(rows, MAX_HEADER_SEARCH_ROWS):
        roles = find_roles(row, given, str(path), aliases)
        is_header = enough(roles) and count_filled(row) > 1 and not np.isfinite(table.numbers(row)).any()
        if is_header:
            break
    else:
        return None
    header = row
    next_row = next(rows, None)
    if next_row is not None:
        units = _parse_units_row(next_row, roles)
        if units:
            header = _add_units(header, units)
        elif any(map(plain, next_row)):  # A row of dashes underlines the header, or says that there are no units.
            rows = chain([next_row], rows)
    data_rows = (other for other in rows if other != row)
    return make_sheet(path, table, header, data_rows, roles, given)


def _parse_units_row(row: list[str], roles: Mapping[str, int]) -> list[tuple[int, str]]:
    """Return the column numbers and units that `row` states. Return none, unless at least one is a known unit."""
    units = {
        role: row[column].strip("()[]") for role, column in roles.items() if role in UNITS_BY_ROLE and column < len(row)
    }
    units = {role: unit.replace("\N{DEGREE SIGN}", "deg") for role, unit in units.items()}
    if not any(plain(unit) in UNITS_BY_ROLE[role].sizes for role, unit in units.items()):
        return []
    return [(roles[role], unit) for role, unit in units.items() if plain(unit)]


def _add_units(header: list[str], units: list[tuple[int, str]]) -> list[str]:
    """Return `header` with each unit in brackets after its heading, unless the heading ends in brackets already."""
    merged = list(header)
    for column, unit in units:
        if not header[column].endswith((")", "]")):
            merged[column] += f" ({unit})"
    return merged


def make_sheet(
    path: Path,
    table: Table,
    header: list[str],
    rows: Iterable[list[str]],
    roles: dict[str, int],
    given: Mapping[str, str],
) -> Sheet:
    """Load the columns that have a role. Rows with more cells than the header are skipped and counted.

    Args:
        path: The table's file.
        table: The table that `rows` come from.
        header: The headings of all columns.
        rows: The rows of data.
        roles: The column number of each role.
        given: The user's heading for some roles. Each of them must have been found.
    """
    missing = [heading for role, heading in given.items() if role not in roles]
    if missing:
        raise UserError(f"{path}: has no column '{missing[0]}'; it has {', '.join(header)}")
    blocks: dict[str, list[str]] = {role: [] for role in roles}
    remaining = iter(rows)
    total_rows = 0
    skipped_rows: list[int] = []
    widest_row = 0
    while block := list(islice(remaining, _ROWS_PER_BLOCK)):
        # Cells beyond the header mean that the row was split in the wrong places.
        well_formed = [row for row in block if not any(row[len(header) :])]
        if len(well_formed) < len(block):
            skipped_rows += [number for number, row in enumerate(block, total_rows) if any(row[len(header) :])]
        total_rows += len(block)
        if not well_formed:
            continue
        widest_row = max(widest_row, *map(len, well_formed))
        for role, column in roles.items():
            cells = [row[column] if column < len(row) else "" for row in well_formed]
            blocks[role].append("\n".join(cells))
    kept_rows = total_rows - len(skipped_rows)
    column_count = max(column for column, heading in enumerate(header) if heading) + 1
    require(
        kept_rows >= _MIN_WELL_FORMED_FRACTION * total_rows,
        f"{path}: its rows have more cells than its {column_count} columns; "
        "if numbers have decimal commas, separate cells with semicolons",
    )
    # Between spaces, a heading of two words would move every later heading on to the wrong column.
    require(
        table.separator != " " or widest_row >= column_count or not kept_rows,
        f"{path}: its header has {column_count} words for {widest_row} columns; "
        "separate cells with commas, or write each heading as one word",
    )
    skipped = Counter({"too many cells": len(skipped_rows)})
    return Sheet(path, table, header, kept_rows, blocks, roles, skipped, skipped_rows)
