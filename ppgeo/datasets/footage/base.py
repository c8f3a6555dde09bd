"""What every kind of recording offers."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ppgeo.core.errors import require
from ppgeo.imaging.arrays import Image, Size
from ppgeo.imaging.images import check_size, image_size


class Frame(NamedTuple):
    time: float
    """Seconds since the recording began."""
    image: Image
    """uint8 RGB (H, W, 3), upright, with square pixels."""


class Footage(ABC):
    """The frames of one camera in one recording."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path = path
        self.name = name or str(path)
        self.damaged = 0
        """Frames that the latest pass could not read."""

    @abstractmethod
    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]: ...

    def frames(self, fps: float | None = None, width: int | None = None) -> Iterator[Frame]:
        """Streams all frames, or about `fps` a second with their true times, at most `width` pixels wide."""
        self.damaged, count = 0, 0
        for frame in self.read(fps, width):
            count += 1
            yield frame
        require(count, f"{self.name}: holds no readable frames")

    @cached_property
    def size(self) -> Size:
        return image_size(next(self.frames()).image)

    def files(self) -> Sequence[Path]:
        return [self.path]

    def fingerprint(self) -> str:
        """Identifies the content wherever it lies, from the sizes and a few blocks of its files."""
        files = [file for file in self.files() if file.is_file()]
        digest = hashlib.sha256(str([file.stat().st_size for file in files]).encode())
        for file in files[:: max(1, len(files) // 8)]:
            with file.open("rb") as stream:
                for eighth in range(8):
                    stream.seek(file.stat().st_size * eighth // 8)
                    digest.update(stream.read(1 << 16))
        return digest.hexdigest()[:16]

    def check_size(self, size: Size) -> None:
        check_size(size, self.name)


class Sampler:
    """Picks the frame nearest to each tick of a clock, and never goes back in time."""

    def __init__(self, fps: float | None, frame_seconds: float) -> None:
        self.fps = fps
        # Just under half a frame, so that rounded timestamps do not decide a tie.
        self.lead = 0.45 * min(frame_seconds, 1 / fps) if fps else 0.0
        self.latest = -math.inf

    def tick(self, time: float) -> float:
        return math.floor((time + self.lead) * self.fps) if self.fps else time

    def wants(self, time: float) -> bool:
        wanted = self.fps is None or self.tick(time) > self.latest
        self.latest = max(self.latest, self.tick(time))
        return wanted
