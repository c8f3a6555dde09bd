"""Reads any frame of a shards folder by its number, and copes with damaged files.

Each index is scanned once, when the folder is opened, and is not kept: a frame's row is read again with the frame. So
memory grows with the number of recordings, not with the number of frames.

Damaged frames are skipped with a warning, until they exceed `MAX_DAMAGED_FRACTION` of all frames.
"""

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
from ppgeo.datasets.shards.manifest import MANIFEST_NAME, MASK_NAME, Manifest, Recording
from ppgeo.datasets.shards.storage import open_storage
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import ImageTooLarge, decode

log = logging.getLogger(__name__)

MAX_DAMAGED_FRACTION = 0.05
"""If more of all frames than this are damaged, reading stops with an error."""
STRETCH = np.dtype([("first_frame", "i8"), ("frame_count", "i8"), ("validation", "?")])
"""A run of consecutive frames that has no break in the driving, and lies on one side of the split."""
_REMOTE_SCAN_THREADS = 8


class StoredFrame(NamedTuple):
    """One frame, as it is read from the shards."""

    row: Any
    """Its record in the index; see `INDEX_ROW`."""
    image: Image
    """uint8 RGB (H, W, 3)."""
    tracks: Array
    """(MAX_TRACKS, 4), its corner tracks into the next frame."""


@dataclass(frozen=True)
class _RecordingSummary:
    """What stays in memory of a recording's index and mask."""

    row_type: np.dtype[Any]
    """The columns of its index, which depend on the format version."""
    first_row_offset: int
    """Where the rows start in the index file, in bytes."""
    stretches: Array
    lost_frames: dict[str, int]
    """For each truncated shard, how many frames lie beyond its end."""
    mask_png: bytes


