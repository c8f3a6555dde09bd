"""Finding input files, and writing files atomically, so that they appear whole or not at all."""

import csv
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ppgeo.core.errors import first_line, require

StrPath = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"
"""The start of the name of a hidden folder that holds a file while it is being written."""
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
"""A spreadsheet runs text that starts with one of these as a formula."""


def existing_path(path: StrPath) -> Path:
    """Return `path` as a `Path`, or raise `UserError` if it does not exist."""
    require(Path(path).exists(), f"{path}: no such file or folder")
    return Path(path)


def as_paths(paths: StrPath | Sequence[StrPath]) -> list[Path]:
    """Return one path or several as a list. Raise `UserError` if there are none, or if one does not exist."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    require(listed, "no input was given")
    return [existing_path(path) for path in listed]


def natural_key(path: Path) -> list[tuple[int, str]]:
    """Return a sort key that ignores letter case and compares numbers by their value.

    Example:
        >>> [path.name for path in sorted([Path("10.jpg"), Path("2.jpg")], key=natural_key)]
        ['2.jpg', '10.jpg']
    """
    parts = re.split(r"([0-9]+)", str(path).casefold())  # Text and numbers alternate, starting with text.
    return [(int(part), "") if index % 2 else (0, part) for index, part in enumerate(parts)]


def visible(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` without hidden files, and without the metadata folders that macOS adds to archives."""
    return [path for path in paths if not path.name.startswith((".", "__MACOSX"))]


def walk(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Visit `root` and every visible folder below it, depth first.

    Links are followed, but no folder is visited twice.

    Yields:
        A folder, and its visible files in natural order.
    """
    pending = [root]
    seen: set[Path] = set()
    while pending:
        folder = pending.pop()
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        entries = sorted(visible(folder.iterdir()), key=natural_key)
        pending += [entry for entry in reversed(entries) if entry.is_dir()]
        yield folder, [entry for entry in entries if entry.is_file()]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary file to write, which replaces `path` once the block succeeds.

    The file lies in a hidden folder of its own, which also catches the temporary files that libraries make beside it.
    An `OSError` about the temporary file is raised as one about `path`, which is the name that the user knows.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=path.parent) as scratch:
            partial = Path(scratch) / path.name
            partial.touch()
            usual_mode = partial.stat().st_mode
            yield partial
            if partial.stat().st_mode != usual_mode:  # safetensors makes its files private, whatever the umask says.
                partial.chmod(usual_mode)
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(path)
    except OSError as error:
        names_another_file = error.filename and PARTIAL_PREFIX not in str(error.filename)
        if names_another_file or isinstance(error, InterruptedError):
            raise
        raise OSError(error.errno, first_line(error), str(path)) from error


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file atomically. Floats get nine significant digits, and text that resembles a formula is escaped."""
    with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_format_cell, header))
        writer.writerows(map(_format_cell, row) for row in rows)


def _format_cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return "'" + value
    return f"{value:.9g}" if isinstance(value, float) else value
