"""What a sample of its frames says about a recording: picture, horizon, fixtures, lens and frame gap."""

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import islice

import numpy as np

from ppgeo.datasets.analysis.curation import MIN_INLIERS, STILL_PIXELS, flow_pixels, is_travelling
from ppgeo.datasets.analysis.ego_mask import find_ego_mask, find_picture
from ppgeo.datasets.analysis.epipolar import masked_quantile, solve_motion
from ppgeo.datasets.analysis.pairs import solve_pairs
from ppgeo.datasets.analysis.tracks import track, tracking_image, tracking_size
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.footage.buffer import FrameBuffer
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Box, Framing, crop_around_horizon
from ppgeo.imaging.images import image_size, resize_mask, to_gray
from ppgeo.imaging.travel_point import TravelPoint

CALIBRATION_FPS = 10.0
CALIBRATION_WIDTH = 428
PREFIX_SECONDS = 60
ASSUMED_FOCAL = 0.8
"""In picture widths: a 64 degree view."""
WANTED_PARALLAX_PIXELS = 4.5
_GAPS_SECONDS = (0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0)
_PROBE_SECONDS = 0.2
_PAIRS, _LENS_PAIRS = 48, 256


@dataclass(frozen=True)
class Calibration:
    picture: Box
    """The frame without its black bars."""
    camera: Camera
    """For the whole frame. Unless given, its centre is the point of travel."""
    travel: TravelPoint
    """In the whole frame."""
    mask: Image
    """For the whole frame, at a small size: 0 on fixtures and bars, 255 on the scene."""
    moving: bool = False
    """If not, nothing but the picture could be measured."""
    focal_source: str = "assumed"
    gap: float = _PROBE_SECONDS
    """Seconds between frames that give useful parallax."""
    backwards: bool = False
    """The scene recedes, as in a rear camera."""

    def framing(self, frame_size: Size, size: Size) -> Framing:
        return Framing(frame_size, crop_around_horizon(self.picture, self.travel.horizon, frame_size, size), size)


def working_width(size: Size, crop: Box | None = None) -> int:
    """How wide to decode frames for a network input of `size`: enough to lose nothing to a crop or to bars."""
    return math.ceil(max(CALIBRATION_WIDTH, 4 / 3 * size[1], size[0]) / (crop.width if crop else 1))


def calibrate_prefix(footage: Footage, picture: Box | None = None, calibration: Camera | None = None) -> Calibration:
    """A survey of the start of `footage`, for commands that do not ingest it."""
    with FrameBuffer() as buffer:
        frames = islice(footage.frames(CALIBRATION_FPS, CALIBRATION_WIDTH), int(PREFIX_SECONDS * CALIBRATION_FPS))
        return calibrate(buffer.fill(frames), picture, calibration)


def calibrate(buffer: FrameBuffer, picture: Box | None = None, calibration: Camera | None = None) -> Calibration:
    (shown,) = np.nonzero(~buffer.blank)
    if picture is None:
        picture = find_picture([to_gray(buffer.image(i)) for i in _spread(shown, 24)]) if len(shown) else Box()
    probe = _Probe(buffer, picture)
    middle = (picture.left + picture.width / 2, picture.top + picture.height / 2)
    assumed = Camera.with_square_pixels(ASSUMED_FOCAL * picture.width, middle, buffer.size)
    result = Calibration(
        picture, calibration or assumed, TravelPoint.at_centre(calibration or assumed), probe.frame_mask()
    )
    if calibration:
        result = replace(result, focal_source="given")

    camera, stride = assumed.cropped(picture), probe.stride(_PROBE_SECONDS)
    starts, tracks = probe.travelling_pairs(shown, stride, camera)
    if not len(starts):  # Perhaps too fast to track, or too slow to notice, at that gap.
        for stride in (1, probe.stride(0.6)):
            starts, tracks = probe.travelling_pairs(shown, stride, camera)
            if len(starts):
                break
        else:
            return replace(result, gap=buffer.interval)

    camera = _aim(_without_still(tracks, probe.size), camera, probe.size)
    if len(starts) >= 6:
        pairs = [(probe.image(i), probe.image(i + stride)) for i in _spread(starts, _PAIRS)]
        probe.mask_out(find_ego_mask(pairs, (camera.cx, camera.cy)))
    stride, parallax = _choose_stride(probe, starts, camera)
    _, tracks = probe.travelling_pairs(shown, stride, camera, _LENS_PAIRS)
    focal = None
    if len(tracks):
        camera = _aim(tracks, camera, probe.size)
        focal = None if calibration else _estimate_focal(tracks, camera, probe.size)
    travel = TravelPoint.at_centre(camera).uncropped(picture)
    centre = (travel.column, travel.horizon)
    return replace(
        result,
        camera=calibration or Camera.with_square_pixels((focal or ASSUMED_FOCAL) * picture.width, centre, buffer.size),
        travel=travel,
        mask=probe.frame_mask(),
        moving=True,
        focal_source="estimated" if focal else result.focal_source,
        gap=stride * buffer.interval,
        backwards=parallax < 0,
    )


