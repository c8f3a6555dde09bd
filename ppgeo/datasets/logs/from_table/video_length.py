"""Measures the length of a video, decoding all of it only when that is asked for."""

from functools import cached_property
from itertools import islice

import numpy as np

from ppgeo.datasets.footage.sequence import ASSUMED_FPS
from ppgeo.datasets.footage.video import Video
from ppgeo.imaging.arrays import Array

_SAMPLE_FRAMES = 31
"""The frame rate is measured over this many frames at the start."""


class VideoLength:
    """A video's duration, frame rate and frames, each measured when it is first needed."""

    def __init__(self, video: Video) -> None:
        self.video = video
        self.name = video.path.name

    @cached_property
    def frame_times(self) -> Array:
        """The time of every frame in seconds, shape (F,). This decodes the whole video."""
        return self._decode_times(None)

    @cached_property
    def interval(self) -> float:
        """The seconds from one frame to the next, at the start."""
        times = self._decode_times(_SAMPLE_FRAMES)
        return float(np.ptp(times) / (len(times) - 1)) if np.ptp(times) else 1 / ASSUMED_FPS

    @cached_property
    def seconds(self) -> float:
        """The duration. A video is decoded for it only if its container states none."""
        return self.video.duration() or float(self.frame_times[-1] + self.interval)

    @property
    def estimated_frames(self) -> float:
        """The number of frames if the rate is constant."""
        return self.seconds / self.interval

    def _decode_times(self, count: int | None) -> Array:
        return np.array([frame.time for frame in islice(self.video.frames(width=16), count)])
