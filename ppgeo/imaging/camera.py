"""Pinhole camera intrinsics, in normalised image coordinates.

In these coordinates the top left corner of the image is (0, 0) and the bottom right corner is (1, 1), so resizing an
image leaves its camera unchanged. The camera's x axis points right, y down and z forwards.
"""

import logging
import math
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from pydantic import model_validator

from ppgeo.core.errors import require
from ppgeo.imaging.arrays import Array, Size
from ppgeo.imaging.framing import Box, parse_numbers

log = logging.getLogger(__name__)

FIELD_OF_VIEW_DEGREES = (10, 160)
"""The narrowest and the widest plausible horizontal field of view."""
_MAX_OFF_CENTRE = 0.075
"""How far from the middle a lens's principal point may lie, as a fraction of the frame's width or height."""
_MAX_ASPECT_CHANGE = 1.4
"""Between two sizes of one camera's frames. From 4:3 to 16:9 it is 1.33."""


@dataclass(frozen=True)
class Camera:
    """The focal lengths and principal point of a pinhole camera.

    `fx` and `cx` are fractions of the image's width, and `fy` and `cy` are fractions of its height.
    """

    fx: float
    fy: float
    cx: float
    cy: float

    @classmethod
    def with_square_pixels(cls, focal: float, centre: tuple[float, float], size: Size) -> Self:
        """Return the camera whose two focal lengths are equal when measured in pixels.

        Args:
            focal: The focal length, as a fraction of the image's width.
            centre: The principal point (cx, cy).
            size: The image's height and width.

        Example:
            >>> Camera.with_square_pixels(0.5, (0.5, 0.5), (100, 200))
            Camera(fx=0.5, fy=1.0, cx=0.5, cy=0.5)
        """
        height, width = size
        return cls(focal, focal * width / height, *centre)

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        """Reject impossible values in a file. Only `serialization.load` runs this; the constructor does not."""
        if not (min(self.fx, self.fy) > 1e-3 and all(abs(value) < 1e3 for value in astuple(self))):
            raise ValueError("its camera is impossible")
        return self

    @property
    def field_of_view(self) -> float:
        """The horizontal field of view, in degrees."""
        return math.degrees(2 * math.atan(0.5 / self.fx))

    def cropped(self, box: Box) -> Camera:
        """Convert this camera of a whole frame to the camera of its crop `box`.

        Example:
            >>> Camera(1.0, 1.0, 0.5, 0.5).cropped(Box(top=0.5))
            Camera(fx=1.0, fy=2.0, cx=0.5, cy=0.0)
        """
        cx = (self.cx - box.left) / box.width
        cy = (self.cy - box.top) / box.height
        return Camera(self.fx / box.width, self.fy / box.height, cx, cy)

    def uncropped(self, box: Box) -> Camera:
        """Convert this camera of the crop `box` to the camera of the whole frame. It is the inverse of `cropped`."""
        cx = box.left + self.cx * box.width
        cy = box.top + self.cy * box.height
        return Camera(self.fx * box.width, self.fy * box.height, cx, cy)

    def rays(self, points: Array) -> Array:
        """Return the directions of the rays through image points.

        Args:
            points: Normalised image coordinates (x, y), shape (..., 2).

        Returns:
            x/z and y/z in the camera's axes, shape (..., 2).
        """
        return np.asarray((points - (self.cx, self.cy)) / (self.fx, self.fy))


def parse_camera(text: str, frame_size: Size, name: str) -> Camera:
    """Parse the `--camera` option, and raise `UserError` if it is not plausible for these frames.

    Args:
        text: `FX,FY,CX,CY` in pixels of the raw frame, as OpenCV calibrates them.
        frame_size: The raw frame's height and width.
        name: The recording, for the error message.

    Example:
        >>> parse_camera("100,100,99.5,49.5", (100, 200), "drive.mp4")
        Camera(fx=0.5, fy=1.0, cx=0.5, cy=0.5)
    """
    fx, fy, cx, cy = parse_numbers(text, ",", 4, f"--camera {text}: must be FX,FY,CX,CY in pixels")
    height, width = frame_size
    # OpenCV's origin is the centre of the first pixel, and ours is its corner.
    camera = Camera(fx / width, fy / height, (cx + 0.5) / width, (cy + 0.5) / height)
    narrowest, widest = FIELD_OF_VIEW_DEGREES
    is_plausible = (
        min(astuple(camera)) > 0.02  # Smaller values were probably given as fractions, not as pixels.
        and narrowest <= camera.field_of_view <= widest
        and 0.5 <= fx / fy <= 2
        and max(camera.cx, camera.cy) < 1
    )
    require(
        is_plausible,
        f"{name}: --camera {text} is impossible for {width}x{height} frames; give FX,FY,CX,CY in their pixels",
    )
    _check_centre(camera, f"{name}: --camera {text}", frame_size)
    return camera


def _check_centre(camera: Camera, subject: str, frame_size: Size) -> None:
    """Refuse a camera that was calibrated at another frame size, and warn of one that may have been.

    A principal point lies near the middle of the frames that were calibrated. Resizing them moves it the same way
    along both axes. Any other offset may be right, as it is for frames that were cropped on one side.
    """
    offsets = (camera.cx - 0.5, camera.cy - 0.5)
    if max(map(abs, offsets)) <= _MAX_OFF_CENTRE:
        return
    height, width = frame_size
    mismatch = (
        f"{subject} has its centre in the middle of {2 * camera.cx * width - 1:.0f}x{2 * camera.cy * height - 1:.0f} "
        f"frames, but these are {width}x{height}"
    )
    is_off_on_both_axes = min(offsets) > _MAX_OFF_CENTRE or max(offsets) < -_MAX_OFF_CENTRE
    is_same_shape = 1 / _MAX_ASPECT_CHANGE < camera.cx / camera.cy < _MAX_ASPECT_CHANGE
    require(not (is_off_on_both_axes and is_same_shape), f"{mismatch}; scale all four numbers to that size")
    log.warning("%s; unless they were cropped, scale it to that size", mismatch)
