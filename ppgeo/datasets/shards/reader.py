"""Reads the frames of a shards folder by position. Memory grows with its recordings, not with its frames."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.serialization import digest
from ppgeo.datasets.shards.index import INDEX_NAME, TRACK_BYTES, is_intact, parse_index
from ppgeo.datasets.shards.manifest import MANIFEST_NAME, Manifest, Recording
from ppgeo.datasets.shards.storage import open_storage
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import ImageTooLarge, decode

log = logging.getLogger(__name__)
MAX_DAMAGED_SHARE = 0.05
STRETCH = np.dtype([("first", "i8"), ("frames", "i8"), ("validation", "?")])
"""Consecutive frames within one span and one side of the split."""


class Sample(NamedTuple):
    row: Any
    """Of the index."""
    image: Image
    tracks: Array


@dataclass(frozen=True)
class _Contents:
    """What is kept of a recording's index and mask."""

    row_type: np.dtype[Any]
    first_row_offset: int
    stretches: Array
    lost: dict[str, int]
    """Frames beyond the end of each truncated shard."""
    mask: bytes


class Shards:
    """All frames of a shards folder or URL, numbered through its recordings."""

    def __init__(self, source: StrPath, cache_gb: float = 1.0) -> None:
        """`cache_gb` bounds the local copy of what was read from a URL."""
        self.store = open_storage(source, cache_gb)
        self.name = self.store.name
        require(self.store.size(MANIFEST_NAME), f"{self.name}: is not a shards folder; make one with `ppgeo ingest`")
        self.manifest = Manifest.parse(self._whole(MANIFEST_NAME), f"{self.name}/{MANIFEST_NAME}")
        self.recordings = self.manifest.recordings
        require(self.recordings, f"{self.name}: holds no recordings yet; run `ppgeo ingest` again to finish it")
        self.first_frames = np.cumsum([0, *(recording.frames_kept for recording in self.recordings)])
        with ThreadPoolExecutor(8 if self.store.remote else 1) as pool:
            self._contents = list(pool.map(self._scan, self.recordings, self.first_frames))
        self.stretches = np.concatenate([contents.stretches for contents in self._contents])
        self.damaged_frames = 0
        self._reported, self._damaged, self._lock = set[str](), set[int](), threading.Lock()
        for contents in self._contents:
            for shard, frames in contents.lost.items():
                fault = f"is truncated or missing{self.store.refusal(shard)}, which loses {frames} frames"
                self._count_damage(shard, frames, fault)

    def fingerprint(self) -> str:
        described = [
            (r.id, r.framing, r.camera, r.frames_kept, r.train_until, r.validate_from) for r in self.recordings
        ]
        return digest(described)

    def owner(self, frame: int) -> int:
        """The number of the recording that holds it."""
        return int(self.first_frames.searchsorted(frame, "right")) - 1

    def mask(self, owner: int) -> Array:
        """Bool (H, W), false on fixtures."""
        image = decode(self._contents[owner].mask, gray=True)
        assert image is not None
        return image > 0

    def samples(self, first: int, count: int) -> list[Sample] | None:
        """Consecutive frames of one stretch, or None if one of them is damaged."""
        owner = self.owner(first)
        recording, contents, samples = self.recordings[owner], self._contents[owner], []
        row_bytes = contents.row_type.itemsize
        offset = contents.first_row_offset + int(first - self.first_frames[owner]) * row_bytes
        rows = np.frombuffer(
            self.store.read(recording.member(INDEX_NAME), offset, count * row_bytes), contents.row_type
        )
        for frame, row in enumerate(rows, first):
            shard, start = recording.shards[row["shard"]], int(row["image_offset"])
            data = self.store.read(shard, start, int(row["tracks_offset"]) + TRACK_BYTES - start)
            jpeg, tracks = data[: row["image_bytes"]], data[row["tracks_offset"] - start :]
            image = self._decode(jpeg) if is_intact(row, jpeg, tracks) else None
            if image is None:
                with self._lock:
                    if frame not in self._damaged:
                        self._damaged.add(frame)
                        self._count_damage(shard, 1, f"is damaged at byte {start}")
                return None
            samples.append(Sample(row, image, np.frombuffer(tracks, np.float32).reshape(-1, 4)))
        return samples

    def _decode(self, data: bytes) -> Image | None:
        """None unless `data` is an image of the size that the manifest states."""
        try:
            image = decode(data)
        except ImageTooLarge:
            return None
        return image if image is not None and image.shape[:2] == self.manifest.size else None

    def _count_damage(self, shard: str, frames: int, fault: str) -> None:
        self.damaged_frames += frames
        require(
            self.damaged_frames <= MAX_DAMAGED_SHARE * self.first_frames[-1],
            f"{self.name}/{shard}: {fault}; over {MAX_DAMAGED_SHARE:.0%} of all frames are now damaged. "
            "Restore the shards, or ingest the footage again",
        )
        if shard not in self._reported:
            self._reported.add(shard)
            log.warning("%s/%s: %s; skipping its damaged frames", self.name, shard, fault)

    def _whole(self, file: str) -> bytes:
        size = self.store.size(file)
        require(size, f"{self.name}/{file}: is missing or empty{self.store.refusal(file)}")
        return self.store.read(file, 0, size)

    def _scan(self, recording: Recording, first_frame: int) -> _Contents:
        index_file, mask_file = recording.member(INDEX_NAME), recording.member("mask.png")
        data, mask = self._whole(index_file), self._whole(mask_file)
        index = parse_index(data, recording.frames_kept, f"{self.name}/{index_file}")
        require(self._decode(mask) is not None, f"{self.name}/{mask_file}: is damaged")
        require(
            np.isin(index["shard"], range(len(recording.shards))).all()
            and ((index["image_offset"] >= 0) & (index["image_offset"] < index["tracks_offset"])).all(),
            f"{self.name}/{index_file}: is damaged",
        )
        sizes = [self.store.size(shard) for shard in recording.shards]
        present = index["tracks_offset"] <= np.array(sizes)[index["shard"]] - TRACK_BYTES
        training, validation = (recording.in_split(index["time"], side) & present for side in (False, True))
        changes = (np.diff(index["span"]) != 0) | np.diff(training) | np.diff(validation)
        starts = np.flatnonzero(np.append(True, changes))
        stretches = np.empty(len(starts), STRETCH)
        stretches["first"], stretches["frames"] = first_frame + starts, np.diff(starts, append=len(index))
        stretches["validation"] = validation[starts]
        shards, counts = np.unique(index["shard"][~present], return_counts=True)
        lost = {recording.shards[shard]: int(count) for shard, count in zip(shards, counts, strict=True)}
        return _Contents(index.dtype, len(data) - index.nbytes, stretches[(training | validation)[starts]], lost, mask)
