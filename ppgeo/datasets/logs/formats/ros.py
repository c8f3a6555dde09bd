"""Reads ROS bags that have a camera topic, a topic of commands, and perhaps a depth topic."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ppgeo.core.errors import require
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.ros.bag import Bag, find_bags, open_bag
from ppgeo.datasets.footage.ros.camera import BagCamera, find_camera_topics
from ppgeo.datasets.footage.ros.clock import log_clocks
from ppgeo.datasets.footage.ros.topics import COMPRESSED_IMAGE_TYPE, RAW_IMAGE_TYPE, depth_topics
from ppgeo.datasets.logs.depth import read_depth_topic
from ppgeo.datasets.logs.drive import Drive, drive_from_footage
from ppgeo.datasets.logs.ros_commands import WHEEL_UNIT, CommandKind, command_topics, is_sent_on_change
from ppgeo.datasets.logs.search import Candidate, Search

_PREFERRED_TOPICS = {"image": "front|cent", "steering": "cmd(?!_executed)", "depth": "aligned"}
"""For each role, a pattern that picks the usual topic when a bag has several of the right type."""


def find(search: Search) -> Iterator[Candidate]:
    """Yield each bag, which is a file or, in ROS 2, a whole folder."""
    is_one_file = search.path.is_file()
    for folder, files in search.folders.items():
        # A bag is complete in itself, so the files beside a named file are other logs.
        wanted = [file for file in files if file == search.path] if is_one_file else files
        for bag in find_bags(folder, wanted):
            claimed = files if bag == folder else [bag]
            yield Candidate(claimed, partial(read_bag, bag, search.columns), has_image_files=False)


def read_bag(path: Path, columns: Mapping[str, str]) -> Drive:
    """Read a bag as one drive, with steering and speed. As always in ROS, positive steering turns left.

    Args:
        path: A bag file, or the folder of a ROS 2 bag.
        columns: The user's topic for any of the roles "image", "steering" and "depth". The others are guessed.
    """
    with open_bag(path) as bag:
        camera_topic = _choose_topic(path, find_camera_topics(path, bag, columns.get("image")), "image")
        command_topic, kind = _find_commands(path, bag, columns.get("steering"))
        sensor_topics = _find_depth_topics(bag, columns.get("depth"))
        camera_clock, command_clock = log_clocks(bag, camera_topic, command_topic, str(path))
        rows = [(time, *kind.read(command)) for time, command in command_clock.timed(bag.messages(command_topic))]
    times, steering, speed = np.array(rows).reshape(-1, 3).T
    footage = BagCamera(path, camera_topic, camera_clock)
    labels = {"steering": steering, "speed": speed}
    drive = drive_from_footage(footage, str(path), times, labels, Counter(), positive_left=True)
    if is_sent_on_change(drive.times, np.column_stack(list(drive.labels.values()))):
        drive = _hold_commands(drive)

    topics = {"image": camera_topic, **dict.fromkeys(drive.labels, command_topic)}
    likeliest_sensors = _likeliest_topics(sensor_topics, "depth")
    if len(likeliest_sensors) == 1:
        topics["depth"] = likeliest_sensors[0]

    def read_depth() -> Iterator[Frame]:
        # Chosen only now, so that several depth topics are an error only for those who use depth.
        return read_depth_topic(path, _choose_topic(path, sensor_topics, "depth"), camera_clock)

    return replace(drive, depth=read_depth if sensor_topics else None, columns=topics, steering_unit=kind.steering_unit)


def _hold_commands(drive: Drive) -> Drive:
    """Make each command hold until the next. Before the first, the vehicle has been told nothing, which is zero."""
    if drive.times[0] > 0:
        labels = {name: np.insert(values, 0, 0.0) for name, values in drive.labels.items()}
        drive = replace(drive, times=np.insert(drive.times, 0, 0.0), labels=labels)
    return replace(drive, holds_labels=True)


def _find_commands(path: Path, bag: Bag, given: str | None) -> tuple[str, CommandKind]:
    kinds = command_topics(bag)
    if given is not None:
        topics = [topic for topic in kinds if topic == given]
    else:
        # Where there are both, the wheels' speeds were worked out from the other command.
        topics = [topic for topic, kind in kinds.items() if kind.steering_unit != WHEEL_UNIT] or list(kinds)
    require(topics, f"{path}: has no Twist, AckermannDrive or wheel speed topic {given or 'to take steering from'}")
    topic = _choose_topic(path, topics, "steering")
    return topic, kinds[topic]


def _find_depth_topics(bag: Bag, given: str | None) -> list[str]:
    if given is None:
        return depth_topics(bag)
    return [topic for topic in bag.topics_of(RAW_IMAGE_TYPE, COMPRESSED_IMAGE_TYPE) if topic == given]


def _likeliest_topics(topics: list[str], role: str) -> list[str]:
    """Return the topics with a usual name for `role`, or all of them if none has one."""
    return [topic for topic in topics if re.search(_PREFERRED_TOPICS[role], topic)] or topics


def _choose_topic(path: Path, topics: list[str], role: str) -> str:
    """Return the only topic, or the only one with a usual name for `role`. Otherwise ask the user to choose."""
    choices = _likeliest_topics(topics, role)
    require(
        len(choices) == 1, f"{path}: has the {role} topics {', '.join(topics)}; name one with --columns {role}=TOPIC"
    )
    return choices[0]
