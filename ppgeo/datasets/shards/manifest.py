"""The manifest of a shards folder: which recordings it holds, and which of their frames are for validation.

Neighbouring frames are nearly the same, so a random split would leak training frames into validation. With enough
recordings, whole ones are held out. Otherwise the end of each is, behind a gap of frames that neither side uses.
"""

import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import model_validator

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath, existing_path
from ppgeo.datasets.shards.index import INDEX_NAME, parse_index
from ppgeo.imaging.arrays import Array, Size
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Framing
from ppgeo.imaging.signatures import SamplesText
from ppgeo.imaging.travel_point import TravelPoint

MANIFEST_NAME = "manifest.json"
MASK_NAME = "mask.png"
"""A recording's ego mask, at the size of the stored frames."""
MIN_SPAN_FRAMES = 5
"""The fewest consecutive frames of clean driving that are worth storing."""
VALIDATION_FRACTION = 0.1
"""Of all frames, the fraction that the split aims to hold out."""
SPLIT_GAP_SECONDS = 2.0
"""The unused time between the training frames and the validation frames of one recording."""
_MIN_RECORDINGS_TO_HOLD_OUT_WHOLE = 5
_MAX_OVERSHOOT = 2.1
"""Whole recordings that are held out may add up to this many times `VALIDATION_FRACTION`."""
_MIN_TRAINING_FRACTION = 0.6
"""A recording is split by time only if this much of it is left for training."""


@dataclass(frozen=True)
class Recording:
    """The stored description of one camera's footage in a shards folder."""

    id: str
    """A fingerprint of the source's content. It names the recording's files."""
    name: str
    """The source's path, for messages and the report."""
    framing: Framing
    """How the raw frames were cropped and resized."""
    camera: Camera
    """Of the stored, cropped frames."""
    travel: TravelPoint
    """Where the vehicle heads on a straight road, in the same frames."""
    focal_source: str
    """Where the focal length comes from: "given", "stated" by the recording, "estimated" or "assumed"."""
    gap: float
    """Seconds between consecutive frames of a clip."""
    backwards: bool
    """Whether the frames are stored in reverse, so that a rear camera's footage seems to drive forwards."""
    shards: list[str]
    """The names of its tar files."""
    frames_kept: int
    frames_dropped: dict[str, int]
    """The number of frames for each reason, such as "parked"."""
    turn_share: float
    """The fraction of the kept frames in which the vehicle turns."""
    options: dict[str, str | None]
    """The `crop` and the `camera` that the user gave."""
    train_until: float | None = None
    """Frames before this time, in seconds, are for training. None means all of them."""
    validate_from: float | None = None
    """Frames from this time on, in seconds, are for validation. None means none of them."""
    footage_samples: SamplesText = ""
    """Signatures of a few frames, by which the footage is recognised in another file. See `imaging.signatures`."""

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        # These become paths, which must stay inside the folder.
        if not all(re.fullmatch(r"\w[\w.-]*", name) for name in (self.id, *self.shards)):
            raise ValueError("it names a file outside the folder")
        seconds = [self.gap, self.train_until or 0, self.validate_from or 0]
        if not (self.gap > 0 and np.isfinite(seconds).all()):
            raise ValueError("a recording's gap or split is impossible")
        if "crop" not in self.options:
            raise ValueError("a recording's options have no crop")
        return self

    def relative_path(self, name: str) -> str:
        """Return the path of the recording's file `name` inside the shards folder, with forward slashes."""
        return self.file(Path(), name).as_posix()

    def file(self, folder: Path, name: str) -> Path:
        """Return the path of the recording's file `name`, given the shards `folder`."""
        return recording_folder(folder, self.id) / name

    def index(self, folder: Path) -> Array:
        """Read the recording's index from the shards `folder`: a record of `INDEX_ROW` for each stored frame."""
        path = existing_path(self.file(folder, INDEX_NAME))
        return parse_index(path.read_bytes(), self.frames_kept, str(path))

    def in_split(self, times: Array, validation: bool) -> Array:
        """Return whether (N,) the frames at `times` (N,) are for `validation`, or else whether for training."""
        if validation:
            return times >= (np.inf if self.validate_from is None else self.validate_from)
        return times < (np.inf if self.train_until is None else self.train_until)


