"""A pinhole camera, in fractions of the image."""

import math
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from pydantic import model_validator

from ppgeo.core.errors import require
from ppgeo.imaging.arrays import Array, Size
from ppgeo.imaging.framing import Box, parse_numbers

FIELD_OF_VIEW_DEGREES = (10, 160)


@dataclass(frozen=True)
class Camera:
    """A pinhole camera in shares of the image's width (fx, cx) and height (fy, cy): resizing leaves it as it is."""

    fx: float
    fy: float
    cx: float
    cy: float

    @classmethod
    def with_square_pixels(cls, focal: float, centre: tuple[float, float], size: Size) -> Self:
        return cls(focal, focal * size[1] / size[0], *centre)

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        if not (min(self.fx, self.fy) > 1e-3 and all(abs(value) < 1e3 for value in astuple(self))):
            raise ValueError("its camera is impossible")
        return self

    @property
    def field_of_view(self) -> float:
        """Horizontal, in degrees."""
        return math.degrees(2 * math.atan(0.5 / self.fx))

    def cropped(self, box: Box) -> "Camera":
        cx, cy = (self.cx - box.left) / box.width, (self.cy - box.top) / box.height
        return Camera(self.fx / box.width, self.fy / box.height, cx, cy)

    def uncropped(self, box: Box) -> "Camera":
        cx, cy = box.left + self.cx * box.width, box.top + self.cy * box.height
        return Camera(self.fx * box.width, self.fy * box.height, cx, cy)

    def rays(self, points: Array) -> Array:
        """Image shares (..., 2) to x/z and y/z (..., 2)."""
        return np.asarray((points - (self.cx, self.cy)) / (self.fx, self.fy))


def parse_camera(text: str, frame_size: Size, name: str) -> Camera:
    """`text` is FX,FY,CX,CY in pixels of the raw frame, as OpenCV calibrates them."""
    fx, fy, cx, cy = parse_numbers(text, ",", 4, f"--camera {text}: must be FX,FY,CX,CY in pixels")
    height, width = frame_size
    camera = Camera(fx / width, fy / height, (cx + 0.5) / width, (cy + 0.5) / height)
    low, high = FIELD_OF_VIEW_DEGREES
    require(
        min(astuple(camera)) > 0.02
        and low <= camera.field_of_view <= high
        and 0.5 <= fx / fy <= 2
        and max(camera.cx, camera.cy) < 1,
        f"{name}: --camera {text} is impossible for {width}x{height} frames; give FX,FY,CX,CY in their pixels",
    )
    return camera
