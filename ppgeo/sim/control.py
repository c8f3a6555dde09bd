"""The little control theory that experts and policies share."""

import numpy as np

LANE_LIMIT = 1.75
"""Metres off the lane's centre at which a safety driver takes over."""
OFF_ROAD_PENALTY, ARRIVAL_REWARD = 30.0, 10.0


def throttle_for(target: float, speed: float) -> float:
    """In -1..1, for speeds in m/s."""
    return float(np.clip(0.5 * (target - speed), -1, 1))


def lane_keeping(curvature: float, offset: float, heading_error: float) -> float:
    """The curvature in 1/m that brings a vehicle back to its lane's centre. All are positive to the right."""
    return curvature - 0.05 * offset - 0.4 * heading_error
