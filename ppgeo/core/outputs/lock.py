"""One writer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ppgeo.core.errors import UserError

LOCK_NAME = ".lock"


@contextmanager
def locked(lock_file: Path, out: Path) -> Iterator[None]:
    """Hold `lock_file` on behalf of the output `out`. The system frees it if the process is killed."""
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
