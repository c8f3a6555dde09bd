"""Reads the depth sensor of a driving log, and matches its images to the camera's frames.

Depth images have shape (H, W). They keep the sensor's units, with 0 where it has no reading.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.ros.bag import open_bag
from ppgeo.datasets.footage.ros.clock import Clock
from ppgeo.datasets.footage.ros.images import decode_depth
from ppgeo.imaging.arrays import Array
from ppgeo.imaging.images import decode_file

MAX_LAG_SECONDS = 0.25
"""A depth image that is further than this from a camera frame is not used for it."""


def read_depth_files(files: Sequence[Path | None], times: Array) -> Iterator[Frame]:
    """Stream depth images in order of time, skipping any that is missing, damaged or has several channels.

    Args:
        files: The depth image of each of a log's N rows, or None.
        times: The time of each row in seconds, NaN where unknown, shape (N,).
    """
    for row in np.argsort(times, kind="stable"):
        file = files[row]
        if file is None or not np.isfinite(times[row]):
            continue
        depth = decode_file(file, cv2.IMREAD_UNCHANGED)
        if depth is not None and depth.ndim == 2:
            yield Frame(float(times[row]), depth)


def read_depth_topic(path: Path, topic: str, camera_clock: Clock) -> Iterator[Frame]:
    """Stream a bag's depth topic, timed to agree with the camera that has `camera_clock`. Skip damaged images."""
    with open_bag(path) as bag:
        for time, message in camera_clock.for_topic(bag, topic).timed(bag.messages(topic)):
            depth = decode_depth(message, f"{path}:{topic}")
            if depth is not None:
                yield Frame(time, depth)


class DepthMatcher:
    """Finds the depth image nearest in time to each camera frame, holding only two images in memory.

    Args:
        depth_frames: The sensor's images, in order of time.
    """

    def __init__(self, depth_frames: Iterator[Frame]) -> None:
        self._frames = depth_frames
        self._current = next(depth_frames, None)
        self._next = next(depth_frames, None)

    def at(self, time: float) -> Array | None:
        """Return the depth image nearest to `time`, or None if none is within `MAX_LAG_SECONDS`.

        `time` must not decrease from one call to the next.
        """
        if self._current is None:
            return None
        while self._next is not None and (self._current.time + self._next.time) / 2 <= time:
            self._current = self._next
            self._next = next(self._frames, None)
        lag = abs(self._current.time - time)
        return self._current.image if lag <= MAX_LAG_SECONDS else None
