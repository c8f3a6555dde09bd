"""Reads ROS bags that have a camera topic, a topic of Twist or AckermannDrive commands, and perhaps a depth topic."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ppgeo.core.errors import require
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.ros.bag import (
    RAW_IMAGE_TYPE,
    find_bag_cameras,
    find_bags,
    list_topics,
    open_bag,
    read_depth_topic,
    read_messages,
)
from ppgeo.datasets.logs.drive import Drive, drive_from_footage
from ppgeo.datasets.logs.search import Candidate, Search
from ppgeo.imaging.arrays import Array

_COMMAND_TYPES = re.compile(r"(geometry_msgs/msg/Twist|ackermann_msgs/msg/AckermannDrive)(Stamped)?")
_PREFERRED_TOPICS = {"image": "front|cent", "steering": "cmd", "depth": "aligned"}
"""For each role, a pattern that picks the usual topic when a bag has several of the right type."""


def find(search: Search) -> Iterator[Candidate]:
    """Yield each bag, which is a file or, in ROS 2, a whole folder."""
    for folder, files in search.folders.items():
        for bag in find_bags(folder, files):
            claimed = files if bag == folder else [bag]
            yield Candidate(claimed, partial(read_bag, bag, search.columns), has_image_files=False)


def read_bag(path: Path, columns: Mapping[str, str]) -> Drive:
    """Read a bag as one drive, with steering and speed. As always in ROS, positive steering turns left.

    Args:
        path: A bag file, or the folder of a ROS 2 bag.
        columns: The user's topic for any of the roles "image", "steering" and "depth". The others are guessed.
    """
    cameras = {camera.topic: camera for camera in find_bag_cameras(path, columns.get("image"))}
    footage = cameras[_choose_topic(path, list(cameras), "image")]
    with open_bag(path) as reader:
        command_topic = _find_command_topic(path, reader, columns.get("steering"))
        depth_topics = _find_depth_topics(reader, columns.get("depth"))
        times, steering, speed = _read_commands(reader, command_topic).T
    labels = {"steering": steering, "speed": speed}
    drive = drive_from_footage(footage, str(path), times, labels, Counter(), positive_left=True)

    def read_depth() -> Iterator[Frame]:
        # Chosen only now, so that several depth topics are an error only for those who use depth.
        return read_depth_topic(path, _choose_topic(path, depth_topics, "depth"))

    return replace(drive, depth=read_depth) if depth_topics else drive


def _find_command_topic(path: Path, reader: Any, given: str | None) -> str:
    topics = list_topics(reader, _COMMAND_TYPES.fullmatch)
    if given is not None:
        topics = [topic for topic in topics if topic == given]
    require(topics, f"{path}: has no Twist or AckermannDrive topic {given or 'to take steering from'}")
    return _choose_topic(path, topics, "steering")


def _find_depth_topics(reader: Any, given: str | None) -> list[str]:
    topics = list_topics(reader, lambda message_type: message_type == RAW_IMAGE_TYPE)
    if given is not None:
        return [topic for topic in topics if topic == given]
    return [topic for topic in topics if "depth" in topic.lower()]


def _choose_topic(path: Path, topics: list[str], role: str) -> str:
    """Return the only topic, or the only one with a usual name for `role`. Otherwise ask the user to choose."""
    preferred = [topic for topic in topics if re.search(_PREFERRED_TOPICS[role], topic)]
    choices = preferred or topics
    require(
        len(choices) == 1, f"{path}: has the {role} topics {', '.join(topics)}; name one with --columns {role}=TOPIC"
    )
    return choices[0]


def _read_commands(reader: Any, topic: str) -> Array:
    """Return the time in seconds, the steering and the speed of each command, shape (N, 3)."""
    commands = []
    for time, data, message_type in read_messages(reader, topic):
        steering, speed = _steering_and_speed(reader.deserialize(data, message_type))
        commands.append((time, steering, speed))
    return np.array(commands).reshape(-1, 3)


def _steering_and_speed(message: Any) -> tuple[float, float]:
    """Read a command of any supported type. The steering of a Twist is its yaw rate."""
    if hasattr(message, "twist"):  # TwistStamped
        message = message.twist
    elif hasattr(message, "drive"):  # AckermannDriveStamped
        message = message.drive
    if hasattr(message, "angular"):
        return message.angular.z, message.linear.x
    return message.steering_angle, message.speed
