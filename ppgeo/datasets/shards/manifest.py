"""What a shards folder holds, and which of it is kept back for validation."""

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
MIN_SPAN_FRAMES = 5
VALIDATION_SHARE = 0.1
SPLIT_GAP_SECONDS = 2.0


@dataclass(frozen=True)
class Recording:
    id: str
    name: str
    framing: Framing
    camera: Camera
    """For the stored, cropped frames."""
    travel: TravelPoint
    """In the same frames."""
    focal_source: str
    gap: float
    backwards: bool
    shards: list[str]
    frames_kept: int
    frames_dropped: dict[str, int]
    turn_share: float
    options: dict[str, str | None]
    """The crop and calibration that the user gave."""
    train_until: float | None = None
    validate_from: float | None = None
    footage_samples: SamplesText = ""
    """See `signatures`."""

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        # These become paths, which must stay inside the folder.
        if not all(re.fullmatch(r"\w[\w.-]*", name) for name in (self.id, *self.shards)):
            raise ValueError("it names a file outside the folder")
        ends = (self.train_until or 0, self.validate_from or 0)
        if not (self.gap > 0 and np.isfinite([self.gap, *ends]).all()):
            raise ValueError("a recording's gap or split is impossible")
        if "crop" not in self.options:
            raise ValueError("a recording's options have no crop")
        return self

    def member(self, name: str) -> str:
        """The path of one of its files inside the shards folder."""
        return (recording_folder(Path(), self.id) / name).as_posix()

    def file(self, folder: Path, name: str) -> Path:
        return recording_folder(folder, self.id) / name

    def index(self, folder: Path) -> Array:
        path = existing_path(self.file(folder, INDEX_NAME))
        return parse_index(path.read_bytes(), self.frames_kept, str(path))

    def in_split(self, times: Array, validation: bool) -> Array:
        if validation:
            return times >= (np.inf if self.validate_from is None else self.validate_from)
        return times < (np.inf if self.train_until is None else self.train_until)


@dataclass(frozen=True)
class Manifest:
    size: Size
    fps: float | None
    recordings: list[Recording]

    @classmethod
    def read(cls, folder: StrPath) -> Self:
        path = existing_path(folder) / MANIFEST_NAME
        require(path.is_file(), f"{folder}: is not a shards folder; make one with `ppgeo ingest`")
        return cls.parse(path.read_bytes(), str(path))

    @classmethod
    def parse(cls, text: bytes, name: str) -> Self:
        return serialization.load(cls, serialization.parse(text, "shards", name), name)

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        if any(recording.framing.size != self.size or recording.frames_kept < 1 for recording in self.recordings):
            raise ValueError("a recording is empty, or has another size")
        return self

    def write(self, folder: Path) -> None:
        serialization.write_json(folder / MANIFEST_NAME, "shards", asdict(self))

    def extended(self, new: list[Recording], folder: Path) -> "Manifest":
        """Adds recordings and splits them. Frames that are already here never change sides."""
        held = sum(int(old.in_split(old.index(folder)["time"], True).sum()) for old in self.recordings)
        total = sum(recording.frames_kept for recording in self.recordings + new)
        whole: set[str] = set()
        if len(self.recordings) + len(new) >= 5:
            for recording in sorted(new, key=lambda recording: recording.id):
                if held < VALIDATION_SHARE * total and held + recording.frames_kept <= 2.1 * VALIDATION_SHARE * total:
                    held += recording.frames_kept
                    whole.add(recording.id)
        split = [replace(r, train_until=0.0, validate_from=0.0) if r.id in whole else r for r in new]
        if held < VALIDATION_SHARE * total / 2:
            split = [r if r.id in whole else _split_by_time(r, folder) for r in split]
        return replace(self, recordings=self.recordings + split)


def recording_folder(folder: Path, identifier: str) -> Path:
    return folder / "recordings" / identifier


def _split_by_time(recording: Recording, folder: Path) -> Recording:
    """Holds out the end, behind a gap, if that leaves most of the recording for training."""
    times = np.sort(recording.index(folder)["time"])
    start = min(np.quantile(times, 1 - VALIDATION_SHARE), times[-1] - (MIN_SPAN_FRAMES + 1) * recording.gap)
    end = start - max(SPLIT_GAP_SECONDS, 2 * recording.gap)
    if (times < end).mean() < 0.6:
        return recording
    return replace(recording, train_until=float(end), validate_from=float(start))
