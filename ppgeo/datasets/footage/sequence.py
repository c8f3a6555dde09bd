"""Recordings that are stored as one file per frame, and how to work out the times of their frames."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np

from ppgeo.core.errors import require
from ppgeo.datasets.footage.base import ASSUMED_FPS as ASSUMED_FPS
from ppgeo.datasets.footage.base import MAX_CAMERA_FPS, Footage, Frame, FrameSampler
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.images import check_size, decode_file, image_size, read_header, resize, shrunk_size

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
_MAX_STEPS_IN_A_HOLE = 10_000
"""A longer hole in the frames' numbers is shortened to this, so that a stray file's number gives no absurd time."""
_DATE_IN_NAME = re.compile(r"(20\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)(?:\D?(\d{1,9}))?$")
"""Year, month, day, hour, minute, second and optional decimals, at the end of a name."""
_UNIX_TIME_IN_NAME = re.compile(r"(?<!\d)([12]\d{9})[._]?(\d{0,9})$")
"""Ten digits of seconds since 1970 and optional decimals, at the end of a name."""


def read_image(path: Path) -> Image | None:
    """Read an image as uint8 RGB (H, W, 3), or return None if the file is missing or damaged."""
    return decode_file(path)


def has_image_suffix(path: Path) -> bool:
    """Return whether `path` is named like an image file."""
    return path.suffix.lower() in IMAGE_SUFFIXES


class ImageSequence(Footage):
    """A recording with one file for each frame. All frames must have the same size.

    Args:
        path: The folder or log that the images belong to.
        images: The N files, in order.
        times: The time of each image in seconds, shape (N,).
        load: Reads one file as RGB, and returns None if it is damaged.
        name: What messages call the recording. By default, its path.
        assumed_fps: The frame rate that `times` rest on, if they were not recorded.
    """

    def __init__(
        self,
        path: Path,
        images: Sequence[Path],
        times: Array,
        load: Callable[[Path], Image | None] = read_image,
        name: str | None = None,
        assumed_fps: float | None = None,
    ) -> None:
        super().__init__(path, name)
        self.images = images
        self.times = times
        self.load = load
        self._assumed_fps = assumed_fps

    def assumed_fps(self) -> float | None:
        """Return the frame rate that `times` rest on, or None if they were recorded."""
        return self._assumed_fps

    def hole_times(self) -> Sequence[float]:
        """Return the time of the first missing frame of each hole in the numbering."""
        if self._assumed_fps is None:
            return []
        is_before_hole = np.diff(self.times) * self._assumed_fps > 1.5
        return list(self.times[:-1][is_before_hole] + 1 / self._assumed_fps)

    def files(self) -> Sequence[Path]:
        """Return the image files, in order."""
        return self.images

    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]:
        """Load the images in order, opening only those that `fps` keeps."""
        sampler = FrameSampler(fps, typical_interval(self.times))
        size: Size | None = None
        for path, time in zip(self.images, self.times.tolist(), strict=True):
            if not sampler.accept(time):
                continue
            image = self.load(path)
            if image is None:
                self.damaged += 1
                continue
            if size is None:
                size = image_size(image)
                check_size(size, self.name)
            require(
                image_size(image) == size,
                f"{path}: is {image.shape[1]}x{image.shape[0]}, but the frames before it are {size[1]}x{size[0]}",
            )
            yield Frame(time, resize(image, shrunk_size(size, width)))


def typical_interval(times: Array) -> float:
    """Return the median step between `times` in seconds, or that of `ASSUMED_FPS` if there are fewer than two.

    Example:
        >>> typical_interval(np.array([0.0, 0.5, 1.0, 9.0]))
        0.5
    """
    if len(times) < 2:
        return 1 / ASSUMED_FPS
    return float(np.median(np.diff(times)))


def frame_times(timestamps: Sequence[float | None], fps: float = ASSUMED_FPS, numbers: Array | None = None) -> Array:
    """Return increasing frame times in seconds from the first frame, shape (N,).

    Args:
        timestamps: Seconds on any clock, with None or NaN where unknown. They are used only if all are known and
            a camera could have produced them.
        fps: The frame rate to assume otherwise.
        numbers: The frame numbers to assume otherwise, shape (N,). By default, the frames are consecutive.

    Example:
        >>> frame_times([100.0, 100.5, 101.5]).tolist()
        [0.0, 0.5, 1.5]
        >>> frame_times([None, None, None], fps=20).tolist()
        [0.0, 0.05, 0.1]
    """
    if not are_camera_times(timestamps):
        frames_from_first = np.arange(len(timestamps)) if numbers is None else numbers - numbers[0]
        return frames_from_first / fps
    # A clock that stalls or is set back still leaves the frames in order.
    steps = np.diff(np.array(timestamps, float))
    steps = np.where(steps > 0, steps, np.median(steps))
    return np.concatenate([[0.0], np.cumsum(steps)])


def are_camera_times(timestamps: Sequence[float | None]) -> bool:
    """Return whether all `timestamps`, in seconds, are known, and a camera could have produced them."""
    times = np.array(timestamps, float)
    return bool(len(times) > 1 and np.isfinite(times).all() and np.median(np.diff(times)) >= 1 / MAX_CAMERA_FPS)


def frame_numbers(images: Sequence[Path]) -> Array:
    """Number N images from 0 by the counter in their names, leaving holes where frames are missing, shape (N,).

    The counter is the first number that differs between the names. It may rise in steps of more than one, as when
    every fifth frame was saved. If there is no counter that always rises, the images count as consecutive.

    Example:
        >>> frame_numbers([Path(f"cam2_{number}.jpg") for number in (100, 105, 110, 125, 130)]).tolist()
        [0, 1, 2, 5, 6]
    """
    numbers_by_name = [re.findall(r"[0-9]+", image.stem) for image in images]
    columns = zip(*numbers_by_name, strict=False)
    counter = next((column for column in columns if len(set(column)) > 1), ())
    rises = np.array([int(later) - int(earlier) for earlier, later in pairwise(counter)], float)
    if not len(rises) or rises.min() <= 0:
        return np.arange(len(images))
    # A low quantile, since holes may be common. The smallest rise could be a fluke of a counter of milliseconds.
    usual_rise = np.quantile(rises, 0.25, method="lower")
    # Halves are rounded down: a counter that rises by 2 and 3 in turn has no holes.
    steps = np.ceil(rises / usual_rise - 0.5).clip(1, _MAX_STEPS_IN_A_HOLE)
    return np.concatenate([[0], np.cumsum(steps)]).astype(int)


def time_in_name(path: Path) -> float | None:
    """Return the time that a file's name ends with, in seconds since 1970, or None if there is none.

    Example:
        >>> time_in_name(Path("1479425441250000000.jpg"))
        1479425441.25
        >>> time_in_name(Path("center_2016_12_01_13_30_48_287.jpg"))
        1480599048.287
    """
    if match := _DATE_IN_NAME.search(path.stem):
        year, month, day, hour, minute, second = map(int, match.groups()[:6])
        try:
            whole_seconds = datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
        except ValueError:
            return None
        return whole_seconds + float(f"0.{match[7] or 0}")
    if match := _UNIX_TIME_IN_NAME.search(path.stem):
        return float(f"{match[1]}.{match[2] or 0}")
    return None


def is_depth_map(path: Path, anywhere: bool = False) -> bool:
    """Return whether a file is a 16-bit gray image with "depth" in its name or that of a nearby parent folder.

    Args:
        path: The image. Only its header is read.
        anywhere: Do not ask for "depth" in the path. By default it is needed, as some cameras record 16-bit gray too.
    """
    try:
        with path.open("rb") as stream:
            header = read_header(stream)
    except OSError:
        return False
    is_16_bit_gray = header is not None and header.mode.startswith("I")
    end_of_path = "/".join(path.absolute().parts[-5:])
    return is_16_bit_gray and (anywhere or "depth" in end_of_path.lower())
