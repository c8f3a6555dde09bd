"""Reads a file that has one timestamp a line, as KITTI keeps beside its images."""

import math
import re
from pathlib import Path

from ppgeo.datasets.tables.clock import parse_time, read_clock, to_seconds
from ppgeo.datasets.tables.header import make_sheet
from ppgeo.datasets.tables.table import Table, read_table
from ppgeo.imaging.arrays import Array

_CLOCK_TIME = re.compile(r"\d:\d")
_DECIMALS = re.compile(r"\d+([eE][-+]?\d+)?")
_MAX_STEP_SECONDS = 8
"""Numbers without a unit that are further apart than this count something smaller than seconds."""


def read_timestamps(path: Path, count: int) -> Array | None:
    """Return the file's times in seconds, shape (count,), or None if it holds another number of them.

    Titles, a header and notes after a time are left out.
    """
    table = read_table(path)
    rows = [[text] for row in table.rows() if (text := _find_timestamp(row, table))]
    if len(rows) != count:
        return None
    clock = read_clock(make_sheet(path, table, ["time"], rows, {"time": 0}, {}))
    is_in_seconds = clock.unit is None and clock.step <= _MAX_STEP_SECONDS
    return clock.ticks if is_in_seconds else to_seconds(clock)


def _find_timestamp(row: list[str], table: Table) -> str | None:
    """Return the timestamp at the start of a row, which may have been split at a space or at a decimal comma."""
    clock_column = next((column for column, cell in enumerate(row) if _CLOCK_TIME.search(cell)), None)
    end = 1 if clock_column is None else clock_column + 1
    text = " ".join(row[:end])
    rest = row[end:]
    if table.separator == "," and "." not in text[-10:] and rest and _DECIMALS.fullmatch(rest[0]):
        text += "." + rest.pop(0)
    if any(math.isfinite(table.number(cell)) for cell in rest):
        return None  # With several numbers in a row, the first may be a frame number.
    seconds = table.number(text) if clock_column is None else parse_time(text)
    return text if math.isfinite(seconds) else None
