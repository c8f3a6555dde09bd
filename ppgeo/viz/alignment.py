"""Charts that show whether a log's steering lines up with the turning in its picture."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from ppgeo.imaging.arrays import Array

_ROW_SECONDS = 60
_MAX_ROWS = 4


def steering_over_yaw(frame_times: Array, steering: Array, yaw_times: Array, yaw_rate: Array) -> Figure:
    """Draw the steering over the yaw rate, a minute to a row. Of a long drive, the rows are spread from end to end.

    The steering is scaled, and mirrored if need be, to the yaw rate's range, so that only their timing differs.

    Args:
        frame_times: Seconds, shape (N,).
        steering: At those times, NaN where there is none, shape (N,).
        yaw_times: Seconds, shape (P,).
        yaw_rate: Radians a second to the left, NaN where unknown, shape (P,).
    """
    yaw_degrees = np.degrees(yaw_rate)
    scaled_steering = _scaled_like(steering, np.interp(yaw_times, frame_times, steering), yaw_degrees)
    duration = max(float(np.ptp(frame_times)), 1.0)
    row_count = min(_MAX_ROWS, math.ceil(duration / _ROW_SECONDS))
    row_seconds = min(_ROW_SECONDS, duration / row_count)
    starts = frame_times[0] + np.linspace(0, duration - row_seconds, row_count)

    figure = Figure((12, 0.6 + 1.9 * row_count), layout="constrained")
    rows = figure.subplots(row_count, 1, sharey=True, squeeze=False)[:, 0]
    for axes, start in zip(rows, starts, strict=True):
        axes.plot(
            yaw_times, yaw_degrees, ".-", color="0.4", linewidth=0.6, markersize=4, label="turning in the picture"
        )
        if np.isfinite(steering).any():
            axes.plot(frame_times, scaled_steering, color="tab:orange", linewidth=1.2, label="steering, scaled to fit")
        axes.set(xlim=(start, start + row_seconds), ylabel="about °/s, left")
        axes.grid(alpha=0.3)
    rows[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    rows[-1].set(xlabel="seconds")
    return figure


def _scaled_like(steering: Array, steering_at_yaw: Array, yaw: Array) -> Array:
    """Return `steering` with the mean, the standard deviation and the sign that match `yaw` where both are known."""
    both = np.isfinite(steering_at_yaw) & np.isfinite(yaw)
    if both.sum() < 2 or np.ptp(steering_at_yaw[both]) == 0:
        return steering
    known_steering = steering_at_yaw[both]
    known_yaw = yaw[both]
    sign = np.sign(np.cov(known_steering, known_yaw)[0, 1])
    gain = sign * known_yaw.std() / known_steering.std()
    return np.asarray((steering - known_steering.mean()) * gain + known_yaw.mean())


def lead_chart(curves: Mapping[str, tuple[Array, Array]]) -> Figure:
    """Draw how well the steering follows the yaw at each lead. `curves` holds the leads and correlations by name."""
    figure = Figure((7, 2.8), layout="constrained")
    axes = figure.subplots()
    for name, (leads, correlations) in curves.items():
        axes.plot(leads, correlations, label=name, linewidth=1.2)
    axes.axvline(0, color="0.4", linewidth=0.8)
    axes.set(xlabel="seconds by which the steering, as logged, comes before the turning", ylabel="correlation")
    axes.set(ylim=(-1, 1))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
