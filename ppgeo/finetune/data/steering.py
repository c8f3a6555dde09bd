"""What a log's steering values mean, measured from how the picture turns: their sign, and which is straight on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppgeo.core.errors import require
from ppgeo.datasets.analysis.framed_footage import FramedFootage
from ppgeo.datasets.analysis.pairs import measure_pairs
from ppgeo.datasets.analysis.tracks import tracking_image
from ppgeo.datasets.logs.drive import Drive
from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.finetune.data.windows import is_consecutive
from ppgeo.imaging.arrays import Array

MAX_DELAY_SECONDS = 0.4
"""How long a vehicle may take to answer its steering."""
_PAIRS = 160
_MIN_PAIRS = 15
_MIN_CORRELATION = 0.5


class Response(NamedTuple):
    """Yaw to the left in radians a frame (P,), and the steering (P,) that caused it."""

    yaw: Array
    steering: Array

    @property
    def correlation(self) -> float:
        varies = len(self.yaw) >= _MIN_PAIRS and np.ptp(self.yaw) > 0 and np.ptp(self.steering) > 0
        return float(np.corrcoef(self.yaw, self.steering)[0, 1]) if varies else 0.0


class YawMeter:
    """Measures the yaw from one frame to the next by corner tracks, once for each frame that is asked for."""

    def __init__(self, frames: LabelledFrames, view: FramedFootage) -> None:
        self.frames = frames
        self.view = view
        self._yaw = np.full(len(frames.times), np.nan)
        self._measured = np.zeros(len(frames.times), bool)

    def response(self, rows: Array) -> Response:
        """Return the yaw at some of `rows`, with their steering at the delay that explains it best.

        No label outside `rows` is read.
        """
        frames = self.frames
        rows = rows[frames.side[rows] == 0]
        starts = np.flatnonzero(is_consecutive(frames, rows))
        starts = starts[:: len(starts) // _PAIRS + 1]
        yaw = self._yaw_at(rows[starts])
        responses = []
        for delay in range(min(round(MAX_DELAY_SECONDS / max(frames.interval, 1e-3)), 40) + 1):
            earlier = (starts - delay).clip(0)
            usable = np.isfinite(yaw) & (rows[starts] - rows[earlier] == delay)
            responses.append(Response(yaw[usable], frames.labels[rows[earlier[usable]], 0].astype(float)))
        return max(responses, key=lambda response: abs(response.correlation))

    def _yaw_at(self, rows: Array) -> Array:
        """NaN where the vehicle stands, or too few corners could be tracked."""
        new = rows[~self._measured[rows]]
        if len(new):
            images = self.frames.images
            firsts = [tracking_image(images[row]) for row in new]
            seconds = [tracking_image(images[row + 1]) for row in new]
            tracks, motion, _ = measure_pairs(firsts, seconds, self.view.mask, self.view.camera, self.view.travel)
            moved_pixels = np.abs(tracks[..., 2:] - tracks[..., :2]).max(axis=-1) * firsts[0].shape[1]
            is_moving = (moved_pixels > 0.3).sum(axis=1) >= 8
            self._yaw[new] = np.where(is_moving & (motion.confidence > 0), motion.rotation[:, 1], np.nan)
            self._measured[new] = True
        return np.asarray(self._yaw[rows])


def straight_value(meter: YawMeter, rows: Array) -> float:
    """Return the steering at which the picture does not turn, from the labels of `rows` alone.

    It is zero unless the footage clearly shows a trim. If the footage shows nothing, the labels' range decides.
    """
    steering = meter.frames.labels[rows, 0]
    response = meter.response(rows)
    if abs(response.correlation) < _MIN_CORRELATION:
        return _straight_by_range(steering)
    # The labels are exact and the yaw is noisy, so the yaw is fitted to them and not the other way round.
    (gain, offset), covariance = np.polyfit(response.steering, response.yaw, 1, cov=True)
    straight = -offset / gain
    gradient = np.array([straight, 1]) / gain
    error = np.sqrt(gradient @ covariance @ gradient)
    # Skid, speed and a skewed camera bias the fit by a little, however many pairs there are.
    doubt = 3 * error + 0.15 * steering.std()
    return float(straight) if abs(straight) > doubt else 0.0


def _straight_by_range(steering: Array) -> float:
    """Zero, unless the values keep far from it, as servo pulses and 0..1 scales do."""
    low, middle, high = np.quantile(steering, (0.01, 0.5, 0.99))
    distance_from_zero = max(low, -high)
    return float(middle) if distance_from_zero > 0.02 * (high - low) else 0.0


def positive_is_left(meter: YawMeter, rows: Array, drives: Sequence[Drive]) -> bool | None:
    """From how the picture turns when the driver steers; else from the format; None if neither tells."""
    signs: dict[bool, str] = {}
    for number, drive in enumerate(drives[:20]):
        correlation = meter.response(rows[meter.frames.drive[rows] == number]).correlation
        needed = _MIN_CORRELATION if drive.positive_left is None else 0.7
        sign = correlation > 0 if abs(correlation) > needed else drive.positive_left
        if sign is not None:
            signs[sign] = drive.name
    require(
        len(signs) < 2,
        f"{signs.get(True)}: positive steering turns left here but right in {signs.get(False)}; "
        "train on them apart, or pass --positive if they do agree",
    )
    return next(iter(signs), None)
