"""Calibrates a recording from a sample of its own frames, with no chessboard and no metadata.

Training needs to know where the horizon is, what the focal length is, which pixels show the vehicle itself, and how
far apart two frames must be to show useful parallax. These depend on each other, so `calibrate` goes from rough to
fine:

1. Cut off black bars, and assume a typical lens.
2. Find pairs of frames in which the vehicle travels.
3. Locate the point of travel roughly. The scene flows away from it, and it lies on the horizon.
4. Find the ego mask, which needs the direction of that flow. Later tracks keep out of the mask.
5. Choose the frame gap: lengthen it until the parallax is large enough, or tracking starts to fail.
6. Track more pairs at that gap, refine the point of travel, and fit the focal length to the turns.

`camera_fit` explains steps 3 and 6, and `ego_mask` explains step 4.
"""

import math
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from ppgeo.datasets.analysis.camera_fit import centre_on_travel_point, estimate_focal
from ppgeo.datasets.analysis.curation import STILL_PIXELS, flow_pixels
from ppgeo.datasets.analysis.ego_mask import find_ego_mask, find_picture
from ppgeo.datasets.analysis.pair_sampler import MAX_PAIRS, PairSampler, subsample
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.footage.buffer import FrameBuffer
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera, parse_camera
from ppgeo.imaging.framing import Box, Framing, crop_around_horizon
from ppgeo.imaging.images import to_gray
from ppgeo.imaging.travel_point import TravelPoint

CALIBRATION_FPS = 10.0
"""The rate at which frames are decoded for calibration."""
CALIBRATION_WIDTH = 428
"""The width in pixels at which they are decoded."""
PREFIX_SECONDS = 60
"""How much of a recording `calibrate_prefix` reads."""
ASSUMED_FOCAL = 0.8
"""The focal length if it cannot be estimated, in picture widths: a view 64 degrees wide."""
WANTED_PARALLAX_PIXELS = 4.5
"""The parallax, in tracking pixels, at which the frame gap is long enough."""
_CANDIDATE_GAPS_SECONDS = (0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0)
_FIRST_GAP_SECONDS = 0.2
"""The gap at which travel is looked for first."""
_SLOW_GAP_SECONDS = 0.6
"""The gap at which it is looked for last."""
_FRAMES_FOR_BARS = 24
_PAIRS_FOR_TRAVEL = 96
_PAIRS_FOR_GAP = 48
_PAIRS_FOR_MASK = 48
_MIN_PAIRS_FOR_MASK = 6


@dataclass(frozen=True)
class Calibration:
    """What a recording's own frames say about its camera. All positions refer to the whole frame."""

    picture: Box
    """The frame without its black bars."""
    camera: Camera
    """Unless it was given, its centre is the point of travel."""
    travel: TravelPoint
    """Where the vehicle heads on a straight road."""
    mask: Image
    """The ego mask, at a small size: 0 on the bars and on what is fixed to the camera, and 255 on the scene."""
    moving: bool = False
    """Whether the vehicle was seen to travel. If not, only `picture` was measured, and the rest is assumed."""
    focal_source: str = "assumed"
    """Where the focal length comes from: "given", "estimated" or "assumed"."""
    gap: float = _FIRST_GAP_SECONDS
    """Seconds between frames that give useful parallax."""
    backwards: bool = False
    """Whether the scene recedes, as it does for a rear camera."""

    def framing(self, frame_size: Size, size: Size) -> Framing:
        """Return the crop around the horizon that turns raw frames of `frame_size` into network inputs of `size`."""
        crop = crop_around_horizon(self.picture, self.travel.horizon, frame_size, size)
        return Framing(frame_size, crop, size)


def working_width(size: Size, crop: Box | None = None) -> int:
    """Return how wide to decode frames for a network input of `size`, so that a crop or black bars cost no detail.

    Example:
        >>> working_width((160, 320)), working_width((160, 320), Box(left=0.25, right=0.75))
        (428, 856)
    """
    height, width = size
    cropped_width = max(CALIBRATION_WIDTH, 4 / 3 * width, height)
    return math.ceil(cropped_width / (crop.width if crop else 1))


def known_camera(footage: Footage, option: str | None) -> Camera | None:
    """Return the whole frame's camera from the user's `--camera`, or else from the recording, if either gives it."""
    return parse_camera(option, footage.size, footage.name) if option else footage.stated_camera()


def calibrate_prefix(footage: Footage, picture: Box | None = None, given_camera: Camera | None = None) -> Calibration:
    """Run `calibrate` on the first `PREFIX_SECONDS` of `footage`, for commands that do not ingest it."""
    with FrameBuffer() as buffer:
        frames = islice(footage.frames(CALIBRATION_FPS, CALIBRATION_WIDTH), int(PREFIX_SECONDS * CALIBRATION_FPS))
        return calibrate(buffer.fill(frames), picture, given_camera)


