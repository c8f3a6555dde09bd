"""Estimates a camera's point of travel and its focal length from the corner tracks of a drive.

The point of travel is where the scene flows away from on a straight road, and it lies on the horizon. It is found as
the median direction of travel over many pairs of frames.

The focal length shows only in turns. Through a long lens, a turn slides the whole picture sideways evenly; through a
wide one, the sides move faster than the middle and on curved paths. With a wrong focal length, no rotation
reproduces that pattern, and the tracks miss their epipolar lines.
"""

from dataclasses import replace

import numpy as np

from ppgeo.datasets.analysis.epipolar import masked_quantile, solve_motion
from ppgeo.imaging.arrays import Array, Size
from ppgeo.imaging.camera import Camera

_HEADING_STDS = (0.3, 0.1, 0.05)
"""For each round of the search for the point of travel, how far it may lie from the last guess, in image widths."""
_LOG_FOCALS = np.linspace(np.log(0.3), np.log(2.0), 20)
"""The logarithms of the focal lengths to try, in image widths."""
_MIN_TURN_PIXELS = 3
"""A pair shows a turn if its yaw shifts the picture by more than this."""
_MIN_TURNING_PAIRS = 8
_MAX_RESIDUAL_PIXELS = 2
"""Tracks further than this from their epipolar line are left out of the fit of the focal length."""
_MIN_COST_DROP = 20
"""The best focal length counts only if its cost lies this far below those of the shortest and the longest."""


def centre_on_travel_point(tracks: Array, camera: Camera, size: Size) -> Camera:
    """Return `camera` with its centre (cx, cy) moved to the point of travel.

    Args:
        tracks: (P, N, 4), of pairs in which the vehicle travels.
        camera: A first guess.
        size: Of the images in which the tracks were found.
    """
    for heading_std in _HEADING_STDS:
        motion = solve_motion(tracks, camera, size, heading_std)
        heading_x, heading_y = np.median(motion.heading, axis=0)
        centre = (camera.cx + heading_x * camera.fx, camera.cy + heading_y * camera.fy)
        cx, cy = np.clip(centre, 0, 1).tolist()
        camera = replace(camera, cx=cx, cy=cy)
    return camera


def estimate_focal(tracks: Array, camera: Camera, size: Size) -> float | None:
    """Find the focal length that best explains the tracks in turns.

    Args:
        tracks: (P, N, 4), of pairs in which the vehicle travels.
        camera: A first guess, centred on the point of travel.
        size: Of the images in which the tracks were found.

    Returns:
        The focal length in image widths. None if there are too few turns, or no focal length is clearly the best.
    """
    motion = solve_motion(tracks, camera, size)
    yaw_pixels = np.abs(motion.rotation[:, 1]) * camera.fx * size[1]
    turning = yaw_pixels > _MIN_TURN_PIXELS
    if turning.sum() < _MIN_TURNING_PAIRS:
        return None
    residual = np.abs(motion.residual)
    turning_tracks = np.where(residual[..., None] < _MAX_RESIDUAL_PIXELS, tracks, np.nan)[turning]
    median_residual = float(masked_quantile(residual.ravel(), motion.inliers.ravel(), 0.5))
    noise_pixels = 2 * median_residual + 0.02

    costs = []
    for focal in np.exp(_LOG_FOCALS):
        candidate = Camera.with_square_pixels(focal, (camera.cx, camera.cy), size)
        residual = solve_motion(turning_tracks, candidate, size).residual
        costs.append(np.nansum(np.log1p((residual / noise_pixels) ** 2)))  # The Cauchy loss.
    return _focal_at_minimum(np.array(costs))


def _focal_at_minimum(costs: Array) -> float | None:
    """Return the focal length with the least of `costs`, one for each of `_LOG_FOCALS`, if that minimum is clear."""
    best = int(costs.argmin())
    is_at_an_end = best in (0, len(costs) - 1)
    if is_at_an_end or min(costs[0], costs[-1]) - costs[best] < _MIN_COST_DROP:
        return None
    # The vertex of a parabola through the best candidate and its two neighbours.
    around_best = slice(best - 1, best + 2)
    curvature, slope, _ = np.polyfit(_LOG_FOCALS[around_best], costs[around_best], 2)
    return float(np.exp(-slope / (2 * curvature)))
