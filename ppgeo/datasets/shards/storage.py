"""One interface for reading the files of a shards folder, whether it lies on disk or on a web server."""

from pathlib import Path
from typing import Protocol

from ppgeo.core.files import StrPath, existing_path


class Storage(Protocol):
    """Random access to the files of a folder. A `file` is a path inside it, with forward slashes."""

    name: str
    """The folder's path or address, for messages."""
    remote: bool
    """Whether reads wait for a network."""

    def size(self, file: str) -> int:
        """Return the file's size in bytes, or 0 if it is missing."""

    def read(self, file: str, offset: int, length: int) -> bytes:
        """Return `length` bytes from `offset` on, or fewer if the file ends first."""

    def access_hint(self, file: str) -> str:
        """Return a remark to append to a message, if a file that seems missing may only be forbidden; else ""."""


class LocalStorage:
    """The `Storage` of a folder on disk."""

    remote = False

    def __init__(self, path: StrPath) -> None:
        self.name = str(existing_path(path))

    def size(self, file: str) -> int:
        """Return the file's size in bytes, or 0 if it is missing."""
        path = Path(self.name, file)
        return path.stat().st_size if path.is_file() else 0

    def read(self, file: str, offset: int, length: int) -> bytes:
        """Return `length` bytes from `offset` on, or fewer if the file ends first."""
        with Path(self.name, file).open("rb", buffering=0) as stream:
            stream.seek(offset)
            return stream.read(length)

    def access_hint(self, file: str) -> str:
        """Return no remark: on disk, a forbidden file is not mistaken for a missing one."""
        return ""


def open_storage(source: StrPath, cache_gb: float) -> Storage:
    """Open a folder or an HTTP(S) URL. `cache_gb` bounds the local copy of what is read from a URL."""
    if not str(source).lower().startswith(("http://", "https://")):
        return LocalStorage(source)
    from ppgeo.datasets.shards.http import HttpStorage

    return HttpStorage(str(source), cache_gb)
