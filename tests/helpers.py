from fractions import Fraction

import av
import numpy as np

from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video


def save_video(path, images, fps=10):
    write_video(path, (Frame(number / fps, image) for number, image in enumerate(images)))
    return path


def encode_video(path, images, codec="libx264", fps=10, times=None, pixels="yuv420p", options=None, adjust=None):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, options or {})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = pixels
        tick = Fraction(1, fps if times is None else 1000)
        stream.codec_context.time_base = tick
        if adjust:
            adjust(stream)
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts, frame.time_base = number if times is None else round(1000 * times[number]), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def difference(first, second):
    return np.abs(first.astype(float) - second).mean()
