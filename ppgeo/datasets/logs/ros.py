"""ROS bags with a camera and a command topic."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ppgeo.datasets.footage.bag import bag_cameras, messages, open_bag
from ppgeo.datasets.logs.drive import Drive, timed_drive
from ppgeo.errors import require

_COMMAND_TYPES = re.compile(r"(geometry_msgs/msg/Twist|ackermann_msgs/msg/AckermannDrive)(Stamped)?")


def read_bag(path: Path, columns: Mapping[str, str]) -> Drive:
    cameras = {camera.topic: camera for camera in bag_cameras(path, columns.get("image"))}
    footage = cameras[_choose(path, list(cameras), "front|cent", "image")]
    with open_bag(path) as reader:
        topics = sorted({c.topic for c in reader.connections if _COMMAND_TYPES.fullmatch(c.msgtype) and c.msgcount})
        topics = [topic for topic in topics if topic == columns.get("steering", topic)]
        require(
            topics, f"{path}: has no Twist or AckermannDrive topic {columns.get('steering', 'to take steering from')}"
        )
        records = np.array(
            [
                ((stamp - reader.start_time) / 1e9, *_command(reader.deserialize(raw, connection.msgtype)))
                for connection, stamp, raw in messages(reader, _choose(path, topics, "cmd", "steering"))
            ]
        )
    labels = {"steering": records[:, 1], "speed": records[:, 2]}
    return timed_drive(footage, str(path), records[:, 0], labels, Counter(), positive_left=True)


def _choose(path: Path, topics: list[str], usual: str, role: str) -> str:
    likely = [topic for topic in topics if re.search(usual, topic)] or topics
    require(
        len(likely) == 1, f"{path}: has the {role} topics {', '.join(topics)}; name one with --columns {role}=TOPIC"
    )
    return likely[0]


def _command(message: Any) -> tuple[float, float]:
    message = getattr(message, "twist", None) or getattr(message, "drive", message)
    return (
        (message.angular.z, message.linear.x)
        if hasattr(message, "angular")
        else (message.steering_angle, message.speed)
    )
