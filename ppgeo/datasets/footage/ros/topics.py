"""Tells from their types and names which topics of a bag hold a camera's images, and which a depth sensor's."""

import re
from collections import defaultdict

from ppgeo.datasets.footage.ros.bag import Bag

RAW_IMAGE_TYPE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/CompressedImage"
IMAGE_TYPES = (RAW_IMAGE_TYPE, COMPRESSED_IMAGE_TYPE, "foxglove_msgs/msg/CompressedVideo")
MIN_MESSAGE_FRACTION = 0.9
"""Of a camera's topics, one with fewer than this fraction of another's messages was throttled or lost frames."""
_TRANSPORTS = ("", "compressedDepth", "compressed", "compressed_video", "foxglove", "ffmpeg", "h264", "h265", "hevc")
"""What is appended to a topic's name for each way to send its images, best first."""
_TRANSPORT_SUFFIX = re.compile(f"[/_]({'|'.join(filter(None, _TRANSPORTS))})$")
_VERSIONS = ("image_raw", "image_color", "image_rect_color", "image_rect", "image_mono")
"""The versions of one camera's images that ROS's `image_proc` publishes side by side, best first."""


def split_transport(topic: str) -> tuple[str, str]:
    """Split an image topic into the name of its raw images and the way in which they are sent.

    Example:
        >>> split_transport("/front/image_raw/compressed")
        ('/front/image_raw', 'compressed')
    """
    suffix = _TRANSPORT_SUFFIX.search(topic)
    return (topic[: suffix.start()], suffix[1]) if suffix else (topic, "")


def is_depth_topic(topic: str) -> bool:
    """Return whether a topic is named like a depth sensor's."""
    return "depth" in topic.lower()


def camera_topics(bag: Bag) -> list[str]:
    """Return one topic for each camera: the least processed of those that hold nearly all of its frames."""
    by_camera = defaultdict(list)
    for topic in bag.topics_of(*IMAGE_TYPES):
        if not is_depth_topic(topic):
            raw_topic, _ = split_transport(topic)
            namespace, _, version = raw_topic.rpartition("/")
            by_camera[namespace if version in _VERSIONS else raw_topic].append(topic)
    chosen = []
    for topics in by_camera.values():
        counts = {topic: bag.topics[topic].message_count for topic in topics}
        complete = [topic for topic in topics if counts[topic] >= MIN_MESSAGE_FRACTION * max(counts.values())]
        chosen.append(min(complete, key=_rank))
    return chosen


def depth_topics(bag: Bag) -> list[str]:
    """Return one topic for each stream of depth images: the raw one, if that was recorded."""
    by_stream = defaultdict(list)
    for topic in filter(is_depth_topic, bag.topics_of(RAW_IMAGE_TYPE, COMPRESSED_IMAGE_TYPE)):
        raw_topic, _ = split_transport(topic)
        by_stream[raw_topic].append(topic)
    return [min(topics, key=_rank) for topics in by_stream.values()]


def _rank(topic: str) -> tuple[int, int]:
    """Return a key that sorts the topics of one camera, best first."""
    raw_topic, transport = split_transport(topic)
    _, _, version = raw_topic.rpartition("/")
    version_rank = _VERSIONS.index(version) if version in _VERSIONS else len(_VERSIONS)
    return version_rank, _TRANSPORTS.index(transport)
