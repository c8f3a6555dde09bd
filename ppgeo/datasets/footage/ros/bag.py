"""Reads camera and depth images from ROS 1 and ROS 2 bags, through the optional `rosbags` library.

All times count from the start of the bag, so the images and the commands of one bag are on the same clock.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ppgeo.core.errors import UserError, first_line, require, require_extra
from ppgeo.core.serialization import digest
from ppgeo.datasets.footage.base import Footage, Frame, FrameSampler
from ppgeo.imaging.arrays import Image
from ppgeo.imaging.images import check_size, decode, image_size, resize, shrunk_size, to_rgb

BAG_SUFFIXES = {".bag", ".mcap", ".db3"}
RAW_IMAGE_TYPE = "sensor_msgs/msg/Image"
_IMAGE_TYPES = (RAW_IMAGE_TYPE, "sensor_msgs/msg/CompressedImage")
_NANOSECONDS_PER_SECOND = 1e9
_ACKERMANN_FIELDS = ("steering_angle", "steering_angle_velocity", "speed", "acceleration", "jerk")
_ACKERMANN_DEFINITIONS = {
    "AckermannDrive": "\n".join(f"float32 {name}" for name in _ACKERMANN_FIELDS),
    "AckermannDriveStamped": "std_msgs/Header header\nAckermannDrive drive",
}
_CAMERA_ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8uc3": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, None),
    "8uc1": (1, None),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    # The names differ because OpenCV names a Bayer pattern by its second row.
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
}
"""For each ROS image encoding, its number of channels and OpenCV's conversion to RGB."""
_DEPTH_ENCODINGS = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
"""For each ROS depth encoding, its NumPy type."""


def find_bags(folder: Path, files: Sequence[Path]) -> list[Path]:
    """Return the bags among the `files` of `folder`.

    A ROS 2 bag is the folder itself, marked by a `metadata.yaml`. Any other bag is a single file.

    Example:
        >>> [bag.name for bag in find_bags(Path("run"), [Path("run/a.db3"), Path("run/metadata.yaml")])]
        ['run']
    """
    bags = [file for file in files if file.suffix.lower() in BAG_SUFFIXES]
    if bags and folder / "metadata.yaml" in files:
        return [folder]
    return bags


@contextmanager
def open_bag(path: Path) -> Iterator[Any]:
    """Open a bag, and turn any failure to read it within the block into a `UserError`.

    Yields:
        A `rosbags.highlevel.AnyReader`, or a `Ros1Mcap` with the same interface.
    """
    require_extra("ros", "rosbags", "mcap")
    from rosbags.highlevel import AnyReader

    from ppgeo.datasets.footage.ros.ros1_mcap import Ros1Mcap, is_ros1_mcap

    typestore = _default_typestore()
    try:
        if path.suffix.lower() == ".mcap":
            with path.open("rb") as file:
                if is_ros1_mcap(file):
                    yield Ros1Mcap(file)
                    return
        with AnyReader([path], default_typestore=typestore) as reader:
            yield reader
    except UserError, InterruptedError:
        raise
    except Exception as error:  # Each storage format has errors of its own.
        raise UserError(f"{path}: is not a readable bag ({first_line(error)})") from error


def _default_typestore() -> Any:
    """Return message definitions for older ROS 2 bags, which do not carry their own."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    typestore = get_typestore(Stores.EMPTY)
    typestore.register(get_typestore(Stores.ROS2_HUMBLE).fielddefs)
    for name, definition in _ACKERMANN_DEFINITIONS.items():
        typestore.register(get_types_from_msg(definition, f"ackermann_msgs/msg/{name}"))
    return typestore


def list_topics(reader: Any, accepts_type: Callable[[str], object]) -> list[str]:
    """Return the sorted names of an open bag's topics that are not empty and whose message type is accepted."""
    connections = [connection for connection in reader.connections if connection.msgcount]
    return sorted({connection.topic for connection in connections if accepts_type(connection.msgtype)})


