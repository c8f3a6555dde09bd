"""Correlates the measured yaw with the steering, for many guesses of how their clocks differ.

The steering's *lead* is how many seconds it comes before the yaw that it causes. If the log's clock runs at another
speed than the camera's, the lead changes steadily along the drive. That change, in seconds per second, is the *drift*.
"""

from dataclasses import dataclass

import numpy as np

from ppgeo.datasets.alignment.motion import SampledMotion
from ppgeo.datasets.analysis.pair_sampler import subsample
from ppgeo.datasets.logs.drive import Drive
from ppgeo.imaging.arrays import Array

MAX_LEAD_SECONDS = 60.0
"""Leads are tried up to this far, either way."""
MAX_DRIFT = 0.05
"""Drifts are tried up to this size, either way, as long as they add up to less than `MAX_LEAD_SECONDS`."""
MAX_START_LEAD_SECONDS = 12.0
"""Together with a drift, the lead at the start of the drive is tried up to this far."""
STEP_SECONDS = 0.05
"""Between two leads that are tried."""
MIN_SAMPLES = 12
"""With fewer pairs of yaw and steering, a correlation counts as zero."""
_MIN_PART_SAMPLES = 20
_MAX_SAMPLES = 700
_MIN_OVERLAP = 0.5
"""A lead must leave this fraction of the most pairs that any lead leaves. A short overlap can match by chance."""
_TURN_STDS = 0.3
"""Steering further than this from its mean, in standard deviations, belongs to a turn."""

_LAST_STEP = round((MAX_LEAD_SECONDS + MAX_START_LEAD_SECONDS) / STEP_SECONDS)
_LEADS = np.arange(-_LAST_STEP, _LAST_STEP + 1) * STEP_SECONDS


@dataclass(frozen=True)
class Fit:
    """One guess of how the clocks differ, and how well the steering then follows the yaw."""

    lead: float
    """In seconds, at the first sample of the drive."""
    drift: float
    correlation: float
    """Pearson's. Positive if positive steering turns left."""
    turns: int
    """How often the steering changes sides. It stands for the number of independent samples."""


