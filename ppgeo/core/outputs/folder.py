"""Writing a command's output safely, when that output is a folder.

A command normally works in the output folder itself, and continues what is there. With `--overwrite` it builds a
replacement in a hidden subfolder, so the old output survives a failure. When the replacement is complete, a journal
that lists the old files to delete is written into it, and then its files are moved into place. If the process is
killed during this swap, the next command finds the journal and finishes it.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, require
from ppgeo.core.files import PARTIAL_PREFIX, StrPath, remove, write_text
from ppgeo.core.outputs.inputs import Inputs, require_apart
from ppgeo.core.outputs.layouts import Layout, files_under
from ppgeo.core.outputs.lock import LOCK_NAME, locked

REPLACEMENT_PREFIX = ".replacement"
"""The start of the name of the hidden subfolder in which a replacement is built."""
_JOURNAL_NAME = ".old-files.json"
"""The file in a complete replacement that lists the old files to delete."""
_SAFETENSORS_TEMPORARY = re.compile(r"(.*/)?\.tmp[A-Za-z0-9]{6}")


@contextmanager
def output_folder(out: StrPath, layout: Layout, inputs: Inputs, overwrite: bool, settings: object) -> Iterator[Path]:
    """Check and lock the output `out`, and yield the folder to work in.

    That is `out` itself, unless its content is to be replaced. Then it is a hidden folder inside `out`, whose files
    take the place of the old ones if the block succeeds. The block must write the layout's marker first.

    Args:
        out: The folder that the user asked for.
        layout: Which files in the folder are ppgeo's.
        inputs: Everything that the command reads.
        overwrite: Whether to replace what is there, rather than continue it.
        settings: Plain data that says what is being made. A replacement that was interrupted is continued by a
            command with the same settings, and discarded by any other that overwrites.
    """
    folder = Path(out)
    _require_ours_or_empty(folder, layout)
    require_apart(folder, inputs)
    is_new = not folder.exists()
    try:
        with locked(folder / LOCK_NAME, folder):
            _recover(folder, layout)
            has_output = (folder / layout.marker).exists()
            work = _replacement_folder(folder, settings) if overwrite and has_output else folder
            try:
                yield work
            except BaseException:
                if work != folder or not has_output:
                    _discard_if_only_begun(work, layout)
                raise
            if work != folder:
                _commit_replacement(folder, work, layout)
    finally:
        if is_new:
            with suppress(OSError):  # It is not empty.
                folder.rmdir()


def remove_files(folder: Path, names: Iterable[str]) -> None:
    """Delete the files `names`, relative to `folder`, and the subfolders that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()


def require_empty(folder: Path) -> None:
    """Raise `UserError` unless `folder` is new, or holds only what a killed ppgeo command may have left."""
    require(not folder.is_file(), f"{folder}: is a file, not a folder")
    if folder.exists():
        others = [path for path in folder.iterdir() if not path.name.startswith((LOCK_NAME, PARTIAL_PREFIX))]
        require(not others, f"{folder}: already holds other files; choose a new or empty folder")


def _require_ours_or_empty(folder: Path, layout: Layout) -> None:
    """Raise `UserError` unless `folder` is empty, or its marker proves that it is an output of this layout."""
    marker = folder / layout.marker
    if not marker.exists():
        require_empty(folder)
        return
    try:  # Other programs write files of the same name.
        serialization.read_json(marker, layout.stored_kind)
    except UserError as error:
        raise UserError(f"{error}; choose a new or empty folder") from error


def _recover(folder: Path, layout: Layout) -> None:
    """Clear up after a process that was killed: finish its swap, and delete the files that it had half written."""
    for journal in folder.glob(f"{REPLACEMENT_PREFIX}*/{_JOURNAL_NAME}"):
        _swap(folder, journal.parent, layout)
    for parent, subfolders, names in os.walk(folder):
        # Another command may be writing a folder or a file of its own inside this one.
        subfolders[:] = [name for name in subfolders if not Path(parent, name, LOCK_NAME).exists()]
        for name in subfolders + names:
            is_locked = f"{LOCK_NAME}-{name.removeprefix(PARTIAL_PREFIX)}" in names
            if name.startswith(PARTIAL_PREFIX) and not is_locked:
                remove(Path(parent, name))
    if (folder / layout.marker).exists():
        remove_files(folder, filter(_SAFETENSORS_TEMPORARY.fullmatch, layout.own_files(folder)))


def _replacement_folder(folder: Path, settings: object) -> Path:
    """Return the hidden folder of the replacement with these `settings`, and delete those with other settings."""
    work = folder / f"{REPLACEMENT_PREFIX}-{serialization.digest(settings)[:8]}"
    for abandoned in set(folder.glob(f"{REPLACEMENT_PREFIX}*")) - {work}:
        remove(abandoned)
    work.mkdir(exist_ok=True)
    return work


def _discard_if_only_begun(work: Path, layout: Layout) -> None:
    """Clear up after a failure, unless `work` holds more than its marker and so is worth continuing."""
    if any(name not in (layout.marker, LOCK_NAME) for name in files_under(work)):
        return
    remove(work / layout.marker)
    for parent, _, _ in os.walk(work, topdown=False):
        if Path(parent) != work or work.name.startswith(REPLACEMENT_PREFIX):
            with suppress(OSError):
                Path(parent).rmdir()


def _commit_replacement(folder: Path, work: Path, layout: Layout) -> None:
    """Write the journal of the complete replacement `work`, and swap its files into `folder`."""
    old_files = {layout.marker, *layout.own_files(folder)}
    new_files = set(files_under(work))
    for name in sorted(new_files - old_files):
        require(
            not os.path.lexists(folder / name),
            f"{folder / name}: is in the way, and ppgeo did not write it; move it and run the same command again",
        )
    # Once the journal exists the swap will be finished, by this process or by the next.
    write_text(work / _JOURNAL_NAME, json.dumps(sorted(old_files - new_files)))
    _swap(folder, work, layout)


def _swap(folder: Path, work: Path, layout: Layout) -> None:
    """Move the files of a complete replacement into `folder`, and delete the old ones. It is safe to repeat."""
    journal = work / _JOURNAL_NAME
    with serialization.reading(journal):
        listed = set(json.loads(journal.read_bytes()))
    # The journal says which files are old, but only the layout proves that ppgeo wrote them.
    old_files = [name for name in layout.own_files(folder) if name in listed]
    new_files = [name for name in files_under(work) if name != _JOURNAL_NAME]
    remove_files(folder, old_files)
    for name in sorted(new_files, key=lambda name: name == layout.marker):  # The marker goes last.
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).replace(folder / name)
    remove(work)
