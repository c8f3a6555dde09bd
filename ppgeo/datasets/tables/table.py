"""Splits a text table into rows, cells and numbers, whatever its separator and decimal mark.

Tables that people save also have titles, blank rows and stray quotes, which must not spoil the other rows.
A table is streamed from its file, so that memory goes only to the columns that are used.
"""

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.imaging.arrays import Array

MAX_TABLE_BYTES = 1 << 30
MAX_TABLE_ROWS = 5_000_000
MAX_LINE_CHARACTERS = 1_000_000
_MAX_LINES_IN_CELL = 10
"""A quote that is not closed after this many lines is taken to be a stray one."""
_SEPARATOR_SAMPLE_LINES = 200
"""The separator is chosen from this many lines at the top."""
_DECIMAL_SAMPLE_ROWS = 1000
"""The decimal mark is chosen from up to this many rows, evenly spaced through the table."""
_SEPARATORS = "\t;|,"
_BLANK_CHARACTERS = ' \t\n,;|"`\0\x1a'
"""A line with only these characters holds no data."""
_THOUSANDS_MARK = {".": ",", ",": "."}
"""The mark that groups thousands, for each decimal mark."""
_GROUPED_NUMBER = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
"""A number with grouped thousands, such as 1,234.5, for each decimal mark."""
_NUMBER_CLEANUP = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", " ": None, "'": None})
"""Makes typographic minus signs plain, and drops the spaces and apostrophes that group thousands."""
_OPENING_QUOTE = re.compile(rf'(^|[{_SEPARATORS}]) *"([^"]|"")*$')
"""A quoted cell that is still open at the end of its line."""
_CLOSING_QUOTE = re.compile(rf'([^"]|"")*(?<![{_SEPARATORS}])"([{_SEPARATORS}]|$)')
"""The start of a line that closes a quoted cell."""
_NUMBER_CELL = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_NUMBER_WITH_MARK = re.compile(r"[-+]?[\d., ]*([.,])\d+([eE][-+]?\d+)?")
"""A number with a point or a comma. The first group is the last such mark."""
_NUMBER_IN_LINE = re.compile(r"(?<!\w)\d")
_SPACED_CELL = re.compile(r"[^\W\d]\S*\s+[(\[][^\d)\]][^)\]]{0,40}[)\]]|\S+")
"""A cell between spaces: a word with its unit in brackets, as in `time (s)`, or else any run of other characters."""
_NUMBER_BETWEEN_SPACED_COMMAS = re.compile(r", -?[\d,]+, ")


@dataclass(frozen=True)
class Table:
    """A text table on disk, and how to parse it. Make one with `read_table`."""

    path: Path
    length: int
    """The number of rows that are not blank, including any titles and the header."""
    separator: str
    """The character between cells. A space stands for any run of white space."""
    decimal: str = "."
    """The decimal mark: a point or a comma."""
    has_bare_decimal_commas: bool = False
    """Whether cells are separated by ", ", so that a comma between two digits is a decimal mark."""

    def rows(self, step: int = 1) -> Iterator[list[str]]:
        """Stream every `step`th row that is not blank, as a list of cells without surrounding white space."""
        for line in islice(_row_lines(self.path), 0, None, step):
            if self.has_bare_decimal_commas and ", " in line:
                line = re.sub(r"(?<=\d),(?=\d)", ".", line)
            yield _split_line(line, self.separator, self.path)

    def number(self, cell: str) -> float:
        """Parse a cell with this table's decimal mark. Return NaN if it is not a finite number.

        Example:
            >>> table = Table(Path("log.csv"), length=0, separator=";", decimal=",")
            >>> table.number("1.234,5"), table.number("(0,25)"), table.number("n/a")
            (1234.5, -0.25, nan)
        """
        if not cell:
            return math.nan
        try:
            value = float(cell) if self.decimal == "." else self._parse_formatted_number(cell)
        except ValueError:
            value = self._parse_formatted_number(cell)
        return value if math.isfinite(value) else math.nan

    def numbers(self, cells: Iterable[str]) -> Array:
        """Parse N cells into floats of shape (N,), with NaN for each that is not a finite number."""
        return np.fromiter(map(self.number, cells), float)

    def _parse_formatted_number(self, cell: str) -> float:
        """Parse a number as a spreadsheet may display it, which `float` alone cannot."""
        text = unicodedata.normalize("NFKC", cell).translate(_NUMBER_CLEANUP)
        is_in_brackets = text.startswith("(") and text.endswith(")")
        if is_in_brackets or text.endswith("-"):  # As accountants write negatives.
            text = "-" + text.strip("()-")
        if _GROUPED_NUMBER[self.decimal].fullmatch(text):
            text = text.replace(_THOUSANDS_MARK[self.decimal], "")
        elif text.count(self.decimal) > 1 and _GROUPED_NUMBER[_THOUSANDS_MARK[self.decimal]].fullmatch(text):
            text = text.replace(self.decimal, "")  # No number has two decimal marks, as 1.234.567 would.
        try:
            return float(text.replace(",", "."))
        except ValueError:
            return math.nan


