"""Reads batches of clips, which are short runs of consecutive frames, from shards."""

from collections.abc import Iterable
from dataclasses import astuple

import numpy as np
import torch
from torch import Tensor

from ppgeo.core.errors import UserError
from ppgeo.datasets.shards.reader import Shards, StoredFrame


class Clips:
    """All clips of one length on one side of the split, numbered from 0.

    Clips overlap: one starts at every frame that has enough frames after it. None crosses a break in the driving.

    Args:
        shards: Where the frames are.
        length: Frames in a clip.
        validation: Whether to take the validation side of the split, and not the training side.
    """

    def __init__(self, shards: Shards, length: int, validation: bool = False) -> None:
        self.shards = shards
        self.length = length
        stretches = shards.stretches[shards.stretches["validation"] == validation]
        clip_counts = np.maximum(stretches["frame_count"] - length + 1, 0)
        # For each stretch of consecutive frames, the numbers of its first frame and of its first clip.
        self._first_frames = stretches["first_frame"]
        self._first_clips = np.append(0, clip_counts.cumsum())

    def __len__(self) -> int:
        return int(self._first_clips[-1])

    def read(self, numbers: Iterable[int]) -> dict[str, Tensor]:
        """Read the clips with these `numbers`. The next intact clip stands in for a damaged one.

        Returns:
            A batch of B clips, each of T frames and so of T - 1 pairs of neighbouring frames:

            - `frames`: uint8 RGB (B, T, H, W, 3).
            - `mask`: bool (B, H, W), the ego mask. It is false on what is fixed to the camera.
            - `tracks`: (B, T - 1, N, 4), each pair's corner tracks, as `track` returns them.
            - `guide`: (B, T - 1, 5), the motion that was solved from those tracks, as in `PairMotion`.
            - `confidence`: (B, T - 1), how far to trust that motion, from 0 to 1.
            - `seconds`: (B, T - 1), the time between the frames of each pair.
            - `camera`: (B, 4), fx, fy, cx and cy as ingested, in fractions of the image.
            - `travel`: (B, 2), the column and the horizon of the `TravelPoint`.
            - `recording`: (B,), the number of each clip's recording.
            - `frame`: (B, T), the numbers of the frames.
        """
        starts, clips = zip(*map(self._read_next_intact, numbers), strict=True)
        recording_numbers = [self.shards.recording_number(start) for start in starts]
        recordings = [self.shards.recordings[number] for number in recording_numbers]
        masks = {number: self.shards.mask(number) for number in set(recording_numbers)}
        times = [[frame.row["time"] for frame in clip] for clip in clips]
        # What describes a pair is stored with its first frame.
        batch = {
            "frames": [[frame.image for frame in clip] for clip in clips],
            "mask": [masks[number] for number in recording_numbers],
            "tracks": [[frame.tracks for frame in clip[:-1]] for clip in clips],
            "guide": [[frame.row["guide"] for frame in clip[:-1]] for clip in clips],
            "confidence": [[frame.row["confidence"] for frame in clip[:-1]] for clip in clips],
            "seconds": np.abs(np.diff(times)).astype(np.float32),
            "camera": np.array([astuple(recording.camera) for recording in recordings], np.float32),
            "travel": np.array([astuple(recording.travel) for recording in recordings], np.float32),
            "recording": recording_numbers,
            "frame": np.add.outer(starts, range(self.length)),
        }
        return {name: torch.from_numpy(np.asarray(values)) for name, values in batch.items()}

    def _read_next_intact(self, number: int) -> tuple[int, list[StoredFrame]]:
        """Return the first frame's number, and the frames, of the first undamaged clip from `number` on."""
        for skipped in range(len(self)):
            clip = (int(number) + skipped) % len(self)
            stretch = self._first_clips.searchsorted(clip, "right") - 1
            start = int(self._first_frames[stretch] + clip - self._first_clips[stretch])
            frames = self.shards.read_frames(start, self.length)
            if frames:
                return start, frames
        raise UserError(f"{self.shards.name}: has no intact clip left on one side of the split; ingest it again")
