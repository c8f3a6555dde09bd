"""Tables as people save them: any separator, decimal commas, titles, blank rows.

A table is streamed from its file, so that memory goes only to the columns that are used.
"""

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.imaging.arrays import Array

MAX_TABLE_BYTES = 1 << 30
MAX_TABLE_ROWS = 5_000_000
MAX_LINE_CHARACTERS = 1_000_000
_SAMPLE_LINES = 200
_SEPARATORS = "\t;|,"
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_SPELLING = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"} | dict.fromkeys(" '"))
_MAX_LINES_IN_CELL = 10
_OPENING_QUOTE = re.compile(rf'(^|[{_SEPARATORS}]) *"([^"]|"")*$')
_CLOSING_QUOTE = re.compile(rf'([^"]|"")*(?<![{_SEPARATORS}])"([{_SEPARATORS}]|$)')
_NUMBER_CELL = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_NUMBER_IN_LINE = re.compile(r"(?<!\w)\d")


@dataclass(frozen=True)
class Table:
    path: Path
    length: int
    """The number of rows."""
    separator: str
    decimal: str = "."
    has_bare_decimal_commas: bool = False
    """Cells are set apart by ", ", so that a comma between digits is a decimal mark."""

    def rows(self, step: int = 1) -> Iterator[list[str]]:
        """Stream every `step`th row that is not blank, with its cells stripped."""
        for line in islice(_lines(self.path), 0, None, step):
            if self.has_bare_decimal_commas and ", " in line:
                line = re.sub(r"(?<=\d),(?=\d)", ".", line)
            yield _split(line, self.separator, self.path)

    def number(self, cell: str) -> float:
        """NaN if `cell` is not a finite number."""
        if not cell:
            return math.nan
        try:
            value = float(cell) if self.decimal == "." else self._spelled_number(cell)
        except ValueError:
            value = self._spelled_number(cell)
        return value if math.isfinite(value) else math.nan

    def numbers(self, cells: Iterable[str]) -> Array:
        return np.fromiter(map(self.number, cells), float)

    def _spelled_number(self, cell: str) -> float:
        text = unicodedata.normalize("NFKC", cell).translate(_SPELLING)
        if text.endswith("-") or text[:1] + text[-1:] == "()":  # As accountants write negatives.
            text = "-" + text.strip("()-")
        if _GROUPED[self.decimal].fullmatch(text):
            text = text.replace("," if self.decimal == "." else ".", "")
        try:
            return float(text.replace(",", "."))
        except ValueError:
            return math.nan


def read_table(path: Path) -> Table:
    """Check the size of the table at `path`, and work out its separator and decimal mark."""
    require(path.stat().st_size <= MAX_TABLE_BYTES, f"{path}: is larger than the limit of 1 GiB for a table")
    sample = list(islice(_lines(path), _SAMPLE_LINES))
    require("\0" not in "".join(sample[:3])[:100], f"{path}: is not UTF-8 text; save it as CSV UTF-8")
    length = sum(1 for _ in _lines(path))
    require(length <= MAX_TABLE_ROWS, f"{path}: has {length:,} rows; the limit for a table is {MAX_TABLE_ROWS:,}")
    separator = _separator(sample, path)
    spaced_lines = sum(bool(re.search(r", -?[\d,]+, ", line)) for line in sample)
    table = Table(path, length, separator, has_bare_decimal_commas=separator == "," and spaced_lines > len(sample) / 2)
    return replace(table, decimal=_decimal_mark(table.rows(step=length // 1000 + 1)))


def _lines(path: Path) -> Iterator[str]:
    """Stream one line for each row: a line break within a quoted cell becomes a space."""
    held: list[str] = []
    for line in _file_lines(path):
        has_open_quote = line.count('"') % 2 == 1
        if not held and not has_open_quote:
            yield line
        elif held and has_open_quote and _CLOSING_QUOTE.match(line):
            yield " ".join([*held, line])
            held = []
        elif held and not has_open_quote and len(held) < _MAX_LINES_IN_CELL:
            held.append(line)
        else:  # Any quote that is held was a stray one.
            yield from held
            held = []
            if has_open_quote and _OPENING_QUOTE.search(line):
                held.append(line)
            else:
                yield line
    yield from held


def _file_lines(path: Path) -> Iterator[str]:
    """Stream the lines that are not blank."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in iter(partial(file.readline, MAX_LINE_CHARACTERS), ""):
            if not line.strip(' \t\n,;|"\0\x1a'):
                continue
            # A power cut can leave any number of zero bytes after the last row.
            if len(line) == MAX_LINE_CHARACTERS and line[-1] not in "\n\0":
                raise UserError(f"{path}: has a line over the limit of {MAX_LINE_CHARACTERS:,} characters")
            yield line.rstrip("\n")


def _split(line: str, separator: str, path: Path) -> list[str]:
    """Split one line on its own, so that a stray quote cannot swallow the rows after it."""
    if '"' not in line:
        return list(map(str.strip, line.split(separator if separator != " " else None)))
    try:
        return list(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
    except csv.Error as error:
        raise UserError(f"{path}: is not a readable table ({error})") from error


def _separator(lines: list[str], path: Path) -> str:
    """Choose among the marks that split most lines, as notes and decimal commas may hold the others.

    The best gives a header as wide as the rows; after that, the most cells that are numbers.
    """
    scores = {}
    for mark in _SEPARATORS:
        rows = [_split(line, mark, path) for line in lines if mark in line]
        widths = [len(row) for row in rows if len(row) > 1]
        if len(widths) <= len(lines) / 2:
            continue
        usual_width = Counter(widths).most_common(1)[0][0]
        worded = (line for line in lines if not _NUMBER_IN_LINE.search(line))
        has_header = any(len(_split(line, mark, path)) == usual_width for line in worded)
        numbers = sum(bool(_NUMBER_CELL.fullmatch(cell)) for row in rows for cell in row)
        scores[mark] = (has_header and numbers > 0, numbers)
    return max(scores, key=scores.__getitem__, default=" ")


def _decimal_mark(rows: Iterable[list[str]]) -> str:
    """By vote of the cells that cannot be read as grouped thousands."""
    votes = Counter({".": 0, ",": 0})
    for cell in (cell for row in rows for cell in row):
        match = re.fullmatch(r"[-+]?[\d., ]*([.,])\d+([eE][-+]?\d+)?", cell)
        if match and not _GROUPED["," if match[1] == "." else "."].fullmatch(cell):
            votes[match[1]] += 1
    return votes.most_common(1)[0][0]
