"""Recordings that are stored as one file per frame, and how to work out the times of their frames."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from ppgeo.core.errors import require
from ppgeo.datasets.footage.base import Footage, Frame, FrameSampler
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.images import check_size, decode_file, image_size, read_header, resize, shrunk_size

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
ASSUMED_FPS = 10.0
"""The frame rate of a sequence that has no usable timestamps."""
MAX_CAMERA_FPS = 250.0
"""Timestamps that imply a higher frame rate than this are not believed."""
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
    """

    def __init__(
        self,
        path: Path,
        images: Sequence[Path],
        times: Array,
        load: Callable[[Path], Image | None] = read_image,
        name: str | None = None,
    ) -> None:
        super().__init__(path, name)
        self.images = images
        self.times = times
        self.load = load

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
    times = np.array(timestamps, float)
    steps = np.diff(times)
    is_plausible = len(steps) > 0 and np.isfinite(times).all() and np.median(steps) >= 1 / MAX_CAMERA_FPS
    if not is_plausible:
        frames_from_first = np.arange(len(times)) if numbers is None else numbers - numbers[0]
        return frames_from_first / fps
    # A clock that stalls or is set back still leaves the frames in order.
    steps = np.where(steps > 0, steps, np.median(steps))
    return np.concatenate([[0.0], np.cumsum(steps)])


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
