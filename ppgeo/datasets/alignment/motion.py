"""Measures the camera's yaw rate and direction of travel a few times a second, while its frames are decoded.

It needs no calibration. A wrong focal length scales the yaw rate, which changes neither its sign nor its timing.
"""

from dataclasses import dataclass

import numpy as np

from ppgeo.datasets.analysis.calibration import ASSUMED_FOCAL, CALIBRATION_WIDTH
from ppgeo.datasets.analysis.camera_fit import centre_on_travel_point
from ppgeo.datasets.analysis.curation import MIN_INLIERS, STILL_PIXELS, flow_pixels, is_travelling
from ppgeo.datasets.analysis.pair_sampler import subsample
from ppgeo.datasets.analysis.pairs import solve_pairs
from ppgeo.datasets.analysis.tracks import track, tracking_image
from ppgeo.datasets.footage.base import Footage, Frame
from ppgeo.imaging.arrays import Array, Size
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.images import image_size
from ppgeo.imaging.travel_point import TravelPoint

SAMPLE_SECONDS = 0.3
"""A pair of frames is tracked about this often."""
_SHORTEST_PAIR_SECONDS = 0.04
_LONGEST_PAIR_SECONDS = 1.0
_ENOUGH_FLOW_PIXELS = 1.0
"""A pair is lengthened until a quarter of its tracks are this long."""
_PAIRS_FOR_TRAVEL_POINT = 48
_PAIRS_PER_BATCH = 256
_MIN_STILL_WHEN_STANDING = 0.75
"""A fraction of the tracks, not counting those that are always still, as on a dashboard."""
_MAX_ALWAYS_STILL = 0.9
"""If more of the tracks than this are always still, the picture cannot tell standing from driving."""


@dataclass(frozen=True)
class SampledMotion:
    """How the camera moved in P pairs of frames."""

    times: Array
    """The middle of each pair, in seconds on the footage's clock, shape (P,)."""
    yaw_rate: Array
    """Radians a second to the left, shape (P,). NaN where tracking fails, or the vehicle stands or reverses."""
    standing: Array
    """Bool, shape (P,)."""
    reversing: Array
    """Whether the camera travels against the recording's main direction, shape (P,)."""


class MotionSampler:
    """Tracks corners in some of the frames of a stream. Call `add` with each frame in order, and then `finish`."""

    def __init__(self) -> None:
        self._first: Frame | None = None
        """The first frame of the pair that is being measured, as a tracking image."""
        self._pair_seconds = _SHORTEST_PAIR_SECONDS
        self._next_start = -np.inf
        self._size: Size = (0, 0)
        self._spans: list[tuple[float, float]] = []
        self._tracks: list[Array] = []

    def add(self, frame: Frame) -> None:
        """Take the next frame, at any resolution."""
        first = self._first
        ends_pair = first is not None and frame.time - first.time >= self._pair_seconds
        if not ends_pair and (first is not None or frame.time < self._next_start):
            return
        gray = Frame(frame.time, tracking_image(frame.image))
        if first is not None:
            self._end_pair(first, gray)
        if self._first is None and frame.time >= self._next_start:
            self._first = gray
            self._pair_seconds = _SHORTEST_PAIR_SECONDS
            self._next_start = frame.time + SAMPLE_SECONDS - _SHORTEST_PAIR_SECONDS / 4

    def _end_pair(self, first: Frame, second: Frame) -> None:
        """Track the pair and store it, or leave it open for a later frame if too little has moved."""
        seconds = second.time - first.time
        self._first = None
        if seconds > _LONGEST_PAIR_SECONDS or first.image.shape != second.image.shape:
            return
        self._size = image_size(first.image)
        tracks = track(first.image, second.image)
        flow = flow_pixels(tracks, self._size)
        has_hardly_moved = (flow > _ENOUGH_FLOW_PIXELS).sum() < np.isfinite(flow).sum() / 4
        if has_hardly_moved and seconds < SAMPLE_SECONDS * 2 / 3:
            # A slow robot, or a camera that repeats frames, only looks still over a short time.
            self._first = first
            self._pair_seconds = 1.9 * seconds
            return
        self._spans.append((first.time, second.time))
        self._tracks.append(tracks)

    def finish(self) -> SampledMotion:
        """Solve the motion of the tracked pairs."""
        if not self._tracks:
            return SampledMotion(np.empty(0), np.empty(0), np.empty(0, bool), np.empty(0, bool))
        starts, ends = np.array(self._spans).T
        tracks = np.stack(self._tracks)
        flow = flow_pixels(tracks, self._size)
        is_moving = flow > 2 * STILL_PIXELS
        standing = _is_standing(is_moving.sum(axis=1), np.isfinite(flow).sum(axis=1))

        # Still tracks may lie on the vehicle itself, and would pull the yaw towards zero.
        yaw, statistics = _solve(np.where(is_moving[..., None], tracks, np.nan), self._size)
        is_solved = (statistics["inliers"] >= MIN_INLIERS) & ~standing
        travels = is_solved & is_travelling(statistics["parallax"], statistics["median_flow"], np.zeros(len(yaw)))
        direction = np.sign(statistics["parallax"]) * travels
        main_direction = 1 if direction.sum() >= 0 else -1  # A rear camera sees the scene recede.
        reversing = direction == -main_direction
        yaw_rate = np.where(is_solved & ~reversing, yaw / (ends - starts), np.nan)
        return SampledMotion((starts + ends) / 2, yaw_rate, standing, reversing)


def _is_standing(moving_counts: Array, track_counts: Array) -> Array:
    """Return whether (P,) the vehicle stands, given how many tracks each pair has and how many of them move."""
    still_fraction = 1 - moving_counts / np.maximum(track_counts, 1)
    has_tracks = track_counts >= MIN_INLIERS
    always_still = np.quantile(still_fraction[has_tracks], 0.05) if has_tracks.any() else 1.0
    if always_still > _MAX_ALWAYS_STILL:
        return np.zeros(len(track_counts), bool)
    return np.asarray(has_tracks & (still_fraction - always_still > _MIN_STILL_WHEN_STANDING * (1 - always_still)))


def _solve(tracks: Array, size: Size) -> tuple[Array, Array]:
    """Return the yaw (P,) in radians to the left and the `PAIR_STATISTICS` (P,) of `tracks` (P, N, 4)."""
    camera = Camera.with_square_pixels(ASSUMED_FOCAL, (0.5, 0.5), size)
    well_tracked = np.flatnonzero(np.isfinite(tracks[..., 0]).sum(axis=1) >= MIN_INLIERS)
    if len(well_tracked):
        camera = centre_on_travel_point(tracks[subsample(well_tracked, _PAIRS_FOR_TRAVEL_POINT)], camera, size)
    yaw = []
    statistics = []
    for start in range(0, len(tracks), _PAIRS_PER_BATCH):
        pairs = solve_pairs(tracks[start : start + _PAIRS_PER_BATCH], size, camera, TravelPoint.at_centre(camera))
        yaw.append(pairs.motion.rotation[:, 1])
        statistics.append(pairs.statistics)
    return np.concatenate(yaw), np.concatenate(statistics)


def sample_motion(footage: Footage) -> SampledMotion:
    """Decode `footage` for its motion alone."""
    sampler = MotionSampler()
    for frame in footage.frames(width=CALIBRATION_WIDTH):
        sampler.add(frame)
    return sampler.finish()
