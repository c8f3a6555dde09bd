"""Finding files, and writing them so that they appear whole or not at all."""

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


def existing_path(path: StrPath) -> Path:
    require(Path(path).exists(), f"{path}: no such file or folder")
    return Path(path)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` once the block succeeds.

    It lies in a hidden folder of its own, which also catches the temporary files that libraries make beside it.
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
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    def cell(value: object) -> object:
        # A spreadsheet would run text that starts like a formula.
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
            return "'" + value
        return f"{value:.9g}" if isinstance(value, float) else value

    with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(cell, header))
        writer.writerows(map(cell, row) for row in rows)


def natural_key(path: Path) -> list[tuple[int, str]]:
    """Sorts `2.jpg` before `10.jpg`."""
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [(int(part), "") if index % 2 else (0, part) for index, part in enumerate(parts)]


def visible(paths: Iterable[Path]) -> list[Path]:
    """Without hidden files and the shadows that macOS leaves in archives."""
    return [path for path in paths if not path.name.startswith((".", "__MACOSX"))]


def walk(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each visible folder from `root` down, once, with its visible files in natural order."""
    pending, seen = [root], set[Path]()
    while pending:
        folder = pending.pop()
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        entries = sorted(visible(folder.iterdir()), key=natural_key)
        pending += [entry for entry in reversed(entries) if entry.is_dir()]
        yield folder, [entry for entry in entries if entry.is_file()]


def as_paths(paths: StrPath | Sequence[StrPath]) -> list[Path]:
    """One existing path, or several."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    require(listed, "no input was given")
    return [existing_path(path) for path in listed]
