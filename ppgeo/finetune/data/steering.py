"""Works out what a log's steering values mean: which sign turns left, and which value goes straight on.

Logs do not agree on either, and augmentation needs both. They are measured by comparing the steering with the yaw of
the camera, which is estimated from corners tracked between consecutive frames.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppgeo.core.errors import require
from ppgeo.datasets.alignment.check import MAX_RESPONSE_SECONDS
from ppgeo.datasets.analysis.framed_footage import FramedFootage
from ppgeo.datasets.analysis.pairs import measure_pairs
from ppgeo.datasets.analysis.tracks import tracking_image
from ppgeo.datasets.logs.drive import Drive
from ppgeo.finetune.data.frames import LabelledFrames, steering_rows
from ppgeo.finetune.data.windows import is_consecutive
from ppgeo.imaging.arrays import Array

_MAX_DELAY_FRAMES = 40
_MAX_PAIRS = 160
"""The most pairs of consecutive frames that one measurement tracks."""
_MIN_PAIRS = 15
"""With fewer usable pairs, a correlation means nothing."""
_MIN_CORRELATION = 0.5
"""Yaw and steering must correlate at least this well for the measurement to be believed."""
_MIN_CORRELATION_TO_OVERRULE = 0.7
"""The same, for a log whose format already states the sign."""
_MAX_DRIVES = 20
"""The sign is measured on at most this many drives."""
_MIN_MOVING_TRACKS = 8
"""The vehicle is moving if at least this many corners move by more than `_MIN_MOTION_PIXELS`."""
_MIN_MOTION_PIXELS = 0.3


class SteeringResponse(NamedTuple):
    """The measured yaw of P pairs of consecutive frames, and the steering that caused it."""

    yaw: Array
    """Radians to the left from one frame to the next, shape (P,)."""
    steering: Array
    """In the log's units, shape (P,)."""

    @property
    def correlation(self) -> float:
        """Pearson's correlation of yaw and steering, or 0 if there are too few pairs or either is constant."""
        if len(self.yaw) >= _MIN_PAIRS and np.ptp(self.yaw) > 0 and np.ptp(self.steering) > 0:
            return float(np.corrcoef(self.yaw, self.steering)[0, 1])
        return 0.0


class YawMeter:
    """Measures the yaw from one frame to the next by tracking corners. Each frame is measured at most once.

    Args:
        frames: The frames that rows refer to.
        view: Their camera's intrinsics, direction of travel and ego mask.
    """

    def __init__(self, frames: LabelledFrames, view: FramedFootage) -> None:
        self.frames = frames
        self.view = view
        self._yaw = np.full(len(frames.times), np.nan)
        self._is_measured = np.zeros(len(frames.times), bool)

    def response(self, rows: Array) -> SteeringResponse:
        """Return the yaw at a subsample of `rows`, with their steering at the delay that correlates best.

        No label outside `rows` is read.
        """
        frames = self.frames
        rows = steering_rows(frames, rows[frames.side[rows] == 0])
        pair_starts = np.flatnonzero(is_consecutive(frames, rows))  # Positions in `rows`.
        stride = len(pair_starts) // _MAX_PAIRS + 1
        pair_starts = pair_starts[::stride]
        yaw = self._yaw_at(rows[pair_starts])
        max_delay_frames = min(round(MAX_RESPONSE_SECONDS / max(frames.interval, 1e-3)), _MAX_DELAY_FRAMES)
        responses = []
        for delay in range(max_delay_frames + 1):
            label_rows = rows[(pair_starts - delay).clip(0)]
            has_no_gap = rows[pair_starts] - label_rows == delay
            is_usable = np.isfinite(yaw) & has_no_gap
            steering = frames.labels[label_rows[is_usable], 0].astype(float)
            responses.append(SteeringResponse(yaw[is_usable], steering))
        return max(responses, key=lambda response: abs(response.correlation))

    def _yaw_at(self, rows: Array) -> Array:
        """Return the yaw from each of `rows` to the next frame: NaN if the vehicle stands, or tracking fails."""
        new_rows = rows[~self._is_measured[rows]]
        if len(new_rows):
            self._yaw[new_rows] = self._measure(new_rows)
            self._is_measured[new_rows] = True
        return np.asarray(self._yaw[rows])

    def _measure(self, rows: Array) -> Array:
        images = [tracking_image(self.frames.images[row]) for row in rows]
        next_images = [tracking_image(self.frames.images[row + 1]) for row in rows]
        tracks, motion, _ = measure_pairs(images, next_images, self.view.mask, self.view.camera, self.view.travel)
        width = images[0].shape[1]
        moved_pixels = np.abs(tracks[..., 2:] - tracks[..., :2]).max(axis=-1) * width
        is_moving = (moved_pixels > _MIN_MOTION_PIXELS).sum(axis=1) >= _MIN_MOVING_TRACKS
        return np.where(is_moving & (motion.confidence > 0), motion.rotation[:, 1], np.nan)


def straight_value(meter: YawMeter, rows: Array) -> float:
    """Return the steering value at which the camera does not turn, using the labels of `rows` alone.

    It is zero unless the footage clearly shows an offset, such as a steering trim. If the yaw does not follow the
    steering, the range of the labels decides.
    """
    steering = meter.frames.labels[rows, 0]
    response = meter.response(rows)
    if abs(response.correlation) < _MIN_CORRELATION:
        return _straight_from_range(steering)
    # The labels are exact and the yaw is noisy, so the yaw is fitted to them and not the other way round.
    (gain, offset), covariance = np.polyfit(response.steering, response.yaw, 1, cov=True)
    straight = -offset / gain
    gradient = np.array([straight, 1]) / gain
    standard_error = np.sqrt(gradient @ covariance @ gradient)
    # Skid, speed and a skewed camera bias the fit by a little, however many pairs there are.
    uncertainty = 3 * standard_error + 0.15 * steering.std()
    return float(straight) if abs(straight) > uncertainty else 0.0


def _straight_from_range(steering: Array) -> float:
    """Return zero, or the median if the values keep away from zero, as servo pulses and 0..1 scales do."""
    low, median, high = np.quantile(steering, (0.01, 0.5, 0.99))
    distance_from_zero = max(low, -high)
    return float(median) if distance_from_zero > 0.02 * (high - low) else 0.0


def positive_is_left(meter: YawMeter, rows: Array, drives: Sequence[Drive]) -> bool | None:
    """Return whether positive steering turns left, or None if that cannot be told.

    Each drive's sign is measured on its part of `rows`. If the measurement is unclear, the log's format decides.

    Raises:
        UserError: If two drives have opposite signs.
    """
    drive_by_sign: dict[bool, str] = {}
    for number, drive in enumerate(drives[:_MAX_DRIVES]):
        correlation = meter.response(rows[meter.frames.drive[rows] == number]).correlation
        threshold = _MIN_CORRELATION if drive.positive_left is None else _MIN_CORRELATION_TO_OVERRULE
        is_left = correlation > 0 if abs(correlation) > threshold else drive.positive_left
        if is_left is not None:
            drive_by_sign[is_left] = drive.name
    require(
        len(drive_by_sign) < 2,
        f"{drive_by_sign.get(True)}: positive steering turns left here but right in {drive_by_sign.get(False)}; "
        "train on them apart, or pass --positive if they do agree",
    )
    return next(iter(drive_by_sign), None)
