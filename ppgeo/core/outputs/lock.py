"""A file lock that keeps two processes from writing the same output."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ppgeo.core.errors import UserError

LOCK_NAME = ".lock"
"""The name of a folder's lock file, and the start of the name of any other lock file."""


@contextmanager
def locked(lock_file: Path, out: Path) -> Iterator[None]:
    """Hold `lock_file` during the block, or raise a `UserError` that names the output `out` if it is taken.

    The operating system frees the lock if the process is killed.
    """
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise UserError(f"{out}: another process is writing to it") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows does not delete an open file.
                lock_file.unlink()
