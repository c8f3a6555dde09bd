"""Turns a video's decoded frames into the pictures that a player shows: upright RGB with square pixels."""

from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from ppgeo.datasets.footage.hdr import to_sdr
from ppgeo.imaging.arrays import Image
from ppgeo.imaging.images import resize, shrunk_size


class _Orientation(NamedTuple):
    """One of the eight ways to turn and mirror a picture: swap its axes or not, and then reverse either or both."""

    swaps_axes: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False

    def apply(self, image: Image) -> Image:
        if self.swaps_axes:
            image = image.swapaxes(0, 1)
        if self.reverses_rows:
            image = image[::-1]
        if self.reverses_columns:
            image = image[:, ::-1]
        return np.ascontiguousarray(image)


def _read_orientation(frame: av.VideoFrame) -> _Orientation:
    """Return the orientation that comes closest to the frame's display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return _Orientation()
    # The stored pixel (x, y) is shown at (a x + c y, b x + d y).
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(b) > abs(a):
        return _Orientation(swaps_axes=True, reverses_rows=b < 0, reverses_columns=c < 0)
    return _Orientation(swaps_axes=False, reverses_rows=d < 0, reverses_columns=a < 0)


class FrameConverter:
    """Converts the frames of one video stream. The first frame sets the size and the orientation of all.

    Args:
        first_frame: As decoded.
        stream: States the shape of the pixels.
        max_width: Wider pictures are shrunk to this many pixels. None sets no limit.
    """

    def __init__(self, first_frame: av.VideoFrame, stream: VideoStream, max_width: int | None) -> None:
        self._reformatter = VideoReformatter()
        self._orientation = _read_orientation(first_frame)
        height = first_frame.height
        width = round(first_frame.width * (stream.sample_aspect_ratio or 1))
        # The size to scale to, before the picture is turned.
        if self._orientation.swaps_axes:
            self._size = shrunk_size((width, height), max_width)[::-1]
        else:
            self._size = shrunk_size((height, width), max_width)

    def to_image(self, frame: av.VideoFrame) -> Image:
        """Return `frame` as uint8 RGB (H, W, 3)."""
        height, width = self._size
        rows = frame.height if frame.interlaced_frame else height
        image = self._reformatter.reformat(frame, width, rows, "rgb24", interpolation="AREA").to_ndarray()
        if frame.interlaced_frame:  # The even and odd rows show different moments; keep the even ones.
            image = resize(image[::2], self._size)
        image = to_sdr(image, frame.color_trc, frame.color_primaries)
        return self._orientation.apply(image)
