"""Reads steering and speed from a bag's commands: Twist, AckermannDrive, or the speeds of the two wheels.

As always in ROS, positive steering turns left.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppgeo.datasets.footage.ros.bag import Bag
from ppgeo.datasets.logs.drive import MAX_LABEL_GAP_INTERVALS, MAX_LABEL_GAP_SECONDS
from ppgeo.imaging.arrays import Array

WHEEL_UNIT = "wheel speed difference"
SLOW_INTERVAL_SECONDS = 0.25
"""Messages that usually come further apart than this may be single key presses."""
_WHEEL_TYPE = re.compile(r"/msg/.*(wheel|motor)", re.IGNORECASE)
_LEFT_WHEEL_FIELD = re.compile(r"((wheel|motor|vel|velocity|speed|cmd)_)*left(_(wheel|motor|vel|velocity|speed|cmd))*")
_MAX_KEY_VALUES = 5
"""Keys give no more than this many steering values."""


class CommandKind(NamedTuple):
    """How to read one type of command."""

    steering_unit: str
    read: Callable[[Any], tuple[float, float]]
    """Returns a message's steering and speed."""


def command_topics(bag: Bag) -> dict[str, CommandKind]:
    """Return the topics that hold commands, each with its kind."""
    kinds = {}
    for name, topic in bag.topics.items():
        unstamped_type = topic.message_type.removesuffix("Stamped")
        if unstamped_type == "geometry_msgs/msg/Twist":
            kinds[name] = CommandKind("rad/s", _read_twist)
        elif unstamped_type == "ackermann_msgs/msg/AckermannDrive":
            kinds[name] = CommandKind("rad", _read_ackermann)
        elif _WHEEL_TYPE.search(unstamped_type):
            # There is no standard type for wheel speeds, so they are recognised by their fields.
            fields = bag.field_names(name)
            left = next(filter(_LEFT_WHEEL_FIELD.fullmatch, fields), None)
            if left and (right := left.replace("left", "right")) in fields:
                kinds[name] = CommandKind(WHEEL_UNIT, partial(_read_wheels, left, right))
    return kinds


def _read_twist(message: Any) -> tuple[float, float]:
    twist = getattr(message, "twist", message)
    return twist.angular.z, twist.linear.x


def _read_ackermann(message: Any) -> tuple[float, float]:
    drive = getattr(message, "drive", message)
    return drive.steering_angle, drive.speed


def _read_wheels(left_field: str, right_field: str, message: Any) -> tuple[float, float]:
    left = float(getattr(message, left_field))
    right = float(getattr(message, right_field))
    return right - left, (left + right) / 2


def is_sent_on_change(times: Array, commands: Array) -> bool:
    """Return whether commands were sent only when the driver did something, as opposed to at a steady rate.

    A silence then means that the last command still holds. At a steady rate, it means that messages were lost.

    Args:
        times: Increasing seconds, shape (N,).
        commands: The steering and any other values of each message, shape (N, K).

    Example:
        >>> is_sent_on_change(np.array([0.0, 0.8, 1.2, 2.7]), np.array([[0], [1], [0], [-1]]))
        True
        >>> is_sent_on_change(np.array([0.0, 0.1, 0.2, 2.7, 2.8]), np.array([[0], [1], [2], [3], [4]]))
        False
    """
    if len(times) < 2:
        return True
    steps = np.diff(times)
    interval = np.median(steps)
    steering = commands[:, 0]
    changes = (np.diff(commands, axis=0) != 0).any(axis=1)
    # A steady publisher repeats itself while the controls are still.
    seldom_repeats = changes.mean() >= 0.8

    if interval > SLOW_INTERVAL_SECONDS:
        is_steady = len(steps) >= 3 and np.mean(np.abs(steps / interval - 1) <= 0.25) >= 0.7
        value_count = len(np.unique(steering))
        comes_from_keys = seldom_repeats and value_count <= _MAX_KEY_VALUES and value_count < len(steering) - 1
        return bool(not is_steady or comes_from_keys)

    silences = steps > max(MAX_LABEL_GAP_SECONDS, MAX_LABEL_GAP_INTERVALS * interval)
    if silences.sum() < 2:
        return False
    # A key that is held down repeats quickly, and the next key comes after a pause.
    changes_after_pause = changes & (steps > MAX_LABEL_GAP_INTERVALS * interval)
    keys_repeat = changes_after_pause.sum() >= max(2, 0.6 * changes.sum())
    # A joystick falls silent at its centre and at its ends. Lost messages begin at any value.
    at_rest = (steering[:-1] == 0) | (np.abs(steering[:-1]) == np.abs(steering).max())
    joystick_rests = seldom_repeats and at_rest[silences].mean() >= 0.75
    return bool(keys_repeat or joystick_rests)
