"""Clips of consecutive frames, as batches."""

from collections.abc import Iterable
from dataclasses import astuple

import numpy as np
import torch
from torch import Tensor

from ppgeo.core.errors import UserError
from ppgeo.datasets.shards.reader import Sample, Shards


class Clips:
    """All clips of `length` frames that lie within one span and on one side of the split, numbered from 0."""

    def __init__(self, shards: Shards, length: int, validation: bool = False) -> None:
        self.shards, self.length = shards, length
        stretches = shards.stretches[shards.stretches["validation"] == validation]
        self._first_frames = stretches["first"]
        self._first_clips = np.append(0, np.maximum(stretches["frames"] - length + 1, 0).cumsum())

    def __len__(self) -> int:
        return int(self._first_clips[-1])

    def read(self, numbers: Iterable[int]) -> dict[str, Tensor]:
        """A batch of B clips of T frames. The next intact clip stands in for a damaged one.

        frames      uint8 (B, T, H, W, 3)     mask        bool (B, H, W), false on fixtures
        tracks      (B, T - 1, N, 4), see `track`
        guide       (B, T - 1, 5)             confidence  (B, T - 1)
        seconds     (B, T - 1)                camera      (B, 4) fx, fy, cx, cy as ingested
        recording   (B,)                      frame       (B, T) numbers of the frames
        travel      (B, 2) the column and the horizon of the `TravelPoint`
        """
        starts, clips = zip(*map(self._intact, numbers), strict=True)
        owners = [self.shards.owner(start) for start in starts]
        masks = {owner: self.shards.mask(owner) for owner in set(owners)}
        batch = {
            "frames": [[sample.image for sample in clip] for clip in clips],
            "mask": [masks[owner] for owner in owners],
            "tracks": [[sample.tracks for sample in clip[:-1]] for clip in clips],
            "guide": [[sample.row["guide"] for sample in clip[:-1]] for clip in clips],
            "confidence": [[sample.row["confidence"] for sample in clip[:-1]] for clip in clips],
            "seconds": np.abs(np.diff([[sample.row["time"] for sample in clip] for clip in clips])).astype("f4"),
            "camera": np.array([astuple(self.shards.recordings[owner].camera) for owner in owners], "f4"),
            "travel": np.array([astuple(self.shards.recordings[owner].travel) for owner in owners], "f4"),
            "recording": owners,
            "frame": np.add.outer(starts, range(self.length)),
        }
        return {name: torch.from_numpy(np.asarray(values)) for name, values in batch.items()}

    def _intact(self, number: int) -> tuple[int, list[Sample]]:
        for later in range(len(self)):
            clip = (int(number) + later) % len(self)
            stretch = self._first_clips.searchsorted(clip, "right") - 1
            start = int(self._first_frames[stretch] + clip - self._first_clips[stretch])
            if samples := self.shards.samples(start, self.length):
                return start, samples
        raise UserError(f"{self.shards.name}: has no intact clip left on one side of the split; ingest it again")
