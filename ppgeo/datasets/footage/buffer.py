"""Keeps a decoded recording on disk, so that it can be visited twice while memory stays flat."""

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
"""A frame whose gray levels span less than this shows nothing."""
_KEPT_BYTES = 100_000_000


class DiskBuffer:
    """An append-only list of byte strings in a temporary file."""

    def __init__(self, folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._ends = array("q", [0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def append(self, data: bytes) -> None:
        self._file.seek(self._ends[-1])
        self._ends.append(self._ends[-1] + self._file.write(data))

    def __getitem__(self, index: int) -> bytes:
        self._file.seek(self._ends[index])
        return self._file.read(self._ends[index + 1] - self._ends[index])


class FrameBuffer(DiskBuffer):
    """The distinct frames of a recording. Repeats of the frame before are only noted."""

    size: Size
    times: Array
    """(N,) seconds."""
    blank: Array
    """(N,) bool: black, white or covered."""
    repeat_times: Array
    signatures: Array
    """(N, 32)."""

    def fill(self, frames: Iterable[Frame]) -> Self:
        times, repeats, blank = array("d"), array("d"), array("b")
        previous: Image | None = None
        signatures = bytearray()
        self._decoded: dict[int, Image] = {}
        for time, image in frames:
            self.size = images.image_size(image)
            gray = images.to_gray(image)
            thumbnail = images.resize(gray, (self.size[0] // 4 or 1, self.size[1] // 4 or 1))
            is_blank = _is_blank(thumbnail)
            if not is_blank and previous is not None and _is_repeat(previous, thumbnail):
                repeats.append(time)
                continue
            previous = thumbnail
            times.append(time)
            blank.append(is_blank)
            signatures += signature(gray).tobytes()
            self.append(images.encode(image, quality=96))
        self.times, self.repeat_times, self.blank = np.array(times), np.array(repeats), np.array(blank, bool)
        self.signatures = np.frombuffer(signatures, np.int8).reshape(-1, SIGNATURE_LENGTH)
        return self

    @property
    def interval(self) -> float:
        return typical_interval(self.times)

    def image(self, index: int) -> Image:
        """Do not change it: the first frames asked for are kept, which for a short recording is all of them."""
        image = self._decoded[index] if index in self._decoded else images.decode(self[index])
        assert image is not None
        if len(self._decoded) * image.nbytes < _KEPT_BYTES:
            self._decoded[index] = image
        return image


def _is_blank(thumbnail: Image) -> bool:
    # Percentiles, so that a timestamp on a black frame does not count as a picture.
    cumulative = np.bincount(thumbnail.ravel(), minlength=256).cumsum() / thumbnail.size
    dark, bright = np.searchsorted(cumulative, (0.04, 0.96))
    return bool(bright - dark < BLANK_CONTRAST)


def _is_repeat(first: Image, second: Image) -> bool:
    difference = cv2.absdiff(first, second)
    return bool(difference.max() <= 4 and difference.mean() < 0.4)
