"""Simple speed and lane-keeping controllers, and the limits and rewards that the simulators have in common."""

import numpy as np

LANE_LIMIT = 1.75
"""The distance from the lane's centre, in metres, at which a safety driver takes over."""
OFF_ROAD_PENALTY = 30.0
"""Subtracted from the reward when the vehicle leaves the road. Each metre of progress earns 1."""
ARRIVAL_REWARD = 10.0
"""Added to the reward when the vehicle reaches the end of the road."""

_SPEED_GAIN = 0.5
"""Throttle per m/s of speed error."""
_OFFSET_GAIN = 0.05
"""Curvature (1/m) per metre of lane offset."""
_HEADING_GAIN = 0.4
"""Curvature (1/m) per radian of heading error."""


def throttle_for(target_speed: float, speed: float) -> float:
    """Return the throttle, from -1 (full brake) to 1, that moves `speed` towards `target_speed`. Both are in m/s.

    Example:
        >>> throttle_for(8.0, 7.0), throttle_for(0.0, 7.0)
        (0.5, -1.0)
    """
    return float(np.clip(_SPEED_GAIN * (target_speed - speed), -1, 1))


def lane_keeping_curvature(road_curvature: float, lane_offset: float, heading_error: float) -> float:
    """Return the curvature, in 1/m, that follows the road and brings a vehicle back to its lane's centre.

    The result and all arguments are positive to the right.

    Args:
        road_curvature: The curvature of the lane at the vehicle, in 1/m.
        lane_offset: The vehicle's distance from the lane's centre, in metres.
        heading_error: The angle from the lane's direction to the vehicle's, in radians.

    Example:
        >>> lane_keeping_curvature(0.0, lane_offset=1.0, heading_error=0.0)  # Too far right, so turn left.
        -0.05
    """
    return road_curvature - _OFFSET_GAIN * lane_offset - _HEADING_GAIN * heading_error
