"""How a recording's frames become network inputs, and what that does to its camera."""

import math
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from pydantic import model_validator

from ppgeo.datasets.arrays import Array, Image, Size
from ppgeo.datasets.images import MAX_SIDE, resize, size_of
from ppgeo.errors import UserError, require

HORIZON_ROW = 0.3
"""Where the crop puts the horizon, as a share of its height."""
FIELD_OF_VIEW_DEGREES = (10, 160)
SIDE_LIMITS = (64, 2048)


@dataclass(frozen=True)
class Box:
    """Edges as shares of the frame's height and width."""

    top: float = 0.0
    bottom: float = 1.0
    left: float = 0.0
    right: float = 1.0

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def width(self) -> float:
        return self.right - self.left

    def slices(self, size: Size) -> tuple[slice, slice]:
        height, width = size
        rows = slice(round(self.top * height), round(self.bottom * height))
        return rows, slice(round(self.left * width), round(self.right * width))

    def cut(self, image: Array) -> Array:
        return image[self.slices(size_of(image))]

    def snapped(self, size: Size) -> "Box":
        """The box on whole pixels of an image of `size`."""
        rows, columns = self.slices(size)
        return Box(rows.start / size[0], rows.stop / size[0], columns.start / size[1], columns.stop / size[1])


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


@dataclass(frozen=True)
class Framing:
    frame_size: Size
    """The raw frame, upright and with square pixels."""
    crop: Box
    size: Size
    """The network's input."""

    def apply(self, image: Image) -> Image:
        """Crops and resizes a raw frame, or a scaled copy of one."""
        return resize(self.crop.cut(image), self.size)

    def restore(self, values: Array, size: Size) -> Array:
        """Puts a float map of the crop back into a whole frame of `size`, with NaN around it."""
        whole = np.full(size, np.nan, np.float32)
        inside = self.crop.cut(whole)
        inside[:] = resize(values, size_of(inside))
        return whole

    def fits(self, frame_size: Size) -> bool:
        """Whether frames of `frame_size` have this framing's shape, at any resolution."""
        return math.isclose(frame_size[1] / frame_size[0], self.frame_size[1] / self.frame_size[0], rel_tol=0.02)

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        sides = (*self.frame_size, *self.size)
        if not (
            min(self.crop.height, self.crop.width) > 0
            and all(-1e-6 < edge < 1.001 for edge in astuple(self.crop))
            and 0 < min(sides) <= max(sides) <= MAX_SIDE
            and min(self.size) >= SIDE_LIMITS[0]
        ):
            raise ValueError("its crop or size is impossible")
        return self


def crop_around_horizon(picture: Box, horizon: float, frame_size: Size, size: Size) -> Box:
    """The picture's full width, and as many rows as keep pixels square at `size`; all rows if there are fewer."""
    height = min(picture.height, picture.width * frame_size[1] / frame_size[0] * size[0] / size[1])
    top = min(max(horizon - HORIZON_ROW * height, picture.top), picture.bottom - height)
    return Box(top, top + height, picture.left, picture.right)


def parse_size(text: str) -> Size:
    height, width = _numbers(text.lower(), "x", 2, f"--size {text}: must be HEIGHTxWIDTH, such as 160x320")
    low, high = SIDE_LIMITS
    require(
        all(side.is_integer() and low <= side <= high for side in (height, width)),
        f"--size {text}: each side must be a whole number from {low} to {high}",
    )
    return int(height), int(width)


def parse_crop(text: str, frame_size: Size, name: str) -> Box:
    """`text` gives what to cut from each edge: pixels, or shares of the frame if all are below 1."""
    margins = _numbers(text, ",", 4, f"--crop {text}: must be TOP,BOTTOM,LEFT,RIGHT, such as 60,25,0,0")
    height, width = frame_size
    top, bottom, left, right = np.divide(margins, 1 if max(margins) < 1 else (height, height, width, width)).tolist()
    box = Box(top, 1 - bottom, left, 1 - right)
    require(
        box.height * height >= 16 and box.width * width >= 16,
        f"{name}: --crop {text} leaves nothing of its {width}x{height} frames (it gives what to cut from each edge)",
    )
    return box


def parse_camera(text: str, frame_size: Size, name: str) -> Camera:
    """`text` is FX,FY,CX,CY in pixels of the raw frame, as OpenCV calibrates them."""
    fx, fy, cx, cy = _numbers(text, ",", 4, f"--camera {text}: must be FX,FY,CX,CY in pixels")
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


def _numbers(text: str, separator: str, count: int, complaint: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(separator)]
    except ValueError:
        raise UserError(complaint) from None
    require(len(numbers) == count and all(0 <= number < math.inf for number in numbers), complaint)
    return numbers