def read_table(path: Path) -> Table:
    """Check the size of the table at `path`, and work out its separator and decimal mark."""
    require(path.stat().st_size <= MAX_TABLE_BYTES, f"{path}: is larger than the limit of 1 GiB for a table")
    sample = list(islice(_row_lines(path), _SEPARATOR_SAMPLE_LINES))
    first_characters = "".join(sample[:3])[:100]
    require("\0" not in first_characters, f"{path}: is not UTF-8 text; save it as CSV UTF-8")
    length = sum(1 for _ in _row_lines(path))
    require(length <= MAX_TABLE_ROWS, f"{path}: has {length:,} rows; the limit for a table is {MAX_TABLE_ROWS:,}")

    separator = _detect_separator(sample, path)
    spaced_lines = sum(1 for line in sample if _NUMBER_BETWEEN_SPACED_COMMAS.search(line))
    has_bare_decimal_commas = separator == "," and spaced_lines > len(sample) / 2
    table = Table(path, length, separator, has_bare_decimal_commas=has_bare_decimal_commas)
    sample_rows = table.rows(step=length // _DECIMAL_SAMPLE_ROWS + 1)
    return replace(table, decimal=_detect_decimal_mark(sample_rows))


def peek_rows(path: Path) -> list[list[str]]:
    """Return the rows at the top of a table without reading the rest, or none if the file is not a table."""
    try:
        sample = list(islice(_row_lines(path), _SEPARATOR_SAMPLE_LINES))
        separator = _detect_separator(sample, path)
        return [_split_line(line, separator, path) for line in sample]
    except UserError:
        return []


def _row_lines(path: Path) -> Iterator[str]:
    """Stream one line for each row: a line break within a quoted cell becomes a space."""
    pending: list[str] = []  # The lines since a quoted cell was opened.
    for line in _non_blank_lines(path):
        has_unpaired_quote = line.count('"') % 2 == 1
        if not pending and not has_unpaired_quote:
            yield line
        elif pending and has_unpaired_quote and _CLOSING_QUOTE.match(line):
            yield " ".join([*pending, line])
            pending = []
        elif pending and not has_unpaired_quote and len(pending) < _MAX_LINES_IN_CELL:
            pending.append(line)
        else:  # Any pending lines followed a stray quote, and are rows of their own.
            yield from pending
            pending = []
            if has_unpaired_quote and _OPENING_QUOTE.search(line):
                pending.append(line)
            else:
                yield line
    yield from pending


def _non_blank_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while line := file.readline(MAX_LINE_CHARACTERS):
            if not line.strip(_BLANK_CHARACTERS):
                continue
            # A power cut can leave any number of zero bytes after the last row.
            if len(line) == MAX_LINE_CHARACTERS and line[-1] not in "\n\0":
                raise UserError(f"{path}: has a line over the limit of {MAX_LINE_CHARACTERS:,} characters")
            yield line.rstrip("\n")


def _split_line(line: str, separator: str, path: Path) -> list[str]:
    """Split one line on its own, so that a stray quote cannot swallow the rows after it."""
    if '"' not in line:
        cells = _split_at_spaces(line) if separator == " " else line.split(separator)
    else:
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise UserError(f"{path}: is not a readable table ({error})") from error
    return list(map(str.strip, cells))


def _split_at_spaces(line: str) -> list[str]:
    """Split a line at white space. A unit stays with its heading, and the `#` that NumPy puts before a header goes.

    Example:
        >>> _split_at_spaces("# time (s)  steering [rad] speed")
        ['time (s)', 'steering [rad]', 'speed']
    """
    line = line.removeprefix("# ")
    return _SPACED_CELL.findall(line) if "(" in line or "[" in line else line.split()


def _detect_separator(lines: list[str], path: Path) -> str:
    """Choose among the separators that split most lines, as notes and decimal commas may hold the others.

    The best gives a header as wide as the rows; after that, the most cells that are numbers. If none splits most
    lines, the cells are separated by spaces.
    """
    scores = {}
    for separator in _SEPARATORS:
        rows = [_split_line(line, separator, path) for line in lines if separator in line]
        widths = [len(row) for row in rows if len(row) > 1]
        if len(widths) <= len(lines) / 2:
            continue
        usual_width, _ = Counter(widths).most_common(1)[0]
        lines_without_numbers = (line for line in lines if not _NUMBER_IN_LINE.search(line))
        has_header = any(len(_split_line(line, separator, path)) == usual_width for line in lines_without_numbers)
        number_count = sum(1 for cell in chain.from_iterable(rows) if _NUMBER_CELL.fullmatch(cell))
        scores[separator] = (has_header and number_count > 0, number_count)
    return max(scores, key=lambda separator: scores[separator], default=" ")


def _detect_decimal_mark(rows: Iterable[list[str]]) -> str:
    """Return the mark that most numbers use, or "." in a tie. Ambiguous numbers, such as 1,234, do not vote."""
    votes = {".": 0, ",": 0}
    for cell in chain.from_iterable(rows):
        match = _NUMBER_WITH_MARK.fullmatch(cell)
        if not match:
            continue
        mark = match[1]
        other_mark = "," if mark == "." else "."
        may_group_thousands = _GROUPED_NUMBER[other_mark].fullmatch(cell)
        if not may_group_thousands:
            votes[mark] += 1
    return "," if votes[","] > votes["."] else "."
