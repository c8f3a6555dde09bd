"""Measures pairs of frames: their corner tracks, the camera's motion, and statistics for curation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppgeo.datasets.analysis.curation import pair_statistics
from ppgeo.datasets.analysis.epipolar import HEADING_STD, PairMotion, solve_motion
from ppgeo.datasets.analysis.tracks import track
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.images import image_size, resize_mask
from ppgeo.imaging.travel_point import TravelPoint


class MeasuredPairs(NamedTuple):
    """What is known about P pairs of frames."""

    tracks: Array
    """(P, N, 4), as `track` returns them."""
    motion: PairMotion
    statistics: Array
    """(P,) records of `PAIR_STATISTICS`."""


def measure_pairs(
    first_frames: Sequence[Image], second_frames: Sequence[Image], mask: Array, camera: Camera, travel: TravelPoint
) -> MeasuredPairs:
    """Track corners from the first frame of each pair into the second, and solve the motion between them.

    Args:
        first_frames: P gray images (H, W) from `tracking_image`.
        second_frames: As many again.
        mask: The ego mask, zero on the vehicle's own parts, at any resolution.
        camera: Of these images.
        travel: Where in them the vehicle heads on a straight road.
    """
    size = image_size(first_frames[0])
    scene = resize_mask(mask, size)
    pairs = zip(first_frames, second_frames, strict=True)
    tracks = np.stack([track(first, second, scene) for first, second in pairs])
    return solve_pairs(tracks, size, camera, travel)


def solve_pairs(
    tracks: Array, size: Size, camera: Camera, travel: TravelPoint, heading_std: float = HEADING_STD
) -> MeasuredPairs:
    """Solve the motion of pairs that are already tracked.

    Args:
        tracks: (P, N, 4), as `track` returns them.
        size: Of the images in which they were found.
        camera: Of those images.
        travel: Where in them the vehicle heads on a straight road.
        heading_std: How far the vehicle may head away from `travel`, in image widths.
    """
    motion = solve_motion(tracks, camera, size, heading_std, travel.heading(camera))
    return MeasuredPairs(tracks, motion, pair_statistics(tracks, motion, size))
