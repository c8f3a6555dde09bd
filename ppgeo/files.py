"""Output that appears whole or not at all, and never replaces earlier work unasked."""

import csv
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ppgeo.errors import UserError, first_line, require

StrPath = str | os.PathLike[str]
LOCK_NAME = ".lock"
PARTIAL_PREFIX = ".partial-"


def existing(path: StrPath) -> Path:
    require(Path(path).exists(), f"{path}: no such file or folder")
    return Path(path)


def new_file(out: StrPath, suffixes: Collection[str], overwrite: bool) -> Path:
    """Checks an output path before any work is done."""
    path = Path(out)
    require(path.suffix.lower() in suffixes, f"{path}: the name must end in {' or '.join(suffixes)}")
    require(not path.is_dir(), f"{path}: is a folder")
    require(overwrite or not path.exists(), f"{path}: already exists; pass --overwrite to replace it")
    return path


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL_PREFIX + path.name)
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename or isinstance(error, InterruptedError):
            raise
        raise OSError(error.errno, first_line(error), str(path)) from error  # A full disk names no file.
    finally:
        partial.unlink(missing_ok=True)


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


def require_ours_or_empty(folder: Path, marker: str) -> None:
    """Refuses a folder with other content, unless the file `marker` shows that it is our own output."""
    require(not folder.is_file(), f"{folder}: is a file, not a folder")
    if folder.exists() and not (folder / marker).exists():
        others = [p for p in folder.iterdir() if not p.name.startswith((LOCK_NAME, PARTIAL_PREFIX))]
        require(not others, f"{folder}: already holds other files; choose a new or empty folder")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps a second process from writing to `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK_NAME).acquire(blocking=False)
    except Timeout:
        raise UserError(f"{folder}: another process is writing to this folder") from None
    with lock:
        yield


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
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    require(listed, "no input was given")
    return [existing(path) for path in listed]