class Shards:
    """All frames of a shards folder, numbered from 0 through one recording after another.

    Args:
        source: The folder's path, or its HTTP(S) URL.
        cache_gb: The most disk space for the local copy of what is read from a URL.

    Attributes:
        name: The folder's path or address, for messages.
        store: Where its files are read from.
        manifest: Its table of contents.
        recordings: Those of the manifest.
        first_frames: The number of each recording's first frame, and after those the count of all frames.
        stretches: Records of `STRETCH`: all runs of frames that clips can be taken from.
        damaged_frames: How many frames have been found damaged so far.
    """

    def __init__(self, source: StrPath, cache_gb: float = 1.0) -> None:
        self.store = open_storage(source, cache_gb)
        self.name = self.store.name
        require(self.store.size(MANIFEST_NAME), f"{self.name}: is not a shards folder; make one with `ppgeo ingest`")
        self.manifest = Manifest.parse(self._read_file(MANIFEST_NAME), f"{self.name}/{MANIFEST_NAME}")
        self.recordings = self.manifest.recordings
        require(self.recordings, f"{self.name}: holds no recordings yet; run `ppgeo ingest` again to finish it")

        self.first_frames = np.cumsum([0, *(recording.frames_kept for recording in self.recordings)])
        with ThreadPoolExecutor(_REMOTE_SCAN_THREADS if self.store.remote else 1) as pool:
            self._summaries = list(pool.map(self._scan, self.recordings, self.first_frames))
        self.stretches = np.concatenate([summary.stretches for summary in self._summaries])

        self.damaged_frames = 0
        self._damaged_frame_numbers: set[int] = set()
        self._shards_warned_of: set[str] = set()
        self._damage_lock = threading.Lock()
        for summary in self._summaries:
            for shard, frame_count in summary.lost_frames.items():
                problem = f"is truncated or missing{self.store.access_hint(shard)}, which loses {frame_count} frames"
                self._count_damage(shard, frame_count, problem)

    def fingerprint(self) -> str:
        """Return a hash of the recordings and their split, by which a continued run knows that its data is the same."""
        described = [
            (r.id, r.framing, r.camera, r.frames_kept, r.train_until, r.validate_from) for r in self.recordings
        ]
        return digest(described)

    def recording_number(self, frame: int) -> int:
        """Return the number of the recording that holds the frame with this number."""
        return int(self.first_frames.searchsorted(frame, "right")) - 1

    def mask(self, recording_number: int) -> Array:
        """Return a recording's ego mask: bool (H, W), false on what is fixed to the camera."""
        image = decode(self._summaries[recording_number].mask_png, gray=True)
        assert image is not None
        return image > 0

    def read_frames(self, first: int, count: int) -> list[StoredFrame] | None:
        """Read `count` frames of one stretch, from the number `first` on. Return None if one of them is damaged."""
        recording_number = self.recording_number(first)
        recording = self.recordings[recording_number]
        frames = []
        for number, row in enumerate(self._read_rows(recording_number, first, count), first):
            shard = recording.shards[row["shard"]]
            frame = self._read_frame(shard, row)
            if frame is None:
                self._count_damaged_frame(number, shard, int(row["image_offset"]))
                return None
            frames.append(frame)
        return frames

    def _read_rows(self, recording_number: int, first: int, count: int) -> Array:
        """Read the index rows of `count` frames, from the number `first` on."""
        summary = self._summaries[recording_number]
        index_file = self.recordings[recording_number].relative_path(INDEX_NAME)
        first_row = int(first - self.first_frames[recording_number])
        row_bytes = summary.row_type.itemsize
        data = self.store.read(index_file, summary.first_row_offset + first_row * row_bytes, count * row_bytes)
        return np.frombuffer(data, summary.row_type)

    def _read_frame(self, shard: str, row: Any) -> StoredFrame | None:
        """Read the frame that an index `row` describes. Return None if it is damaged."""
        # The tracks follow the image, so one read brings both.
        start = int(row["image_offset"])
        tracks_start = int(row["tracks_offset"]) - start
        data = self.store.read(shard, start, tracks_start + TRACK_BYTES)
        jpeg = data[: row["image_bytes"]]
        tracks = data[tracks_start:]
        image = self._decode(jpeg) if is_intact(row, jpeg, tracks) else None
        if image is None:
            return None
        return StoredFrame(row, image, np.frombuffer(tracks, np.float32).reshape(-1, 4))

    def _read_file(self, file: str) -> bytes:
        size = self.store.size(file)
        require(size, f"{self.name}/{file}: is missing or empty{self.store.access_hint(file)}")
        return self.store.read(file, 0, size)

    def _decode(self, data: bytes) -> Image | None:
        """Decode `data`. Return None unless it is an image of the size that the manifest states."""
        try:
            image = decode(data)
        except ImageTooLarge:
            return None
        return image if image is not None and image.shape[:2] == self.manifest.size else None

    def _count_damaged_frame(self, number: int, shard: str, offset: int) -> None:
        """Count a damaged frame once, however often it is read."""
        with self._damage_lock:
            if number not in self._damaged_frame_numbers:
                self._damaged_frame_numbers.add(number)
                self._count_damage(shard, 1, f"is damaged at byte {offset}")

    def _count_damage(self, shard: str, frame_count: int, problem: str) -> None:
        """Add to `damaged_frames`. Raise if they are now too many, and otherwise warn once for each shard."""
        self.damaged_frames += frame_count
        require(
            self.damaged_frames <= MAX_DAMAGED_FRACTION * self.first_frames[-1],
            f"{self.name}/{shard}: {problem}; over {MAX_DAMAGED_FRACTION:.0%} of all frames are now damaged. "
            "Restore the shards, or ingest the footage again",
        )
        if shard not in self._shards_warned_of:
            self._shards_warned_of.add(shard)
            log.warning("%s/%s: %s; skipping its damaged frames", self.name, shard, problem)

    def _scan(self, recording: Recording, first_frame: int) -> _RecordingSummary:
        """Read and check a recording's index and mask, and find which frames its tar files really hold."""
        index_file = recording.relative_path(INDEX_NAME)
        mask_file = recording.relative_path(MASK_NAME)
        index_data = self._read_file(index_file)
        mask_png = self._read_file(mask_file)
        index = parse_index(index_data, recording.frames_kept, f"{self.name}/{index_file}")
        require(self._decode(mask_png) is not None, f"{self.name}/{mask_file}: is damaged")
        shards_are_valid = np.isin(index["shard"], range(len(recording.shards))).all()
        offsets_are_valid = ((index["image_offset"] >= 0) & (index["image_offset"] < index["tracks_offset"])).all()
        require(shards_are_valid and offsets_are_valid, f"{self.name}/{index_file}: is damaged")

        shard_sizes = np.array([self.store.size(shard) for shard in recording.shards])
        present = index["tracks_offset"] <= shard_sizes[index["shard"]] - TRACK_BYTES
        truncated, lost_counts = np.unique(index["shard"][~present], return_counts=True)
        lost_frames = {recording.shards[shard]: int(count) for shard, count in zip(truncated, lost_counts, strict=True)}
        return _RecordingSummary(
            row_type=index.dtype,
            first_row_offset=len(index_data) - index.nbytes,
            stretches=_find_stretches(recording, index, present, first_frame),
            lost_frames=lost_frames,
            mask_png=mask_png,
        )


def _find_stretches(recording: Recording, index: Array, present: Array, first_frame: int) -> Array:
    """Return a recording's usable frames as records of `STRETCH`.

    Args:
        recording: Gives the split.
        index: (N,) its rows.
        present: (N,) false for the frames that a truncated shard has lost.
        first_frame: The number of its first frame among those of all recordings.
    """
    training = recording.in_split(index["time"], validation=False) & present
    validation = recording.in_split(index["time"], validation=True) & present
    changes = (np.diff(index["span"]) != 0) | np.diff(training) | np.diff(validation)
    starts = np.flatnonzero(np.append(True, changes))

    stretches = np.empty(len(starts), STRETCH)
    stretches["first_frame"] = first_frame + starts
    stretches["frame_count"] = np.diff(starts, append=len(index))
    stretches["validation"] = validation[starts]
    is_used = (training | validation)[starts]
    return np.asarray(stretches[is_used])