class _Probe:
    """Tracks pairs of a spool's frames inside the picture."""

    def __init__(self, buffer: FrameBuffer, picture: Box) -> None:
        self.buffer, self.picture = buffer, picture
        self.image = lru_cache(2 * _LENS_PAIRS)(lambda index: tracking_image(picture.cut(buffer.image(index))))
        self.size = tracking_size(image_size(picture.cut(np.empty(buffer.size))))
        self.usable: Image = np.full(self.size, 255, np.uint8)
        self.tracks = cache(lambda index, stride: track(self.image(index), self.image(index + stride), self.usable))

    def mask_out(self, usable: Image) -> None:
        if not usable.all():
            self.usable = usable
            self.tracks.cache_clear()

    def stride(self, seconds: float) -> int:
        return max(1, round(seconds / self.buffer.interval))

    def measure(self, starts: Array, stride: int, camera: Camera) -> tuple[Array, Array]:
        tracks = np.stack([self.tracks(int(i), stride) for i in starts])
        return tracks, solve_pairs(tracks, self.size, camera, TravelPoint.at_centre(camera), 0.1).statistics

    def travelling_pairs(
        self, shown: Array, stride: int, camera: Camera, count: int = 2 * _PAIRS
    ) -> tuple[Array, Array]:
        """First frames (P,) and tracks (P, N, 4) of those sampled pairs in which the vehicle travels."""
        starts = _spread(shown[shown + stride < len(self.buffer)][::stride], count)
        if not len(starts):
            return starts, starts
        tracks, seen = self.measure(starts, stride, camera)
        # An unmasked dashboard may hold most of the tracks.
        good = is_travelling(seen["parallax"], seen["shift"], seen["still"] - 0.2) & (seen["inliers"] >= MIN_INLIERS)
        good &= good.sum() >= min(3, len(good))
        return starts[good], tracks[good]

    def frame_mask(self) -> Image:
        mask = np.zeros(self.buffer.size, np.uint8)
        inside = self.picture.cut(mask)
        inside[:] = resize_mask(self.usable, image_size(inside))
        return mask


def _spread(items: Array, count: int) -> Array:
    return np.take(items, np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int))


def _without_still(tracks: Array, size: Size) -> Array:
    return np.where(flow_pixels(tracks, size)[..., None] > 2 * STILL_PIXELS, tracks, np.nan)


def _aim(tracks: Array, camera: Camera, size: Size) -> Camera:
    """Moves the camera's centre to the point of travel."""
    for spread in (0.3, 0.1, 0.05):
        x, y = np.median(solve_motion(tracks, camera, size, spread).heading, axis=0)
        cx, cy = np.clip((camera.cx + x * camera.fx, camera.cy + y * camera.fy), 0, 1).tolist()
        camera = replace(camera, cx=cx, cy=cy)
    return camera


def _choose_stride(probe: _Probe, starts: Array, camera: Camera) -> tuple[int, float]:
    """The shortest stride with enough parallax, or the longest that can still be tracked; and its parallax."""
    chosen, first_inliers = (1, 0.0), 0.0
    for stride in sorted({probe.stride(seconds) for seconds in _GAPS_SECONDS}):
        usable = _spread(starts[starts + stride < len(probe.buffer)], _PAIRS)
        if not len(usable) or (stride > 1 and len(probe.buffer) < 10 * stride):
            break
        _, seen = probe.measure(usable, stride, camera)
        inliers, parallax = np.quantile(seen["inliers"], 0.2), float(np.median(seen["parallax"]))
        first_inliers = first_inliers or inliers
        if inliers < 0.5 * first_inliers:
            break
        chosen = (stride, parallax)
        if abs(parallax) >= WANTED_PARALLAX_PIXELS:
            break
    return chosen


def _estimate_focal(tracks: Array, camera: Camera, size: Size) -> float | None:
    """The focal length in picture widths that best explains the turns; None if there are too few to tell."""
    motion = solve_motion(tracks, camera, size)
    turning = np.abs(motion.rotation[:, 1]) * camera.fx * size[1] > 3
    if turning.sum() < 8:
        return None
    tracks = np.where(np.abs(motion.residual[..., None]) < 2, tracks, np.nan)[turning]
    noise = 2 * float(masked_quantile(np.abs(motion.residual).ravel(), motion.inliers.ravel(), 0.5)) + 0.02
    log_focals = np.linspace(np.log(0.3), np.log(2.0), 20)
    costs = []
    for focal in np.exp(log_focals):
        trial = Camera.with_square_pixels(focal, (camera.cx, camera.cy), size)
        costs.append(np.nansum(np.log1p((solve_motion(tracks, trial, size).residual / noise) ** 2)))
    cost = np.array(costs)
    best = int(cost.argmin())
    if not 0 < best < len(cost) - 1 or min(cost[0], cost[-1]) - cost[best] < 20:
        return None
    curvature, slope, _ = np.polyfit(log_focals[best - 1 : best + 2], cost[best - 1 : best + 2], 2)
    return float(np.exp(-slope / (2 * curvature)))
