"""Crops a new recording the way a model's training footage was cropped.

A model keeps the crop and the camera of the recordings that it was trained on. New footage that is one of those
recordings, or that seems to come from the same camera on the same mount, gets that crop and camera again. Any other
footage is cropped around its own horizon, as it would be at ingest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ppgeo.core.serialization import TensorFile
from ppgeo.datasets.analysis.calibration import Calibration, calibrate_prefix, known_camera, working_width
from ppgeo.datasets.footage.base import Footage, Frame
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Box, Framing, parse_crop
from ppgeo.imaging.images import resize_mask
from ppgeo.imaging.signatures import SamplesText
from ppgeo.imaging.travel_point import TravelPoint

# Factors on the distance within which two points of travel count as those of one camera mount.
_MOUNT_TOLERANCE = 1.5
_MOUNT_TOLERANCE_WITH_USER_CROP = 4


@dataclass(frozen=True)
class TrainingRecording:
    """What a model file keeps of one recording that the model was trained on."""

    id: str
    """The footage's fingerprint."""
    framing: Framing
    camera: Camera
    """Of the cropped frames."""
    travel: TravelPoint
    """In the cropped frames."""
    gap: float
    """Seconds between the frames of its training clips."""
    cropped_by_user: bool
    """Whether the crop was given with `--crop`."""
    footage_samples: SamplesText = ""
    """Signatures of a few frames, by which the footage is recognised in another file."""


@dataclass(frozen=True)
class FramedFootage:
    """A recording, with the crop, the camera and the ego mask that a model needs to read it."""

    footage: Footage
    framing: Framing
    camera: Camera
    """Of the cropped frames."""
    travel: TravelPoint
    """In the cropped frames."""
    mask: Array
    """Bool (H, W) at the network's input size: false on what is fixed to the camera."""
    gap: float
    """Seconds between the frames of a pair that the pose network is used to."""

    @property
    def horizon(self) -> float:
        """The horizon's row, as a fraction of the cropped frames' height."""
        return self.travel.horizon

    def frames(self, width: int | None = None) -> Iterator[Frame]:
        """Decode all frames, uncropped, `width` pixels wide or by default as wide as the network needs."""
        return self.footage.frames(width=width or working_width(self.framing.size, self.framing.crop))

    def batches(self, size: int, width: int | None = None) -> Iterator[tuple[list[Frame], Image]]:
        """Yield the results of `frames`, up to `size` at a time, with their network inputs, uint8 (B, H, W, 3)."""
        frames = self.frames(width)
        while batch := list(islice(frames, size)):
            yield batch, np.stack([self.framing.apply(frame.image) for frame in batch])


def frame_for_model(
    footage: Footage, model: TensorFile, crop: str | None = None, camera: str | None = None
) -> FramedFootage:
    """Call `frame_footage` with the input size and the training recordings of a geometry (depth and pose) model."""
    known = model.field("recordings", list[TrainingRecording])
    size = model.field("size", tuple[int, int])
    return frame_footage(footage, size, known, crop, camera)


def frame_footage(
    footage: Footage,
    size: Size,
    known: Sequence[TrainingRecording],
    crop: str | Box | None = None,
    camera: str | None = None,
) -> FramedFootage:
    """Calibrate the start of `footage`, and choose its crop and its camera.

    Args:
        footage: The new recording.
        size: Of the network's input.
        known: The recordings that the model was trained on.
        crop: The user's `--crop`, which takes precedence over any other.
        camera: The user's `--camera`, which does too. Without it, a camera that the recording states is used, unless
            the model was trained on this very recording.
    """
    given_crop = parse_crop(crop, footage.size, footage.name) if isinstance(crop, str) else crop
    given_camera = known_camera(footage, camera)
    calibration = calibrate_prefix(footage, given_crop, given_camera)
    box = calibration.framing(footage.size, size).crop
    frame_camera = calibration.camera
    travel = calibration.travel
    gap = calibration.gap

    identifier = footage.fingerprint()
    match = _find_match(known, identifier, footage.size, calibration)
    if match is not None:
        box = match.framing.crop
        if not given_camera or (match.id == identifier and not camera):
            frame_camera = match.camera.uncropped(box)
        if not calibration.moving:
            travel = match.travel.uncropped(box)
        if match.id == identifier or not calibration.moving:
            gap = match.gap
    if given_crop:
        box = given_crop

    mask = resize_mask(box.cut(calibration.mask), size) > 0
    framing = Framing(footage.size, box, size)
    return FramedFootage(footage, framing, frame_camera.cropped(box), travel.cropped(box), mask, gap)


def _find_match(
    known: Sequence[TrainingRecording], identifier: str, frame_size: Size, calibration: Calibration
) -> TrainingRecording | None:
    """Return the training recording that is this footage, or else the first that seems to have the same camera."""
    for recording in known:
        if recording.id == identifier:
            return recording
    for recording in known:
        tolerance = _MOUNT_TOLERANCE_WITH_USER_CROP if recording.cropped_by_user else _MOUNT_TOLERANCE
        its_travel = recording.travel.uncropped(recording.framing.crop)
        # A vehicle that stands still has no point of travel to compare.
        may_be_same_mount = not calibration.moving or calibration.travel.same_mount(its_travel, tolerance)
        if may_be_same_mount and recording.framing.fits(frame_size):
            return recording
    return None
