"""The interface that every source of camera frames implements, and frame-rate reduction for all of them."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ppgeo.core.errors import require
from ppgeo.imaging.arrays import Image, Size
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.images import image_size

ASSUMED_FPS = 10.0
"""The frame rate of a recording that states none and has no usable timestamps."""
MAX_CAMERA_FPS = 250.0
"""A higher frame rate than this is not believed."""
# A fingerprint hashes this many blocks of this size, from about this many files, so that it is quick at any size.
_HASHED_BLOCKS = 8
_HASHED_BLOCK_BYTES = 1 << 16
_HASHED_FILES = 8


class Frame(NamedTuple):
    """An image and the time at which it was taken."""

    time: float
    """Seconds since the recording began."""
    image: Image
    """uint8 RGB (H, W, 3), upright, with square pixels. A depth sensor's frames are (H, W) instead."""


class Footage(ABC):
    """The frames of one camera in one recording. Subclasses implement `read`, and callers use `frames`.

    Args:
        path: The file or folder that holds the recording.
        name: What messages call the recording. By default, its path.
    """

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.name = name or str(path)
        self.damaged = 0
        """The number of frames that the latest call of `frames` could not decode."""
        self.storage: object = None
        """The temporary folder that holds the files, if they were unpacked. It lasts as long as it is referred to."""

    @abstractmethod
    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]:
        """Decode the frames that `frames` asks for, and add one to `damaged` for each that is unreadable."""

    def frames(self, fps: float | None = None, width: int | None = None) -> Iterator[Frame]:
        """Stream the frames in order.

        Args:
            fps: Keep about this many frames a second, each with its true time. None keeps all.
            width: Shrink wider frames to this many pixels, keeping their aspect ratio.

        Raises:
            UserError: If no frame can be read.
        """
        self.damaged = 0
        count = 0
        for frame in self.read(fps, width):
            count += 1
            yield frame
        require(count, f"{self.name}: holds no readable frames")

    @cached_property
    def size(self) -> Size:
        """The height and width of a frame at full resolution."""
        first_frame = next(self.frames())
        return image_size(first_frame.image)

    def assumed_fps(self) -> float | None:
        """Return the frame rate that the frames' times rest on if the recording states none, and otherwise None."""
        return None

    def hole_times(self) -> Sequence[float]:
        """Return a time inside each hole in the frames' numbering, where frames are known to be missing, in order."""
        return []

    def stated_camera(self) -> Camera | None:
        """Return the intrinsics of the whole frame if the recording states them, as a bag's `CameraInfo` does."""
        return None

    def files(self) -> Sequence[Path]:
        """Return the files that the frames are stored in."""
        return [self.path]

    def fingerprint(self) -> str:
        """Return a short hash of the files' sizes and a few of their blocks. Moving the files does not change it."""
        files = [file for file in self.files() if file.is_file()]
        file_sizes = [file.stat().st_size for file in files]
        digest = hashlib.sha256(str(file_sizes).encode())
        stride = max(1, len(files) // _HASHED_FILES)
        for file in files[::stride]:
            with file.open("rb") as stream:
                for block in range(_HASHED_BLOCKS):
                    stream.seek(file.stat().st_size * block // _HASHED_BLOCKS)
                    digest.update(stream.read(_HASHED_BLOCK_BYTES))
        return digest.hexdigest()[:16]


class FrameSampler:
    """Lowers the frame rate of a stream by keeping the frame nearest to each tick of a slower clock.

    It never goes back in time: a frame for a tick that has passed is dropped.

    Args:
        fps: Ticks a second. None keeps every frame.
        frame_seconds: The usual time between two frames of the stream.

    Example:
        >>> sampler = FrameSampler(fps=10, frame_seconds=1 / 30)
        >>> [number for number in range(9) if sampler.accept(number / 30)]
        [0, 3, 6]
    """

    def __init__(self, fps: float | None, frame_seconds: float) -> None:
        self.fps = fps
        # How early a frame may be for its tick. Just under half a frame, so that rounded times do not decide a tie.
        self._early_seconds = 0.45 * min(frame_seconds, 1 / fps) if fps else 0.0
        self._latest_tick = -math.inf

    def tick(self, time: float) -> float:
        """Return the number of the tick that a frame at `time` belongs to. Without an `fps`, return `time`."""
        if not self.fps:
            return time
        return math.floor((time + self._early_seconds) * self.fps)

    def accept(self, time: float) -> bool:
        """Return whether to keep the frame at `time`. Call this once for each frame, in order."""
        tick = self.tick(time)
        keep = self.fps is None or tick > self._latest_tick
        self._latest_tick = max(self._latest_tick, tick)
        return keep
