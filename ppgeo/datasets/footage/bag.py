"""Camera topics of ROS 1 and ROS 2 bags, through the `rosbags` library."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ppgeo.core.errors import UserError, first_line, require, require_extra
from ppgeo.core.serialization import digest
from ppgeo.datasets.footage.base import Footage, Frame, Sampler
from ppgeo.imaging.arrays import Image
from ppgeo.imaging.images import check_size, decode, image_size, resize, shrunk_size, to_rgb

BAG_SUFFIXES = {".bag", ".mcap", ".db3"}
_IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_ACKERMANN = {
    "AckermannDrive": "\n".join(
        f"float32 {name}" for name in ("steering_angle", "steering_angle_velocity", "speed", "acceleration", "jerk")
    ),
    "AckermannDriveStamped": "std_msgs/Header header\nAckermannDrive drive",
}
# Channels, and the conversion to RGB. OpenCV names a Bayer pattern by its second row.
_ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8uc3": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, None),
    "8uc1": (1, None),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
}
_DEPTH_ENCODINGS = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}


def bags_among(folder: Path, files: Sequence[Path]) -> list[Path]:
    """A ROS 2 bag is a folder with a `metadata.yaml`; any other is a file."""
    bags = [file for file in files if file.suffix.lower() in BAG_SUFFIXES]
    return [folder] if bags and folder / "metadata.yaml" in files else bags


@contextmanager
def open_bag(path: Path) -> Iterator[Any]:
    require_extra("ros", "rosbags", "mcap")
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    from ppgeo.datasets.footage.ros1_mcap import Ros1Mcap, holds_ros1

    # Older ROS 2 bags do not carry their message definitions.
    types = get_typestore(Stores.EMPTY)
    types.register(get_typestore(Stores.ROS2_HUMBLE).fielddefs)
    for name, definition in _ACKERMANN.items():
        types.register(get_types_from_msg(definition, f"ackermann_msgs/msg/{name}"))
    try:
        if path.suffix.lower() == ".mcap":
            with path.open("rb") as file:
                if holds_ros1(file):
                    yield Ros1Mcap(file)
                    return
        with AnyReader([path], default_typestore=types) as reader:
            yield reader
    except (UserError, InterruptedError):
        raise
    except Exception as error:  # Each storage format has errors of its own.
        raise UserError(f"{path}: is not a readable bag ({first_line(error)})") from error


def messages(reader: Any, topic: str) -> Iterator[tuple[Any, int, bytes]]:
    yield from reader.messages([connection for connection in reader.connections if connection.topic == topic])


def bag_cameras(path: Path, topic: str | None = None) -> "list[BagCamera]":
    with open_bag(path) as reader:
        topics = sorted({c.topic for c in reader.connections if c.msgtype in _IMAGE_TYPES and c.msgcount})
    chosen = [name for name in topics if name == topic or (topic is None and "depth" not in name.lower())]
    require(
        chosen,
        f"{path}: has no camera topic{f' {topic}' if topic else ''} (image topics: {', '.join(topics) or 'none'})",
    )
    return [BagCamera(path, name) for name in chosen]


def depth_images(path: Path, topic: str) -> Iterator[Frame]:
    """(H, W) in the sensor's units, on the clock of the bag's cameras."""
    with open_bag(path) as reader:
        for connection, stamp, raw in messages(reader, topic):
            message = reader.deserialize(raw, connection.msgtype)
            kind = _DEPTH_ENCODINGS.get(message.encoding.lower())
            require(kind, f"{path}:{topic}: its encoding {message.encoding} is not a depth; 16UC1 and 32FC1 are")
            check_size((message.height, message.width), f"{path}:{topic}")
            if message.data.size == message.height * message.step > 0:
                rows = message.data.view(f"{'>' if message.is_bigendian else '<'}{kind}").reshape(message.height, -1)
                yield Frame((stamp - reader.start_time) / 1e9, rows[:, : message.width])


class BagCamera(Footage):
    def __init__(self, path: Path, topic: str) -> None:
        super().__init__(path, f"{path}:{topic}")
        self.topic = topic

    def files(self) -> Sequence[Path]:
        return sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]

    def fingerprint(self) -> str:
        return digest((super().fingerprint(), self.topic))

    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]:
        """Times count from the start of the bag, which its command topics share."""
        with open_bag(self.path) as reader:
            sampler = Sampler(fps, reader.duration / 1e9 / reader.topics[self.topic].msgcount)
            size = None
            for connection, stamp, raw in messages(reader, self.topic):
                time = (stamp - reader.start_time) / 1e9
                if not sampler.wants(time):
                    continue
                image = self._pixels(reader.deserialize(raw, connection.msgtype))
                if image is None:
                    self.damaged += 1
                    continue
                size = size or shrunk_size(image_size(image), width)
                yield Frame(time, resize(image, size))

    def _pixels(self, message: Any) -> Image | None:
        if not hasattr(message, "encoding"):
            return decode(message.data.tobytes(), name=self.name)
        check_size((message.height, message.width), self.name)
        require(
            message.encoding.lower() in _ENCODINGS,
            f"{self.name}: its image encoding {message.encoding} is not supported",
        )
        channels, conversion = _ENCODINGS[message.encoding.lower()]
        if not message.data.size or message.data.size != message.height * message.step:
            return None
        rows = message.data.reshape(message.height, message.step)[:, : message.width * channels]
        image = np.ascontiguousarray(rows).reshape(message.height, message.width, channels)
        return to_rgb(image) if conversion is None else cv2.cvtColor(image, conversion)
