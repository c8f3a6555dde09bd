"""Measures pairs of frames: their corner tracks, the camera's motion, and statistics for curation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppgeo.datasets.analysis.curation import pair_statistics
from ppgeo.datasets.analysis.epipolar import HEADING_SPREAD, PairMotion, solve_motion
from ppgeo.datasets.analysis.tracks import track
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.images import image_size, resize_mask
from ppgeo.imaging.travel_point import TravelPoint


class MeasuredPairs(NamedTuple):
    """What is known about P pairs of frames."""

    tracks: Array
    """(P, N, 4), as `track` gives them."""
    motion: PairMotion
    statistics: Array
    """(P,) records of `PAIR_STATISTICS`."""


def measure_pairs(
    firsts: Sequence[Image], seconds: Sequence[Image], mask: Array, camera: Camera, travel: TravelPoint
) -> MeasuredPairs:
    """Track corners from each frame of `firsts` into that of `seconds`, and solve the motion between them.

    Args:
        firsts: Gray images (H, W) from `tracking_image`.
        seconds: As many again.
        mask: Zero on the vehicle's own parts, at any resolution.
        camera: For these images.
        travel: Where in them the vehicle heads on a straight road.
    """
    size = image_size(firsts[0])
    scene = resize_mask(mask, size)
    tracks = np.stack([track(first, second, scene) for first, second in zip(firsts, seconds, strict=True)])
    return solve_pairs(tracks, size, camera, travel)


def solve_pairs(
    tracks: Array, size: Size, camera: Camera, travel: TravelPoint, heading_std: float = HEADING_SPREAD
) -> MeasuredPairs:
    """Solve the motion of pairs whose `tracks` (P, N, 4) were found in images of `size`.

    `heading_std` is how far the vehicle may head away from `travel`, in image widths.
    """
    motion = solve_motion(tracks, camera, size, heading_std, travel.heading(camera))
    return MeasuredPairs(tracks, motion, pair_statistics(tracks, motion, size))
