"""ROS bags with a camera and a command topic."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ppgeo.core.errors import require
from ppgeo.datasets.footage.bag import bag_cameras, depth_images, messages, open_bag
from ppgeo.datasets.logs.drive import Drive, timed_drive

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
        pictures = {c.topic for c in reader.connections if c.msgtype == "sensor_msgs/msg/Image" and c.msgcount}
        sensors = sorted(t for t in pictures if (t == columns["depth"] if "depth" in columns else "depth" in t.lower()))
        records = np.array(
            [
                ((stamp - reader.start_time) / 1e9, *_command(reader.deserialize(raw, connection.msgtype)))
                for connection, stamp, raw in messages(reader, _choose(path, topics, "cmd", "steering"))
            ]
        )
    labels = {"steering": records[:, 1], "speed": records[:, 2]}
    drive = timed_drive(footage, str(path), records[:, 0], labels, Counter(), positive_left=True)
    return (
        replace(drive, depth=lambda: depth_images(path, _choose(path, sensors, "aligned", "depth")))
        if sensors
        else drive
    )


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
