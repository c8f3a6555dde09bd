"""How a recording's frames become network inputs, and what that does to its camera."""

import math
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from pydantic import model_validator

from ppgeo.core.errors import UserError, require
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.images import MAX_SIDE, image_size, resize

HORIZON_ROW = 0.3
"""Where the crop puts the horizon, as a share of its height."""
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
        return image[self.slices(image_size(image))]

    def snapped(self, size: Size) -> "Box":
        """The box on whole pixels of an image of `size`."""
        rows, columns = self.slices(size)
        return Box(rows.start / size[0], rows.stop / size[0], columns.start / size[1], columns.stop / size[1])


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
        inside[:] = resize(values, image_size(inside))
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
    height, width = parse_numbers(text.lower(), "x", 2, f"--size {text}: must be HEIGHTxWIDTH, such as 160x320")
    low, high = SIDE_LIMITS
    require(
        all(side.is_integer() and low <= side <= high for side in (height, width)),
        f"--size {text}: each side must be a whole number from {low} to {high}",
    )
    return int(height), int(width)


def parse_crop(text: str, frame_size: Size, name: str) -> Box:
    """`text` gives what to cut from each edge: pixels, or shares of the frame if all are below 1."""
    margins = parse_numbers(text, ",", 4, f"--crop {text}: must be TOP,BOTTOM,LEFT,RIGHT, such as 60,25,0,0")
    height, width = frame_size
    top, bottom, left, right = np.divide(margins, 1 if max(margins) < 1 else (height, height, width, width)).tolist()
    box = Box(top, 1 - bottom, left, 1 - right)
    require(
        box.height * height >= 16 and box.width * width >= 16,
        f"{name}: --crop {text} leaves nothing of its {width}x{height} frames (it gives what to cut from each edge)",
    )
    return box


def parse_numbers(text: str, separator: str, count: int, complaint: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(separator)]
    except ValueError:
        raise UserError(complaint) from None
    require(len(numbers) == count and all(0 <= number < math.inf for number in numbers), complaint)
    return numbers
