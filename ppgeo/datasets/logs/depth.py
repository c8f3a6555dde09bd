"""A depth sensor's readings in a log. They keep its units, with 0 where there is none."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from ppgeo.datasets.footage.base import Frame
from ppgeo.imaging.arrays import Array
from ppgeo.imaging.images import decode_file

MAX_LAG_SECONDS = 0.25


def read_depth_files(files: Sequence[Path | None], times: Array) -> Iterator[Frame]:
    """One-channel images in order of time. Missing and damaged ones are passed over."""
    for row in np.argsort(times, kind="stable"):
        file = files[row]
        depth = decode_file(file, cv2.IMREAD_UNCHANGED) if file and np.isfinite(times[row]) else None
        if depth is not None and depth.ndim == 2:
            yield Frame(float(times[row]), depth)


class DepthFollower:
    """Finds the reading for each of a camera's frames, which must be asked for in order."""

    def __init__(self, readings: Iterator[Frame]) -> None:
        self.readings = readings
        self.current, self.coming = next(readings, None), next(readings, None)

    def at(self, time: float) -> Array | None:
        while self.current and self.coming and (self.current.time + self.coming.time) / 2 <= time:
            self.current, self.coming = self.coming, next(self.readings, None)
        return self.current.image if self.current and abs(self.current.time - time) <= MAX_LAG_SECONDS else None
