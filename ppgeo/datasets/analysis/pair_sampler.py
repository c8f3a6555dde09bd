"""Picks pairs of frames from all over a recording and tracks them, so that calibration need not track every frame.

A pair is given by the number of its first frame, its "start", and by its "stride": how many frames later the second
one comes.
"""

from functools import cache, lru_cache

import numpy as np

from ppgeo.datasets.analysis.curation import MIN_INLIERS, is_travelling
from ppgeo.datasets.analysis.pairs import MeasuredPairs, solve_pairs
from ppgeo.datasets.analysis.tracks import track, tracking_image, tracking_size
from ppgeo.datasets.footage.buffer import FrameBuffer
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Box
from ppgeo.imaging.images import image_size, resize_mask
from ppgeo.imaging.travel_point import TravelPoint

MAX_PAIRS = 256
"""The most pairs that calibration samples at once. That many pairs' images are cached."""
_HEADING_STD = 0.1
"""In image widths. It is wide, since the point of travel is only roughly known during calibration."""
_EXTRA_STILL_FRACTION = 0.2
"""How many more tracks than usual may stand still in a travelling pair: an unmasked dashboard may hold most."""
_MIN_TRAVELLING_PAIRS = 3


class PairSampler:
    """A tracker of pairs of a recording's frames, which caches the images and the tracks.

    Args:
        buffer: The recording's frames.
        picture: The part of the frames to track in. Tracks and cameras refer to this part.

    Attributes:
        size: Of the tracking images.
        image: Returns the tracking image of the frame with a given number.
    """

    def __init__(self, buffer: FrameBuffer, picture: Box) -> None:
        self.buffer = buffer
        self.picture = picture
        self.size = tracking_size(image_size(picture.cut(np.empty(buffer.size))))
        self.image = lru_cache(2 * MAX_PAIRS)(self._read_image)
        self._tracks = cache(self._track)
        self._mask: Image = np.full(self.size, 255, np.uint8)

    def set_mask(self, mask: Image) -> None:
        """Keep all later tracks out of the zeros of `mask`, which has the size of the tracking images."""
        if not mask.all():
            self._mask = mask
            self._tracks.cache_clear()

    def frame_mask(self) -> Image:
        """Return the mask for whole frames, at the buffer's size. It is zero outside the picture too."""
        mask = np.zeros(self.buffer.size, np.uint8)
        inside = self.picture.cut(mask)
        inside[:] = resize_mask(self._mask, image_size(inside))
        return mask

    def stride(self, seconds: float) -> int:
        """Return the number of frames, at least 1, that comes closest to `seconds`."""
        return max(1, round(seconds / self.buffer.interval))

    def measure(self, starts: Array, stride: int, camera: Camera) -> MeasuredPairs:
        """Track and solve the pairs at `starts` (P,), taking the centre of `camera` as the point of travel."""
        tracks = np.stack([self._tracks(int(start), stride) for start in starts])
        return solve_pairs(tracks, self.size, camera, TravelPoint.at_centre(camera), _HEADING_STD)

    def travelling_pairs(self, frames: Array, stride: int, camera: Camera, count: int) -> tuple[Array, Array]:
        """Sample up to `count` pairs that start at one of `frames`, and keep those in which the vehicle travels.

        Returns:
            The starts (P,) and the tracks (P, N, 4) of those pairs. Both are empty if there are none.
        """
        has_partner = frames + stride < len(self.buffer)
        starts = subsample(frames[has_partner][::stride], count)
        if not len(starts):
            return starts, starts
        tracks, _, statistics = self.measure(starts, stride, camera)
        still_fraction = statistics["still_fraction"] - _EXTRA_STILL_FRACTION
        travelling = is_travelling(statistics["parallax"], statistics["median_flow"], still_fraction)
        keep = travelling & (statistics["inliers"] >= MIN_INLIERS)
        if keep.sum() < min(_MIN_TRAVELLING_PAIRS, len(keep)):
            keep[:] = False
        return starts[keep], tracks[keep]

    def _read_image(self, frame: int) -> Image:
        return tracking_image(self.picture.cut(self.buffer.image(frame)))

    def _track(self, start: int, stride: int) -> Array:
        return track(self.image(start), self.image(start + stride), self._mask)


def subsample(items: Array, count: int) -> Array:
    """Return up to `count` of `items` (N,), evenly spaced from the first to the last.

    Example:
        >>> subsample(np.arange(10), 4)
        array([0, 3, 6, 9])
    """
    positions = np.linspace(0, len(items) - 1, min(count, len(items)))
    return np.asarray(np.take(items, positions.round().astype(int)))