def read_messages(reader: Any, topic: str) -> Iterator[tuple[float, bytes, str]]:
    """Stream one topic of an open bag, without deserialising it.

    Yields:
        Seconds from the start of the bag, then the message's bytes and type, which `reader.deserialize` takes.
    """
    connections = [connection for connection in reader.connections if connection.topic == topic]
    start_time = reader.start_time
    for connection, timestamp, data in reader.messages(connections):
        yield (timestamp - start_time) / _NANOSECONDS_PER_SECOND, data, connection.msgtype


def find_bag_cameras(path: Path, topic: str | None = None) -> list[BagCamera]:
    """Return the camera on `topic`, or else one for each image topic that has no "depth" in its name."""
    with open_bag(path) as reader:
        topics = list_topics(reader, lambda message_type: message_type in _IMAGE_TYPES)
    if topic is None:
        chosen = [name for name in topics if "depth" not in name.lower()]
    else:
        chosen = [name for name in topics if name == topic]
    wanted = f"camera topic {topic}" if topic else "camera topic"
    require(chosen, f"{path}: has no {wanted} (image topics: {', '.join(topics) or 'none'})")
    return [BagCamera(path, name) for name in chosen]


def read_depth_topic(path: Path, topic: str) -> Iterator[Frame]:
    """Stream a depth topic as images of shape (H, W), in the sensor's units. Damaged images are skipped."""
    name = f"{path}:{topic}"
    with open_bag(path) as reader:
        for time, data, message_type in read_messages(reader, topic):
            message = reader.deserialize(data, message_type)
            dtype = _DEPTH_ENCODINGS.get(message.encoding.lower())
            require(dtype, f"{name}: its encoding {message.encoding} is not a depth; 16UC1 and 32FC1 are")
            check_size((message.height, message.width), name)
            if _has_all_rows(message):
                byte_order = ">" if message.is_bigendian else "<"
                padded_rows = message.data.view(f"{byte_order}{dtype}").reshape(message.height, -1)
                yield Frame(time, padded_rows[:, : message.width])


def _has_all_rows(message: Any) -> bool:
    """Return whether a raw image message holds exactly the pixel data that it declares, and is not empty."""
    return bool(message.data.size > 0 and message.data.size == message.height * message.step)


class BagCamera(Footage):
    """One image topic of a bag, raw or compressed."""

    def __init__(self, path: Path, topic: str) -> None:
        super().__init__(path, f"{path}:{topic}")
        self.topic = topic

    def files(self) -> Sequence[Path]:
        """Return the bag file, or the contents of a ROS 2 bag's folder."""
        return sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]

    def fingerprint(self) -> str:
        """Return a hash of the bag and the topic, so that two cameras in one bag differ."""
        return digest((super().fingerprint(), self.topic))

    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]:
        """Decode the topic's images, timed from the start of the bag and all resized to match the first."""
        with open_bag(self.path) as reader:
            frame_seconds = reader.duration / _NANOSECONDS_PER_SECOND / reader.topics[self.topic].msgcount
            sampler = FrameSampler(fps, frame_seconds)
            size = None
            for time, data, message_type in read_messages(reader, self.topic):
                if not sampler.accept(time):
                    continue
                image = self._decode(reader.deserialize(data, message_type))
                if image is None:
                    self.damaged += 1
                    continue
                if size is None:
                    size = shrunk_size(image_size(image), width)
                yield Frame(time, resize(image, size))

    def _decode(self, message: Any) -> Image | None:
        """Return an image message as RGB, or None if it is damaged."""
        is_compressed = not hasattr(message, "encoding")
        if is_compressed:
            return decode(message.data.tobytes(), name=self.name)
        check_size((message.height, message.width), self.name)
        encoding = message.encoding.lower()
        require(encoding in _CAMERA_ENCODINGS, f"{self.name}: its image encoding {message.encoding} is not supported")
        channels, conversion = _CAMERA_ENCODINGS[encoding]
        if not _has_all_rows(message):
            return None
        padded_rows = message.data.reshape(message.height, message.step)
        rows = np.ascontiguousarray(padded_rows[:, : message.width * channels])
        image = rows.reshape(message.height, message.width, channels)
        return to_rgb(image) if conversion is None else cv2.cvtColor(image, conversion)
