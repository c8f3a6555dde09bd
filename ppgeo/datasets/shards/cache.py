"""A cache on disk whose size is bounded, and which takes no memory."""

import os
import shutil
import struct
import tempfile
import threading
import weakref
from pathlib import Path

_HEADER = struct.Struct("<qq")
"""The key plus one, so that a hole in the file is an empty slot; and the length."""


class DiskCache:
    """Key k lives in slot k modulo the number of slots: under shuffled reads, no other policy hits more often.

    The file is nameless and ends with the process, so it never meets other data, even after a crash.
    """

    def __init__(self, entry_bytes: int, gigabytes: float, folder: Path | None = None) -> None:
        # Checkpoints, and the caches of the other ranks, need room too.
        spare = shutil.disk_usage(folder or tempfile.gettempdir()).free / 3 / int(os.environ.get("WORLD_SIZE", 1))
        self._slot_bytes = _HEADER.size + entry_bytes
        self._slots = max(1, int(min(gigabytes * 1e9, spare) // self._slot_bytes))
        self._file, self._lock = tempfile.TemporaryFile(dir=folder), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def get(self, key: int) -> bytes | None:
        with self._lock:
            self._file.seek(key % self._slots * self._slot_bytes)
            held, length = _HEADER.unpack(self._file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
            return self._file.read(length) if held == key + 1 else None

    def put(self, key: int, entry: bytes) -> None:
        with self._lock:
            self._file.seek(key % self._slots * self._slot_bytes)
            self._file.write(_HEADER.pack(key + 1, len(entry)) + entry)
