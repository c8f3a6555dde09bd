"""Frames a new recording the way a model's training footage was framed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ppgeo.core.serialization import TensorFile
from ppgeo.datasets.analysis.calibration import calibrate_prefix, working_width
from ppgeo.datasets.footage.base import Footage, Frame
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera, parse_camera
from ppgeo.imaging.framing import Box, Framing, parse_crop
from ppgeo.imaging.images import resize_mask
from ppgeo.imaging.signatures import SamplesText
from ppgeo.imaging.travel_point import TravelPoint


@dataclass(frozen=True)
class TrainingRecording:
    """What a model remembers of one recording that it was trained on."""

    id: str
    framing: Framing
    camera: Camera
    travel: TravelPoint
    gap: float
    cropped_by_user: bool
    footage_samples: SamplesText = ""


@dataclass(frozen=True)
class FramedFootage:
    footage: Footage
    framing: Framing
    camera: Camera
    """For the cropped frames."""
    travel: TravelPoint
    """In the cropped frames."""
    mask: Array
    """Bool, at the network's size: false on fixtures."""
    gap: float
    """Seconds between frames that the pose network is used to."""

    @property
    def horizon(self) -> float:
        """As a share of the cropped frames' height."""
        return self.travel.horizon

    def frames(self, width: int | None = None) -> Iterator[Frame]:
        """All raw frames, `width` pixels wide or as wide as the network needs."""
        return self.footage.frames(width=width or working_width(self.framing.size, self.framing.crop))

    def batches(self, size: int, width: int | None = None) -> Iterator[tuple[list[Frame], Image]]:
        """Raw frames with their network inputs (B, H, W, 3)."""
        frames = self.frames(width)
        while batch := list(islice(frames, size)):
            yield batch, np.stack([self.framing.apply(frame.image) for frame in batch])


def frame_for_model(
    footage: Footage, model: TensorFile, crop: str | None = None, camera: str | None = None
) -> FramedFootage:
    """For a geometry model."""
    known = model.field("recordings", list[TrainingRecording])
    return frame_footage(footage, model.field("size", tuple[int, int]), known, crop, camera)


def frame_footage(
    footage: Footage,
    size: Size,
    known: Sequence[TrainingRecording],
    crop: str | Box | None = None,
    camera: str | None = None,
) -> FramedFootage:
    """`known` describes the model's training recordings; `crop` and `camera` are the user's, as at ingest."""
    box = parse_crop(crop, footage.size, footage.name) if isinstance(crop, str) else crop
    calibration = parse_camera(camera, footage.size, footage.name) if camera else None
    seen = calibrate_prefix(footage, box, calibration)
    framing, lens, travel, gap = seen.framing(footage.size, size), seen.camera, seen.travel, seen.gap
    identifier = footage.fingerprint()
    for recording in sorted(known, key=lambda recording: recording.id != identifier):
        theirs = recording.framing
        their_lens = recording.camera.uncropped(theirs.crop)
        their_travel = recording.travel.uncropped(theirs.crop)
        slack = 4 if recording.cropped_by_user else 1.5
        alike = not seen.moving or seen.travel.same_mount(their_travel, slack)
        if recording.id == identifier or (alike and theirs.fits(footage.size)):
            framing = Framing(footage.size, theirs.crop, size)
            lens = lens if calibration else their_lens
            travel = travel if seen.moving else their_travel
            gap = recording.gap if recording.id == identifier or not seen.moving else gap
            break
    if box:
        framing = Framing(footage.size, box, size)
    mask = resize_mask(framing.crop.cut(seen.mask), size) > 0
    return FramedFootage(footage, framing, lens.cropped(framing.crop), travel.cropped(framing.crop), mask, gap)
