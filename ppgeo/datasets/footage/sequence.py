"""Recordings stored as one file per frame."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from ppgeo.core.errors import require
from ppgeo.datasets.footage.base import Footage, Frame, Sampler
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.images import decode_file, image_size, read_header, resize, shrunk_size

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
ASSUMED_FPS = 10.0
MAX_CAMERA_FPS = 250.0
_DATE_IN_NAME = re.compile(r"(20\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)(?:\D?(\d{1,9}))?$")
_EPOCH_IN_NAME = re.compile(r"(?<!\d)([12]\d{9})[._]?(\d{0,9})$")


def read_image(path: Path) -> Image | None:
    """None for a missing or damaged file."""
    return decode_file(path)


class ImageSequence(Footage):
    def __init__(
        self,
        path: Path,
        images: Sequence[Path],
        times: Array,
        load: Callable[[Path], Image | None] = read_image,
        name: str | None = None,
    ) -> None:
        """`times` (N,) are seconds, one for each of `images`, in order."""
        super().__init__(path, name)
        self.images, self.times, self.load = images, times, load

    def files(self) -> Sequence[Path]:
        return self.images

    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]:
        sampler = Sampler(fps, typical_interval(self.times))
        size: Size | None = None
        for path, time in zip(self.images, self.times.tolist(), strict=True):
            if not sampler.wants(time):
                continue
            image = self.load(path)
            if image is None:
                self.damaged += 1
                continue
            if size is None:
                size = image_size(image)
                self.check_size(size)
            require(
                image_size(image) == size,
                f"{path}: is {image.shape[1]}x{image.shape[0]}, but the frames before it are {size[1]}x{size[0]}",
            )
            yield Frame(time, resize(image, shrunk_size(size, width)))


def typical_interval(times: Array) -> float:
    return float(np.median(np.diff(times))) if len(times) > 1 else 1 / ASSUMED_FPS


def frame_times(stamps: Sequence[float | None], fps: float = ASSUMED_FPS, numbers: Array | None = None) -> Array:
    """Seconds from the first frame: by `stamps` if a camera could have made them, else by their `numbers` at `fps`."""
    times = np.array(stamps, float)
    steps = np.diff(times)
    if not (len(steps) and np.isfinite(times).all() and np.median(steps) >= 1 / MAX_CAMERA_FPS):
        return np.arange(len(times)) / fps if numbers is None else (numbers - numbers[0]) / fps
    # A clock that stalls or is set back still leaves the frames in order.
    steps = np.where(steps > 0, steps, np.median(steps))
    return np.concatenate([[0.0], np.cumsum(steps)])


def time_in_name(path: Path) -> float | None:
    """Seconds since 1970 from a name such as `1479425441182877835` or `center_2016_12_01_13_30_48_287`."""
    if match := _DATE_IN_NAME.search(path.stem):
        year, month, day, hour, minute, second = map(int, match.groups()[:6])
        try:
            whole = datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
        except ValueError:
            return None
        return whole + float(f"0.{match[7] or 0}")
    match = _EPOCH_IN_NAME.search(path.stem)
    return float(f"{match[1]}.{match[2] or 0}") if match else None


def is_depth_map(path: Path, anywhere: bool = False) -> bool:
    """A 16-bit gray image, in a place named for depth unless `anywhere`: some cameras record such images too."""
    try:
        with path.open("rb") as stream:
            header = read_header(stream)
    except OSError:
        return False
    is_named_for_depth = "depth" in "/".join(path.absolute().parts[-5:]).lower()
    return header is not None and header.mode.startswith("I") and (anywhere or is_named_for_depth)
