"""Temporary storage on disk, so that a long recording can be decoded once and read many times in constant memory."""

import tempfile
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.sequence import typical_interval
from ppgeo.imaging import images
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.signatures import SIGNATURE_LENGTH, signature

BLANK_CONTRAST = 6
"""A frame whose gray levels (0 to 255) span less than this counts as blank."""
# A frame repeats the one before if their thumbnails differ by no more than this, in gray levels.
_REPEAT_MAX_DIFFERENCE = 4
_REPEAT_MEAN_DIFFERENCE = 0.4
_THUMBNAIL_DOWNSCALE = 4
_JPEG_QUALITY = 96
_CACHE_BYTES = 100_000_000
"""The memory that a `FrameBuffer` may spend on decoded frames."""


class DiskBuffer:
    """An append-only list of byte strings in a temporary file. Use it in a `with` block, which deletes the file.

    Args:
        folder: Where to put the file. By default, the system's temporary folder.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._offsets = array("q", [0])  # Item i lies between offsets i and i + 1.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append(self, data: bytes) -> None:
        """Write `data` as the last item."""
        start = self._offsets[-1]
        self._file.seek(start)
        written = self._file.write(data)
        self._offsets.append(start + written)

    def __getitem__(self, index: int) -> bytes:
        start = self._offsets[index]
        self._file.seek(start)
        return self._file.read(self._offsets[index + 1] - start)


class FrameBuffer(DiskBuffer):
    """The N distinct frames of a recording, stored as JPEGs. `fill` sets the attributes.

    A frame that repeats the one before it is not stored; only its time is kept.
    """

    size: Size
    """The frames' height and width."""
    times: Array
    """The time of each stored frame in seconds, shape (N,)."""
    blank: Array
    """True for each frame that is black, white or covered, shape (N,)."""
    repeat_times: Array
    """The times of the repeated frames that were dropped, in seconds."""
    signatures: Array
    """A small descriptor of each frame, by which copies of the footage are recognised, int8 of shape (N, 32)."""

    def fill(self, frames: Iterable[Frame]) -> Self:
        """Store `frames` in this empty buffer, and return it."""
        times = array("d")
        repeat_times = array("d")
        blank = array("b")
        signatures = bytearray()
        previous_thumbnail: Image | None = None
        self._cache: dict[int, Image] = {}
        for time, image in frames:
            self.size = images.image_size(image)
            gray = images.to_gray(image)
            thumbnail = _thumbnail(gray)
            is_blank = _is_blank(thumbnail)
            if not is_blank and previous_thumbnail is not None and _is_repeat(previous_thumbnail, thumbnail):
                repeat_times.append(time)
                continue
            previous_thumbnail = thumbnail
            times.append(time)
            blank.append(is_blank)
            signatures += signature(gray).tobytes()
            self.append(images.encode(image, quality=_JPEG_QUALITY))
        self.times = np.array(times)
        self.repeat_times = np.array(repeat_times)
        self.blank = np.array(blank, bool)
        self.signatures = np.frombuffer(signatures, np.int8).reshape(-1, SIGNATURE_LENGTH)
        return self

    @property
    def interval(self) -> float:
        """The median time between stored frames, in seconds."""
        return typical_interval(self.times)

    def image(self, index: int) -> Image:
        """Return a stored frame as uint8 RGB (H, W, 3). Do not modify it, as it may be cached.

        The first frames that are asked for stay in memory, which for a short recording is all of them.
        """
        if index in self._cache:
            return self._cache[index]
        image = images.decode(self[index])
        assert image is not None
        if len(self._cache) * image.nbytes < _CACHE_BYTES:
            self._cache[index] = image
        return image


def _thumbnail(gray: Image) -> Image:
    height, width = images.image_size(gray)
    return images.resize(gray, (max(1, height // _THUMBNAIL_DOWNSCALE), max(1, width // _THUMBNAIL_DOWNSCALE)))


def _is_blank(thumbnail: Image) -> bool:
    # Percentiles, so that a timestamp on a black frame does not count as a picture.
    histogram = np.bincount(thumbnail.ravel(), minlength=256)
    cumulative = histogram.cumsum() / thumbnail.size
    dark, bright = np.searchsorted(cumulative, (0.04, 0.96))
    return bool(bright - dark < BLANK_CONTRAST)


def _is_repeat(first: Image, second: Image) -> bool:
    difference = cv2.absdiff(first, second)
    return bool(difference.max() <= _REPEAT_MAX_DIFFERENCE and difference.mean() < _REPEAT_MEAN_DIFFERENCE)
