"""Corner matches between two frames, by pyramidal Lucas-Kanade."""

import math

import cv2
import numpy as np

from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.images import image_size, resize, to_gray

MAX_TRACKS = 100
TRACKING_AREA = 320 * 160
MAX_ROUND_TRIP_PIXELS = 1.0
_WINDOW = (11, 11)
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03)


def tracking_size(size: Size) -> Size:
    """The same shape at a fixed area, so that thresholds in pixels mean the same for every camera."""
    scale = math.sqrt(TRACKING_AREA / (size[0] * size[1]))
    return round(size[0] * scale), round(size[1] * scale)


def tracking_image(image: Image) -> Image:
    return resize(to_gray(image), tracking_size(image_size(image)))


def track(first: Image, second: Image, usable: Image | None = None) -> Array:
    """Matches between two tracking images, outside the zeros of `usable` (H, W).

    Returns float32 (MAX_TRACKS, 4): x and y in `first`, then in `second`, as shares of the
    image's width and height. Unused rows are NaN.
    """
    tracks = np.full((MAX_TRACKS, 4), np.nan, np.float32)
    height, width = first.shape
    half = (height // 2, width // 2)  # Corners are found at half size, for a quarter of the cost.
    region = None if usable is None else cv2.inRange(resize(usable, half), np.array(255), np.array(255))
    corners = cv2.goodFeaturesToTrack(resize(first, half), MAX_TRACKS + 30, 0.001, 5, mask=region)
    if corners is None:
        return tracks
    start = corners.reshape(-1, 2) * 2 + 0.5
    end, found = _follow(first, second, start)
    start, end = start[found], end[found]
    if not len(start):
        return tracks
    back, found = _follow(second, first, end)
    good = found & (np.linalg.norm(back - start, axis=1) < MAX_ROUND_TRIP_PIXELS)
    if usable is not None:
        good &= usable[end[:, 1].astype(int), end[:, 0].astype(int)] > 0
    matches = np.hstack([start, end])[good][:MAX_TRACKS]
    tracks[: len(matches)] = (matches + 0.5) / (width, height, width, height)
    return tracks


def _follow(source: Image, target: Image, points: Array) -> tuple[Array, Array]:
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        source, target, points, np.empty_like(points), winSize=_WINDOW, maxLevel=3, criteria=_STOP
    )
    inside = ((moved >= 0) & (moved <= np.array(target.shape[::-1]) - 1)).all(axis=1)
    return moved, (status.ravel() == 1) & inside