@dataclass(frozen=True)
class Manifest:
    """The table of contents of a shards folder."""

    size: Size
    """Of all stored frames."""
    fps: float | None
    """The user's `--fps`. None if each recording has its own frame gap."""
    recordings: list[Recording]

    @classmethod
    def read(cls, folder: StrPath) -> Self:
        """Read the manifest of a shards folder on disk."""
        path = existing_path(folder) / MANIFEST_NAME
        require(path.is_file(), f"{folder}: is not a shards folder; make one with `ppgeo ingest`")
        return cls.parse(path.read_bytes(), str(path))

    @classmethod
    def parse(cls, text: bytes, name: str) -> Self:
        """Parse and check the JSON `text` of a manifest. `name` is its file's name, for messages."""
        return serialization.load(cls, serialization.parse(text, "shards", name), name)

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        if any(recording.framing.size != self.size or recording.frames_kept < 1 for recording in self.recordings):
            raise ValueError("a recording is empty, or has another size")
        return self

    def write(self, folder: Path) -> None:
        """Write the manifest into the shards `folder`."""
        serialization.write_json(folder / MANIFEST_NAME, "shards", asdict(self))

    def extended(self, new: list[Recording], folder: Path) -> Manifest:
        """Return a manifest that also has the `new` recordings, divided between training and validation.

        Frames that are already here never change sides.

        Args:
            new: Recordings that are not yet split.
            folder: The shards folder, which holds the indices of the old and the new recordings.
        """
        held_out_frames = sum(_count_validation_frames(recording, folder) for recording in self.recordings)
        total_frames = sum(recording.frames_kept for recording in self.recordings + new)
        wanted_frames = VALIDATION_FRACTION * total_frames
        max_frames = _MAX_OVERSHOOT * VALIDATION_FRACTION * total_frames

        held_out_ids: set[str] = set()
        if len(self.recordings) + len(new) >= _MIN_RECORDINGS_TO_HOLD_OUT_WHOLE:
            for recording in sorted(new, key=lambda recording: recording.id):
                if held_out_frames < wanted_frames and held_out_frames + recording.frames_kept <= max_frames:
                    held_out_frames += recording.frames_kept
                    held_out_ids.add(recording.id)

        added = []
        for recording in new:
            if recording.id in held_out_ids:
                added.append(replace(recording, train_until=0.0, validate_from=0.0))
            elif held_out_frames < wanted_frames / 2:
                added.append(_split_by_time(recording, folder))
            else:
                added.append(recording)
        return replace(self, recordings=self.recordings + added)


def recording_folder(folder: Path, identifier: str) -> Path:
    """Return where in the shards `folder` a recording's index, mask and other small files lie."""
    return folder / "recordings" / identifier


def _count_validation_frames(recording: Recording, folder: Path) -> int:
    times = recording.index(folder)["time"]
    return int(recording.in_split(times, validation=True).sum())


def _split_by_time(recording: Recording, folder: Path) -> Recording:
    """Hold out the recording's end, behind a gap, if that leaves most of it for training."""
    times = np.sort(recording.index(folder)["time"])
    latest_start_for_a_clip = times[-1] - (MIN_SPAN_FRAMES + 1) * recording.gap
    validate_from = min(np.quantile(times, 1 - VALIDATION_FRACTION), latest_start_for_a_clip)
    train_until = validate_from - max(SPLIT_GAP_SECONDS, 2 * recording.gap)
    if (times < train_until).mean() < _MIN_TRAINING_FRACTION:
        return recording
    return replace(recording, train_until=float(train_until), validate_from=float(validate_from))
