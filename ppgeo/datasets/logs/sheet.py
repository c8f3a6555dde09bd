"""A table under its header, with its columns known by their roles."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ppgeo.datasets.arrays import Array
from ppgeo.datasets.logs.columns import Aliases, find_roles
from ppgeo.datasets.logs.table import Table
from ppgeo.errors import UserError, require

TABLE_SUFFIXES = {".csv", ".tsv", ".txt"}
HEADER_ROWS = 100


@dataclass(frozen=True)
class Sheet:
    path: Path
    table: Table
    header: list[str]
    rows: list[list[str]]
    roles: dict[str, int]
    skipped: Counter[str]

    def cells(self, role: str) -> list[str]:
        """All empty, if there is no such column."""
        column = self.roles.get(role, len(self.header))
        return [row[column] if column < len(row) else "" for row in self.rows]

    def numbers(self, role: str) -> Array:
        return self.table.numbers(self.cells(role))

    def heading(self, role: str) -> str:
        return self.header[self.roles[role]] if role in self.roles else ""


def find_header(
    path: Path, table: Table, given: Mapping[str, str], aliases: Aliases, enough: Callable[[dict[str, int]], bool]
) -> Sheet | None:
    """Under the first row of words whose roles are `enough`. Titles above it, and repeats of it, are passed over."""
    for number, row in enumerate(table.rows[:HEADER_ROWS]):
        roles = find_roles(row, given, str(path), aliases)
        if enough(roles) and sum(map(bool, row)) > 1 and not np.isfinite(table.numbers(row)).any():
            return make_sheet(
                path, table, row, [other for other in table.rows[number + 1 :] if other != row], roles, given
            )
    return None


def make_sheet(
    path: Path, table: Table, header: list[str], rows: list[list[str]], roles: dict[str, int], given: Mapping[str, str]
) -> Sheet:
    for role in given.keys() - roles.keys():
        raise UserError(f"{path}: has no column '{given[role]}'; it has {', '.join(header)}")
    # Cells beyond the header mean that the row was split in the wrong places.
    width = max(number for number, heading in enumerate(header) if heading) + 1
    whole = [row for row in rows if not any(row[max(width, len(header)) :])]
    require(
        len(whole) >= 0.8 * len(rows),
        f"{path}: its rows have more cells than its {width} columns; "
        "if numbers have decimal commas, separate cells with semicolons",
    )
    return Sheet(path, table, header, whole, roles, Counter({"too many cells": len(rows) - len(whole)}))
