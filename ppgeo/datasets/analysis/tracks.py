"""Matches corners between two frames, with pyramidal Lucas-Kanade optical flow.

A track is one such match: a corner's position in the first frame and in the second. Tracking runs on gray images of
a fixed area, so that a threshold in "tracking pixels" means the same for every camera.
"""

import math

import cv2
import numpy as np

from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.images import image_size, resize, to_gray

MAX_TRACKS = 100
"""Tracks for each pair of frames."""
TRACKING_AREA = 320 * 160
"""Pixels in a tracking image."""
MAX_ROUND_TRIP_PIXELS = 1.0
"""How far from its start a corner may end up when it is tracked into the second frame and back."""
_SPARE_CORNERS = 30
"""Corners detected beyond `MAX_TRACKS`, since some are lost in tracking."""
_WINDOW = (11, 11)
_STOP_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03)


def tracking_size(size: Size) -> Size:
    """Return the height and width that have the aspect ratio of `size` and about `TRACKING_AREA` pixels.

    Example:
        >>> tracking_size((1000, 2000))
        (160, 320)
    """
    height, width = size
    scale = math.sqrt(TRACKING_AREA / (height * width))
    return round(height * scale), round(width * scale)


def tracking_image(image: Image) -> Image:
    """Convert a frame to gray, and resize it to its `tracking_size`."""
    return resize(to_gray(image), tracking_size(image_size(image)))


def track(first: Image, second: Image, mask: Image | None = None) -> Array:
    """Find corners in `first`, and follow them into `second`.

    Args:
        first: A gray image (H, W) from `tracking_image`.
        second: Another of the same size.
        mask: uint8 (H, W), 255 on the scene and 0 where no track may start or end.

    Returns:
        float32 (MAX_TRACKS, 4): x and y in `first`, then x and y in `second`, as fractions of the image's width and
        height. Unused rows are NaN.
    """
    tracks = np.full((MAX_TRACKS, 4), np.nan, np.float32)
    corners = _detect_corners(first, mask)
    if corners is None:
        return tracks
    end, found = _optical_flow(first, second, corners)
    start = corners[found]
    end = end[found]
    if not len(start):
        return tracks

    returned, found = _optical_flow(second, first, end)
    good = found & (np.linalg.norm(returned - start, axis=1) < MAX_ROUND_TRIP_PIXELS)
    if mask is not None:
        good &= mask[end[:, 1].astype(int), end[:, 0].astype(int)] > 0

    height, width = first.shape
    matches = np.hstack([start, end])[good][:MAX_TRACKS]
    tracks[: len(matches)] = (matches + 0.5) / (width, height, width, height)
    return tracks


def _detect_corners(image: Image, mask: Image | None) -> Array | None:
    """Return x and y (N, 2) of the strongest corners in pixels, or None if there are none."""
    # Corners are found at half size, for a quarter of the cost.
    height, width = image.shape
    half_size = (height // 2, width // 2)
    region = None if mask is None else cv2.inRange(resize(mask, half_size), np.array(255), np.array(255))
    corners = cv2.goodFeaturesToTrack(
        resize(image, half_size), MAX_TRACKS + _SPARE_CORNERS, qualityLevel=0.001, minDistance=5, mask=region
    )
    return None if corners is None else corners.reshape(-1, 2) * 2 + 0.5


def _optical_flow(source: Image, target: Image, points: Array) -> tuple[Array, Array]:
    """Return where `points` (N, 2) of `source` lie in `target`, and whether (N,) each was found inside it."""
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        source, target, points, np.empty_like(points), winSize=_WINDOW, maxLevel=3, criteria=_STOP_CRITERIA
    )
    last_pixel = np.array(target.shape[::-1]) - 1
    inside = ((moved >= 0) & (moved <= last_pixel)).all(axis=1)
    return moved, (status.ravel() == 1) & inside
