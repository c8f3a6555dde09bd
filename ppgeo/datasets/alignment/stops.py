"""Finds the frames in which the vehicle stands or reverses. Their steering says nothing about the road ahead."""

import numpy as np

from ppgeo.datasets.alignment.motion import SampledMotion
from ppgeo.datasets.logs.drive import WHEEL_DIFFERENCE, Drive
from ppgeo.imaging.arrays import Array

_MIN_SAMPLES_OF_A_STOP = 3
"""The picture must show standing or reversing in this many samples in a row, which is about a second."""
_STANDING_SPEED = 0.02
"""As a fraction of the drive's usual top speed."""
_TURNS_ON_THE_SPOT = ("rad/s", "deg/s", WHEEL_DIFFERENCE)
"""The steering units of vehicles that can turn without moving forwards."""


def stands_or_reverses(drive: Drive, motion: SampledMotion, times: Array) -> Array:
    """Return whether the picture or the log shows the vehicle standing or reversing at each of `times` (N,)."""
    return np.asarray(_in_picture(motion, times) | _in_log(drive, times))


def _in_picture(motion: SampledMotion, times: Array) -> Array:
    stopped = np.zeros(len(times), bool)
    edges = np.diff((motion.standing | motion.reversing).astype(int), prepend=0, append=0)
    for first, end in zip(np.flatnonzero(edges == 1), np.flatnonzero(edges == -1), strict=True):
        if end - first >= _MIN_SAMPLES_OF_A_STOP:
            # A stop that reaches the first or the last sample reaches that end of the drive.
            start = np.searchsorted(times, motion.times[first]) if first else 0
            stop = np.searchsorted(times, motion.times[end - 1], "right") if end < len(motion.times) else len(times)
            stopped[start:stop] = True
    return stopped


def _in_log(drive: Drive, times: Array) -> Array:
    """Judge by the speed, or else by the throttle. With no throttle a car may coast, so that is not standing."""
    name = "speed" if "speed" in drive.labels else "throttle"
    if name not in drive.labels:
        return np.zeros(len(times), bool)
    logged = drive.labels[name]
    forward_sign = 1 if np.sign(logged).sum() >= 0 else -1  # Some motors are wired the other way round.
    threshold = _STANDING_SPEED * np.quantile(np.abs(logged), 0.9)
    steering, values = drive.labels_at(times, ["steering", name]).T
    reverses = forward_sign * values < -threshold
    stands = (np.abs(values) < threshold) & (name == "speed")
    if drive.steering_unit in _TURNS_ON_THE_SPOT:
        stands &= steering == 0
    return np.asarray(reverses | stands)