def calibrate(buffer: FrameBuffer, picture: Box | None = None, given_camera: Camera | None = None) -> Calibration:
    """Calibrate a recording, in the steps that the module's docstring lists.

    Args:
        buffer: The recording's frames, about `CALIBRATION_FPS` a second.
        picture: The part of the frames to use. By default, all but their black bars.
        given_camera: As `known_camera` returns it. It is returned in place of an estimate; the point of travel
            is measured all the same.
    """
    frames = np.flatnonzero(~buffer.blank)
    if picture is None:
        picture = _without_bars(buffer, frames)
    sampler = PairSampler(buffer, picture)
    picture_centre = (picture.left + picture.width / 2, picture.top + picture.height / 2)
    assumed_camera = Camera.with_square_pixels(ASSUMED_FOCAL * picture.width, picture_centre, buffer.size)
    defaults = Calibration(
        picture=picture,
        camera=given_camera or assumed_camera,
        travel=TravelPoint.at_centre(given_camera or assumed_camera),
        mask=sampler.frame_mask(),
        focal_source="given" if given_camera else "assumed",
    )

    # From here on, `camera` refers to the picture, as the tracks do.
    camera = assumed_camera.cropped(picture)
    stride, starts, tracks = _find_travel(sampler, frames, camera)
    if not len(starts):
        return replace(defaults, gap=buffer.interval)

    camera = centre_on_travel_point(_without_still_tracks(tracks, sampler.size), camera, sampler.size)
    if len(starts) >= _MIN_PAIRS_FOR_MASK:
        pairs = [(sampler.image(start), sampler.image(start + stride)) for start in subsample(starts, _PAIRS_FOR_MASK)]
        sampler.set_mask(find_ego_mask(pairs, (camera.cx, camera.cy)))

    stride, parallax = _choose_stride(sampler, starts, camera)
    _, tracks = sampler.travelling_pairs(frames, stride, camera, MAX_PAIRS)
    focal = None
    if len(tracks):
        camera = centre_on_travel_point(tracks, camera, sampler.size)
        if not given_camera:
            focal = estimate_focal(tracks, camera, sampler.size)

    travel = TravelPoint.at_centre(camera).uncropped(picture)
    focal_in_frame_widths = (focal or ASSUMED_FOCAL) * picture.width
    fitted_camera = Camera.with_square_pixels(focal_in_frame_widths, (travel.column, travel.horizon), buffer.size)
    return Calibration(
        picture=picture,
        camera=given_camera or fitted_camera,
        travel=travel,
        mask=sampler.frame_mask(),
        moving=True,
        focal_source="estimated" if focal else defaults.focal_source,
        gap=stride * buffer.interval,
        backwards=parallax < 0,
    )


def _without_bars(buffer: FrameBuffer, frames: Array) -> Box:
    """Return the picture inside the black bars, judged from some of the frames with the numbers `frames`."""
    if not len(frames):
        return Box()
    return find_picture([to_gray(buffer.image(frame)) for frame in subsample(frames, _FRAMES_FOR_BARS)])


def _find_travel(sampler: PairSampler, frames: Array, camera: Camera) -> tuple[int, Array, Array]:
    """Return a stride at which the vehicle is seen to travel, with the result of `travelling_pairs` at that stride."""
    # At the first gap, the vehicle may be too fast to track, or too slow to notice.
    for stride in (sampler.stride(_FIRST_GAP_SECONDS), 1, sampler.stride(_SLOW_GAP_SECONDS)):
        starts, tracks = sampler.travelling_pairs(frames, stride, camera, _PAIRS_FOR_TRAVEL)
        if len(starts):
            break
    return stride, starts, tracks


def _without_still_tracks(tracks: Array, size: Size) -> Array:
    """Return `tracks` (P, N, 4) with NaN for those that hardly move, as on a dashboard that is not yet masked."""
    moves = flow_pixels(tracks, size) > 2 * STILL_PIXELS
    return np.where(moves[..., None], tracks, np.nan)


def _choose_stride(sampler: PairSampler, starts: Array, camera: Camera) -> tuple[int, float]:
    """Return the shortest stride with enough parallax, or else the longest that can be tracked, and its parallax."""
    frame_count = len(sampler.buffer)
    chosen_stride = 1
    chosen_parallax = 0.0
    inliers_at_shortest = 0.0
    for stride in sorted({sampler.stride(seconds) for seconds in _CANDIDATE_GAPS_SECONDS}):
        sampled_starts = subsample(starts[starts + stride < frame_count], _PAIRS_FOR_GAP)
        leaves_too_few_frames = stride > 1 and frame_count < 10 * stride
        if not len(sampled_starts) or leaves_too_few_frames:
            break
        statistics = sampler.measure(sampled_starts, stride, camera).statistics

        # Tracking is failing once the harder pairs have lost half of their inliers.
        inliers = np.quantile(statistics["inliers"], 0.2)
        if not inliers_at_shortest:
            inliers_at_shortest = inliers
        if inliers < 0.5 * inliers_at_shortest:
            break

        chosen_stride = stride
        chosen_parallax = float(np.median(statistics["parallax"]))
        if abs(chosen_parallax) >= WANTED_PARALLAX_PIXELS:
            break
    return chosen_stride, chosen_parallax
