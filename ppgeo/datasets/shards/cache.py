"""A cache on disk whose size is bounded, and which takes no memory."""

import os
import shutil
import struct
import tempfile
import threading
import weakref
from pathlib import Path

_HEADER = struct.Struct("<qq")
"""What precedes each entry: its key plus one, so that a hole in the file reads as an empty slot, and its length."""


class DiskCache:
    """A thread-safe cache of byte strings under integer keys, in a temporary file of equal slots.

    Key k lives in slot k modulo the number of slots, and evicts whatever was there. Under shuffled reads, no other
    policy hits more often. The file has no name and ends with the process, so it never meets other data, even after
    a crash.

    Args:
        entry_bytes: The length of the longest entry.
        gigabytes: The most that the file may grow to. It gets less if the disk is short of space.
        folder: Where to put the file. By default, the system's temporary folder.
    """

    def __init__(self, entry_bytes: int, gigabytes: float, folder: Path | None = None) -> None:
        free_bytes = shutil.disk_usage(folder or tempfile.gettempdir()).free
        # Checkpoints, and the caches of the other ranks, need room too.
        available_bytes = free_bytes / 3 / int(os.environ.get("WORLD_SIZE", 1))
        self._slot_bytes = _HEADER.size + entry_bytes
        self._slot_count = max(1, int(min(gigabytes * 1e9, available_bytes) // self._slot_bytes))
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def get(self, key: int) -> bytes | None:
        """Return the entry under `key`, or None if it was never stored or has been evicted."""
        with self._lock:
            self._seek_slot(key)
            header = self._file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
            key_plus_one, length = _HEADER.unpack(header)
            return self._file.read(length) if key_plus_one == key + 1 else None

    def put(self, key: int, entry: bytes) -> None:
        """Store `entry`, which is at most `entry_bytes` long, under a `key` of 0 or more."""
        with self._lock:
            self._seek_slot(key)
            self._file.write(_HEADER.pack(key + 1, len(entry)) + entry)

    def _seek_slot(self, key: int) -> None:
        slot = key % self._slot_count
        self._file.seek(slot * self._slot_bytes)
