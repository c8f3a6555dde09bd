"""Writes frames as an H.264 video that keeps their times, even if they are unevenly spaced."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

from ppgeo.core.files import atomic
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.sequence import typical_interval
from ppgeo.imaging.images import image_size

_TIME_BASE = Fraction(1, 60_000)
"""The unit of the video's timestamps, in seconds."""


def write_video(path: Path, frames: Iterable[Frame]) -> int:
    """Encode a stream of at least one frame to `path`, and return the number of frames written.

    An odd last row or column is dropped, as H.264 needs even sizes.
    """
    remaining = iter(frames)
    first_frames = list(islice(remaining, 5))
    fps = _nominal_fps(first_frames)
    start_time = first_frames[0].time
    height, width = image_size(first_frames[0].image)
    height -= height % 2
    width -= width % 2
    count = 0
    timestamp = -1
    with atomic(path) as partial, av.open(str(partial.absolute()), "w") as container:
        video = container.add_stream("h264", fps, {"crf": "18", "preset": "veryfast"})
        video.time_base = _TIME_BASE
        video.codec_context.time_base = _TIME_BASE
        video.codec_context.height = height
        video.codec_context.width = width
        for time, image in chain(first_frames, remaining):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image[:height, :width]), "rgb24")
            timestamp = max(timestamp + 1, round((time - start_time) / _TIME_BASE))  # They must strictly increase.
            frame.pts = timestamp
            frame.time_base = _TIME_BASE
            container.mux(video.encode(frame))
            count += 1
        container.mux(video.encode())  # Flushes the encoder.
    return count


def _nominal_fps(frames: Sequence[Frame]) -> Fraction:
    """Return the frame rate for the video's header, as a ratio such as 30000/1001."""
    interval = typical_interval(np.array([frame.time for frame in frames]))
    return Fraction(1 / max(interval, 1e-3)).limit_denominator(1001)
