"""Where the files of a shards folder lie: on disk, or on a web server."""

from pathlib import Path
from typing import Protocol

from ppgeo.core.files import StrPath, existing_path


class Storage(Protocol):
    name: str
    """For messages."""
    remote: bool

    def size(self, file: str) -> int:
        """In bytes; 0 if it is missing."""

    def read(self, file: str, offset: int, length: int) -> bytes:
        """Fewer bytes if the file ends first."""

    def refusal(self, file: str) -> str:
        """A remark for messages, if a file that counts as missing may only be forbidden; else empty."""


class LocalStorage:
    remote = False

    def __init__(self, path: StrPath) -> None:
        self.name = str(existing_path(path))

    def size(self, file: str) -> int:
        path = Path(self.name, file)
        return path.stat().st_size if path.is_file() else 0

    def read(self, file: str, offset: int, length: int) -> bytes:
        with Path(self.name, file).open("rb", buffering=0) as stream:
            stream.seek(offset)
            return stream.read(length)

    def refusal(self, file: str) -> str:
        return ""


def open_storage(source: StrPath, cache_gb: float) -> Storage:
    if not str(source).lower().startswith(("http://", "https://")):
        return LocalStorage(source)
    from ppgeo.datasets.shards.http import HttpStorage

    return HttpStorage(str(source), cache_gb)