@dataclass(frozen=True)
class LeadSearch:
    """P samples of the yaw rate, and the steering at each of the L leads before them."""

    elapsed: Array
    """Seconds since the first sample of the drive, shape (P,)."""
    yaw: Array
    """Shape (P,)."""
    steering: Array
    """Shape (P, L). NaN where the log has none."""
    start: float
    """The time of the drive's first sample, on the footage's clock."""

    @classmethod
    def from_drive(cls, drive: Drive, motion: SampledMotion) -> LeadSearch | None:
        """Look up the steering around the samples of `motion`. Return None if too few of them are near the log."""
        seconds_outside_log = np.maximum(drive.times[0] - motion.times, motion.times - drive.times[-1])
        is_usable = np.isfinite(motion.yaw_rate) & ~drive.is_excluded(motion.times)
        samples = subsample(np.flatnonzero(is_usable & (seconds_outside_log < MAX_LEAD_SECONDS)), _MAX_SAMPLES)
        if len(samples) < MIN_SAMPLES:
            return None
        times = motion.times[samples]
        yaw = motion.yaw_rate[samples]
        yaw = yaw.clip(*np.quantile(yaw, (0.01, 0.99)))  # A few badly tracked pairs must not decide.
        label_times = (times[:, None] - _LEADS[::-1]).ravel()  # Rising within each row, which is quicker to look up.
        steering = drive.labels_at(label_times, ["steering"]).reshape(len(times), -1)[:, ::-1]
        # Centred, so that float32 is exact enough for servo pulses of around 1500.
        steering = (steering - np.mean(drive.labels["steering"])).astype(np.float32)
        return cls(times - times[0], (yaw - yaw.mean()).astype(np.float32), steering, float(times[0]))

    def labelled(self, fit: Fit) -> LeadSearch:
        """Return the samples that have a label under `fit`."""
        _, steering = self._steering_between(fit.lead, fit.lead, fit.drift)
        return self._select(np.flatnonzero(~np.isnan(steering[:, 0])))

    def split(self, count: int) -> list[LeadSearch]:
        """Return `count` consecutive parts of the samples, or none if they would be too short to judge."""
        if len(self.yaw) < count * _MIN_PART_SAMPLES:
            return []
        return [self._select(rows) for rows in np.array_split(np.arange(len(self.yaw)), count)]

    def _select(self, rows: Array) -> LeadSearch:
        return LeadSearch(self.elapsed[rows], self.yaw[rows], self.steering[rows], self.start)

    def curve(self, low: float, high: float, drift: float = 0.0) -> tuple[Array, Array]:
        """Return the leads (K,) from `low` to `high` seconds, and the correlation (K,) at each."""
        leads, steering = self._steering_between(low, high, drift)
        return leads, _correlations(self.yaw, steering)

    def best(self, low: float = -MAX_LEAD_SECONDS, high: float = MAX_LEAD_SECONDS, drift: float = 0.0) -> Fit:
        """Return the fit with the strongest correlation, of either sign, among the leads from `low` to `high`."""
        leads, steering = self._steering_between(low, high, drift)
        correlations = _correlations(self.yaw, steering)
        column = np.abs(correlations).argmax()
        return Fit(float(leads[column]), drift, float(correlations[column]), count_turns(steering[:, column]))

    def best_with_drift(self) -> Fit:
        """Return the fit with the strongest correlation among all drifts."""
        duration = self.elapsed[-1]
        largest = min(MAX_DRIFT, MAX_LEAD_SECONDS / duration)
        step = 2 * STEP_SECONDS / duration  # About the middle of the drive, this moves each end by one step.
        drifts = np.arange(-int(largest / step), int(largest / step) + 1) * step
        fits = (self.best(-MAX_START_LEAD_SECONDS, MAX_START_LEAD_SECONDS, float(drift)) for drift in drifts)
        return max(fits, key=lambda fit: abs(fit.correlation))

    def rival(self, fit: Fit) -> Fit:
        """Return the best fit that is not on the same peak of the correlation as `fit`, such as one a lap later."""
        reach = MAX_START_LEAD_SECONDS if fit.drift else MAX_LEAD_SECONDS
        leads, correlations = self.curve(-reach, reach, fit.drift)
        is_low = correlations * np.sign(fit.correlation) < abs(fit.correlation) / 2
        peak_numbers = np.cumsum(is_low)
        on_same_peak = peak_numbers == peak_numbers[np.abs(leads - fit.lead).argmin()]
        column = np.abs(np.where(on_same_peak, 0, correlations)).argmax()
        correlation = 0.0 if on_same_peak.all() else float(correlations[column])
        return Fit(float(leads[column]), fit.drift, correlation, fit.turns)

    def _steering_between(self, low: float, high: float, drift: float) -> tuple[Array, Array]:
        """Return the leads (K,) from `low` to `high` at the start of the drive, and the steering (P, K) at each."""
        first = _LAST_STEP + round(low / STEP_SECONDS)
        count = round((high - low) / STEP_SECONDS) + 1
        windows = np.lib.stride_tricks.sliding_window_view(self.steering, count, axis=1)
        shifts = np.round(drift * self.elapsed / STEP_SECONDS).astype(int)
        starts = (first + shifts).clip(0, windows.shape[1] - 1)
        return _LEADS[first : first + count], windows[np.arange(len(starts)), starts]


def _correlations(yaw: Array, steering: Array) -> Array:
    """Return the correlation (K,) of `yaw` (P,) with each column of `steering` (P, K), leaving out its NaNs."""
    known = ~np.isnan(steering)
    steering = np.where(known, steering, np.float32(0))
    yaw_powers = np.stack([np.ones_like(yaw), yaw, yaw**2])
    count, yaw_sum, yaw_squares = (yaw_powers @ known.astype(np.float32)).astype(float)
    steering_sum, products = (yaw_powers[:2] @ steering).astype(float)
    steering_squares = np.einsum("pk,pk->k", steering, steering).astype(float)

    covariance = count * products - yaw_sum * steering_sum
    yaw_variance = count * yaw_squares - yaw_sum**2
    steering_variance = count * steering_squares - steering_sum**2
    # Rounding leaves a constant column with a variance that is tiny, but not zero.
    both_vary = (yaw_variance > 1e-4 * count * yaw_squares) & (steering_variance > 1e-4 * count * steering_squares)
    is_valid = both_vary & (count >= max(MIN_SAMPLES, _MIN_OVERLAP * count.max()))
    scale = np.sqrt(np.where(is_valid, yaw_variance * steering_variance, 1))
    return np.asarray(np.where(is_valid, covariance / scale, 0).clip(-1, 1))


def count_turns(steering: Array) -> int:
    """Return how many stretches of `steering` (P,) lie on alternate sides of its mean. NaNs are left out.

    Example:
        >>> count_turns(np.array([0.0, 1.0, 1.0, 0.0, -1.0, -1.0, np.nan, 1.0]))
        3
    """
    steering = steering[~np.isnan(steering)]
    if not len(steering):
        return 0
    deviation = steering - steering.mean()
    sides = np.sign(deviation[np.abs(deviation) > _TURN_STDS * steering.std()])
    return int(np.count_nonzero(np.diff(sides, prepend=0)))
