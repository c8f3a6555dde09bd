"""Tables as people save them: any separator, decimal commas, titles, blank rows."""

import csv
import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from dateutil import parser as dates

from ppgeo.datasets.arrays import Array
from ppgeo.errors import UserError, require

MAX_TABLE_BYTES = 1 << 30
_SAMPLE_LINES = 200
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_SPELLING = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"} | dict.fromkeys(" '"))
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")


@dataclass(frozen=True)
class Table:
    rows: list[list[str]]
    """Without blank ones; cells are stripped."""
    decimal: str

    def number(self, cell: str) -> float:
        """NaN if `cell` is not a finite number."""
        text = unicodedata.normalize("NFKC", cell).translate(_SPELLING)
        if text.endswith("-") or text[:1] + text[-1:] == "()":  # As accountants write negatives.
            text = "-" + text.strip("()-")
        if _GROUPED[self.decimal].fullmatch(text):
            text = text.replace("," if self.decimal == "." else ".", "")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            return math.nan
        return value if math.isfinite(value) else math.nan

    def numbers(self, cells: list[str]) -> Array:
        return np.array([self.number(cell) for cell in cells])


def read_table(path: Path) -> Table:
    require(path.stat().st_size <= MAX_TABLE_BYTES, f"{path}: is larger than the limit of 1 GiB for a table")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    require("\0" not in text[:100], f"{path}: is not UTF-8 text; save it as CSV UTF-8")
    lines = [line for line in text.split("\n") if line.strip(' \t,;|"\0\x1a')]
    sample = lines[:_SAMPLE_LINES]

    def common(pattern: str) -> bool:
        return sum(bool(re.search(pattern, line)) for line in sample) > len(sample) / 2

    separator = next((mark for mark in "\t;|," if common(re.escape(mark))), " ")
    if separator == "," and common(r", -?[\d,]+, "):  # Numbers set apart by ", " may hold decimal commas.
        lines = [re.sub(r"(?<=\d),(?=\d)", ".", line) if ", " in line else line for line in lines]
    try:
        # Line by line, so that one stray quote cannot swallow the rows after it.
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if '"' in line
            else line.split(separator if separator != " " else None)
            for line in lines
        ]
    except csv.Error as error:
        raise UserError(f"{path}: is not a readable table ({error})") from error
    rows = [[cell.strip() for cell in row] for row in rows]
    return Table(rows, _decimal_mark(rows))


def _decimal_mark(rows: list[list[str]]) -> str:
    """By vote of the cells that cannot be read as grouped thousands."""
    votes = Counter({".": 0, ",": 0})
    for cell in (cell for row in rows[:: len(rows) // 1000 + 1] for cell in row):
        match = re.fullmatch(r"[-+]?[\d., ]*([.,])\d+([eE][-+]?\d+)?", cell)
        if match and not _GROUPED["," if match[1] == "." else "."].fullmatch(cell):
            votes[match[1]] += 1
    return votes.most_common(1)[0][0]


def clock_seconds(cell: str) -> float:
    """Seconds from a duration such as `01:02.5`, or from a date and time; NaN if it is neither."""
    if match := _CLOCK.fullmatch(cell):
        return 3600 * float(match[1] or 0) + 60 * float(match[2]) + float(match[3].replace(",", "."))
    if ":" not in cell:
        return math.nan
    try:
        moment = dates.parse(
            re.sub(r"(:\d\d:\d\d)[:,](\d+)", r"\1.\2", cell), default=datetime(2000, 1, 1), ignoretz=True
        )
    except (ValueError, OverflowError):
        return math.nan
    return moment.replace(tzinfo=UTC).timestamp()
