"""The crop and resize that turn a recording's raw frames into network inputs, and the options that set them."""

import math
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from pydantic import model_validator

from ppgeo.core.errors import UserError, require
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.images import MAX_SIDE, image_size, resize

HORIZON_ROW = 0.3
"""Where an automatic crop puts the horizon, as a fraction of the crop's height from its top."""
SIDE_LIMITS = (64, 2048)
"""The smallest and the largest height or width of a network input, in pixels."""
_MIN_CROP_SIDE = 16
"""The fewest rows and columns of the raw frame that `--crop` must leave."""
_ASPECT_RATIO_TOLERANCE = 0.02
"""The relative difference up to which two aspect ratios count as the same."""


@dataclass(frozen=True)
class Box:
    """A rectangle in a frame. The default is the whole frame.

    Its edges are fractions of the frame's height and width, measured from the top left corner, so it applies to the
    frame at any resolution.
    """

    top: float = 0.0
    bottom: float = 1.0
    left: float = 0.0
    right: float = 1.0

    @property
    def height(self) -> float:
        """The height, as a fraction of the frame's."""
        return self.bottom - self.top

    @property
    def width(self) -> float:
        """The width, as a fraction of the frame's."""
        return self.right - self.left

    def slices(self, size: Size) -> tuple[slice, slice]:
        """Return the rows and the columns that the box covers in an image of `size`.

        Example:
            >>> Box(top=0.25).slices((100, 200))
            (slice(25, 100, None), slice(0, 200, None))
        """
        height, width = size
        rows = slice(round(self.top * height), round(self.bottom * height))
        columns = slice(round(self.left * width), round(self.right * width))
        return rows, columns

    def cut(self, image: Array) -> Array:
        """Return the part of `image` (H, W, ...) inside the box. It is a view, so writing to it changes `image`."""
        return image[self.slices(image_size(image))]

    def snapped(self, size: Size) -> Box:
        """Return the box with its edges rounded to whole pixels of an image of `size`."""
        height, width = size
        rows, columns = self.slices(size)
        return Box(rows.start / height, rows.stop / height, columns.start / width, columns.stop / width)


@dataclass(frozen=True)
class Framing:
    """A crop followed by a resize, which turns one recording's raw frames into network inputs."""

    frame_size: Size
    """The height and width of the raw frame, upright and with square pixels."""
    crop: Box
    """The part of the raw frame that is kept."""
    size: Size
    """The height and width of the network's input."""

    def apply(self, image: Image) -> Image:
        """Crop and resize a raw frame, or a scaled copy of one."""
        return resize(self.crop.cut(image), self.size)

    def restore(self, values: Array, size: Size) -> Array:
        """Put a per-pixel prediction for the crop back in its place in the whole frame.

        Args:
            values: Floats that cover the crop, such as a depth map, shape (h, w).
            size: The height and width of the whole frame to return.

        Returns:
            A float32 array of shape `size`, with NaN outside the crop.
        """
        whole = np.full(size, np.nan, np.float32)
        inside = self.crop.cut(whole)
        inside[:] = resize(values, image_size(inside))
        return whole

    def fits(self, frame_size: Size) -> bool:
        """Return whether frames of `frame_size` have the aspect ratio of this framing's raw frames."""
        height, width = frame_size
        own_height, own_width = self.frame_size
        return math.isclose(width / height, own_width / own_height, rel_tol=_ASPECT_RATIO_TOLERANCE)

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        """Reject impossible values in a file. Only `serialization.load` runs this; the constructor does not."""
        crop_has_area = min(self.crop.height, self.crop.width) > 0
        crop_is_inside = all(-1e-6 < edge < 1.001 for edge in astuple(self.crop))
        sides = (*self.frame_size, *self.size)
        sizes_are_possible = 0 < min(sides) <= max(sides) <= MAX_SIDE and min(self.size) >= SIDE_LIMITS[0]
        if not (crop_has_area and crop_is_inside and sizes_are_possible):
            raise ValueError("its crop or size is impossible")
        return self


def crop_around_horizon(picture: Box, horizon: float, frame_size: Size, size: Size) -> Box:
    """Choose a crop that puts the horizon as near to `HORIZON_ROW` as it can.

    The crop has the picture's full width, and as many rows as keep pixels square when it is resized to `size`. If the
    picture has fewer rows than that, all are kept.

    Args:
        picture: The usable part of the frame, such as what lies inside black bars.
        horizon: The horizon's row, as a fraction of the frame's height.
        frame_size: The raw frame's height and width.
        size: The height and width of the network's input.
    """
    frame_height, frame_width = frame_size
    input_height, input_width = size
    undistorted_height = picture.width * frame_width / frame_height * input_height / input_width
    height = min(picture.height, undistorted_height)
    ideal_top = horizon - HORIZON_ROW * height
    top = min(max(ideal_top, picture.top), picture.bottom - height)
    return Box(top, top + height, picture.left, picture.right)


def parse_size(text: str) -> Size:
    """Parse the `--size` option, `HEIGHTxWIDTH`.

    Example:
        >>> parse_size("160x320")
        (160, 320)
    """
    height, width = parse_numbers(text.lower(), "x", 2, f"--size {text}: must be HEIGHTxWIDTH, such as 160x320")
    low, high = SIDE_LIMITS
    require(
        all(side.is_integer() and low <= side <= high for side in (height, width)),
        f"--size {text}: each side must be a whole number from {low} to {high}",
    )
    return int(height), int(width)


def parse_crop(text: str, frame_size: Size, name: str) -> Box:
    """Parse the `--crop` option, and return the part of the frame that it keeps.

    Args:
        text: `TOP,BOTTOM,LEFT,RIGHT`, the margins to cut off. They are pixels, or fractions if all are below 1.
        frame_size: The raw frame's height and width.
        name: The recording, for the error message.

    Example:
        >>> parse_crop("50,25,0,0", (100, 200), "drive.mp4")
        Box(top=0.5, bottom=0.75, left=0.0, right=1.0)
    """
    margins = parse_numbers(text, ",", 4, f"--crop {text}: must be TOP,BOTTOM,LEFT,RIGHT, such as 60,25,0,0")
    height, width = frame_size
    top, bottom, left, right = margins
    are_fractions = max(margins) < 1
    if are_fractions:
        box = Box(top, 1 - bottom, left, 1 - right)
    else:
        box = Box(top / height, 1 - bottom / height, left / width, 1 - right / width)
    require(
        box.height * height >= _MIN_CROP_SIDE and box.width * width >= _MIN_CROP_SIDE,
        f"{name}: --crop {text} leaves nothing of its {width}x{height} frames (it gives what to cut from each edge)",
    )
    return box


def parse_numbers(text: str, separator: str, count: int, message: str) -> list[float]:
    """Parse exactly `count` finite numbers that are not negative, or raise `UserError` with `message`.

    Example:
        >>> parse_numbers("1,2.5", ",", 2, "must be two numbers")
        [1.0, 2.5]
    """
    try:
        numbers = [float(part) for part in text.split(separator)]
    except ValueError:
        raise UserError(message) from None
    require(len(numbers) == count and all(0 <= number < math.inf for number in numbers), message)
    return numbers
