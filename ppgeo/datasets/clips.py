"""Reads clips of consecutive frames from shards, by position."""

from dataclasses import astuple
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from ppgeo.datasets.arrays import Array
from ppgeo.datasets.images import decode
from ppgeo.datasets.manifest import Manifest
from ppgeo.datasets.tracks import MAX_TRACKS
from ppgeo.errors import UserError, require
from ppgeo.files import StrPath, existing
from ppgeo.stored import digest

MAX_TURN_REPEATS = 3
_TRACK_BYTES = MAX_TRACKS * 4 * 4


class Shards:
    """All frames of a shards folder, numbered through its recordings."""

    def __init__(self, folder: StrPath) -> None:
        self.folder, self.manifest = Path(folder), Manifest.read(folder)
        self.recordings = self.manifest.recordings
        require(self.recordings, f"{folder}: holds no recordings yet; run `ppgeo ingest` again to finish it")
        self.index = np.concatenate([recording.index(self.folder) for recording in self.recordings])
        self.first_frames = np.cumsum([0, *(recording.frames_kept for recording in self.recordings)])
        self.masks = [self._mask(recording.file(self.folder, "mask.png")) for recording in self.recordings]
        for recording in self.recordings:
            for name in recording.shards:
                require(Path(name).name == name, f"{folder}: its manifest names a file outside the folder")
                existing(self.folder / name)

    def _mask(self, path: Path) -> bytes:
        """Kept compressed: there may be thousands."""
        data = existing(path).read_bytes()
        image = decode(data)
        require(image is not None and image.shape[:2] == self.manifest.size, f"{path}: is damaged")
        return data

    def fingerprint(self) -> str:
        described = [
            (r.id, r.framing, r.camera, r.frames_kept, r.train_until, r.validate_from) for r in self.recordings
        ]
        return digest(described)

    def clip_starts(self, length: int, validation: bool) -> Array:
        """First frames (C,) of all clips of `length` that lie within one span and one side of the split."""
        starts = []
        for recording, first in zip(self.recordings, self.first_frames, strict=False):
            rows = self.index[first : first + recording.frames_kept]
            inside, last = recording.in_split(rows["time"], validation), np.arange(length - 1, len(rows))
            head = last - (length - 1)
            starts.append(first + head[inside[head] & inside[last] & (rows["span"][head] == rows["span"][last])])
        return np.concatenate(starts)

    def favouring_turns(self, starts: Array, length: int) -> Array:
        """`starts` with the sharper turns repeated: most footage goes straight on."""
        yaw = np.abs(self.index["guide"][starts + (length - 2) // 2, 1])
        repeats = 1 + yaw / (1.5 * yaw.mean() + 1e-3)
        return np.repeat(starts, np.minimum(repeats, MAX_TURN_REPEATS).astype(int))

    def read(self, starts: Array, length: int) -> dict[str, Tensor]:
        """A batch of B clips of T = `length` frames.

        frames      uint8 (B, T, H, W, 3)     mask        bool (B, H, W), false on fixtures
        tracks      (B, T - 1, N, 4), see `track`
        guide       (B, T - 1, 5)             confidence  (B, T - 1)
        seconds     (B, T - 1)                camera      (B, 4) fx, fy, cx, cy as ingested
        recording   (B,)                      frame       (B, T) numbers of the frames
        """
        numbers = starts[:, None] + np.arange(length)
        rows = self.index[numbers]
        owners = np.searchsorted(self.first_frames, starts, "right") - 1
        frames = np.empty((len(starts), length, *self.manifest.size, 3), np.uint8)
        tracks = np.empty((len(starts), length, MAX_TRACKS, 4), np.float32)
        for clip, position in np.ndindex(rows.shape):
            row = rows[clip, position]
            path = self.folder / self.recordings[owners[clip]].shards[row["shard"]]
            length_bytes = row["tracks_offset"] + _TRACK_BYTES - row["image_offset"]
            with path.open("rb", buffering=0) as shard:
                shard.seek(int(row["image_offset"]))
                data = shard.read(length_bytes)
            image = decode(data[: row["image_bytes"]])
            if image is None or image.shape != frames.shape[2:] or len(data) < length_bytes:
                raise UserError(f"{path}: is damaged at byte {row['image_offset']}; ingest its footage again")
            frames[clip, position] = image
            tracks[clip, position] = np.frombuffer(data[-_TRACK_BYTES:], np.float32).reshape(-1, 4)
        masks = [cv2.imdecode(np.frombuffer(self.masks[owner], np.uint8), cv2.IMREAD_GRAYSCALE) for owner in owners]
        batch = {
            "frames": frames,
            "mask": np.array(masks) > 0,
            "tracks": tracks[:, :-1],
            "guide": rows["guide"][:, :-1],
            "confidence": rows["confidence"][:, :-1],
            "seconds": np.abs(np.diff(rows["time"])).astype(np.float32),
            "camera": np.array([astuple(self.recordings[owner].camera) for owner in owners], np.float32),
            "recording": owners,
            "frame": numbers,
        }
        return {
            name: torch.from_numpy(np.array(array, order="C", copy=name != "frames")) for name, array in batch.items()
        }
