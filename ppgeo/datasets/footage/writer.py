"""Writes frames as an H.264 video, keeping their times."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

from ppgeo.core.files import atomic
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.sequence import typical_interval

_TICK = Fraction(1, 60_000)


def write_video(path: Path, frames: Iterable[Frame]) -> int:
    """Returns the number of frames. An odd last row or column is dropped, as H.264 demands."""
    stream = iter(frames)
    opening = list(islice(stream, 5))
    rate = Fraction(1 / max(typical_interval(np.array([frame.time for frame in opening])), 1e-3)).limit_denominator(
        1001
    )
    height, width = (side // 2 * 2 for side in opening[0].image.shape[:2])
    count, tick = 0, -1
    with atomic(path) as partial, av.open(str(partial.absolute()), "w") as container:
        video = container.add_stream("h264", rate, {"crf": "18", "preset": "veryfast"})
        video.time_base = _TICK
        video.codec_context.time_base = _TICK
        video.codec_context.height = height
        video.codec_context.width = width
        for time, image in chain(opening, stream):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image[:height, :width]), "rgb24")
            tick = max(tick + 1, round((time - opening[0].time) / _TICK))
            frame.pts, frame.time_base = tick, _TICK
            container.mux(video.encode(frame))
            count += 1
        container.mux(video.encode())
    return count
