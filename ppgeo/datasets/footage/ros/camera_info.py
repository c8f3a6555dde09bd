"""Reads a camera's calibration from the `CameraInfo` topic that belongs to its images."""

import logging
import math
import re
from typing import Any, NamedTuple

import numpy as np

from ppgeo.datasets.footage.ros.bag import Bag
from ppgeo.datasets.footage.ros.topics import camera_topics, is_depth_topic, split_transport
from ppgeo.imaging.arrays import Array, Size
from ppgeo.imaging.camera import FIELD_OF_VIEW_DEGREES, Camera

log = logging.getLogger(__name__)
_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
_RECTIFIED_TOPIC = re.compile(r"(?<![a-z])(rect|rectified|undistorted)(?![a-z])", re.IGNORECASE)
_ASPECT_TOLERANCE = 0.02


class Distortion(NamedTuple):
    """A lens's distortion, as ROS describes it."""

    model: str
    """Such as "plumb_bob", "rational_polynomial" or "equidistant"."""
    coefficients: tuple[float, ...]
    """In OpenCV's order. For "plumb_bob": k1, k2, p1, p2, k3."""


class Lens(NamedTuple):
    """The calibration of the images on one topic."""

    camera: Camera
    distortion: Distortion | None
    """None if the images are rectified, or if no distortion is stated."""


def read_lens(bag: Bag, topic: str, size: Size, name: str) -> Lens | None:
    """Return the calibration that a bag states for an image topic, or None if it states none that fits.

    Args:
        bag: The open bag.
        topic: The image topic.
        size: The height and width of its images, which may have been resized since the calibration.
        name: What messages call the camera.
    """
    info = _find_info(bag, topic)
    if info is None:
        return None
    is_rectified = bool(_RECTIFIED_TOPIC.search(topic))
    projection = _array(info, "p").reshape(3, 4)
    matrix = projection if is_rectified and projection[0, 0] else _array(info, "k").reshape(3, 3)
    if not matrix[0, 0]:  # How ROS marks a camera that was never calibrated.
        return None

    # The images show the region of interest, if there is one.
    height = info.roi.height or info.height or size[0]
    width = info.roi.width or info.width or size[1]
    (fx, _, cx), (_, fy, cy) = matrix[:2, :3].tolist()
    # ROS's origin is the centre of the first pixel, and ours is its corner.
    centre = ((cx - info.roi.x_offset + 0.5) / width, (cy - info.roi.y_offset + 0.5) / height)
    camera = Camera(fx / width, fy / height, *centre)

    binned_aspect = (width / (info.binning_x or 1)) / (height / (info.binning_y or 1))
    if not math.isclose(binned_aspect, size[1] / size[0], rel_tol=_ASPECT_TOLERANCE):
        # The images were either cropped or squeezed, and nothing says which.
        log.warning("%s: ignored its CameraInfo, which is for %dx%d images, of another shape", name, width, height)
        return None
    narrowest, widest = FIELD_OF_VIEW_DEGREES
    if not (fy > 0 and narrowest <= camera.field_of_view <= widest and all(0 < value < 1 for value in centre)):
        log.warning("%s: ignored its CameraInfo, whose camera matrix is impossible", name)
        return None
    return Lens(camera, None if is_rectified else _distortion(info))


def _distortion(info: Any) -> Distortion | None:
    coefficients = _array(info, "d")
    return Distortion(info.distortion_model, tuple(coefficients.tolist())) if coefficients.any() else None


def _array(info: Any, field: str) -> Array:
    """Return an array of a `CameraInfo`, whose name is in lower case in ROS 2 and in upper case in ROS 1."""
    return np.asarray(getattr(info, field if hasattr(info, field) else field.upper()))


def _find_info(bag: Bag, topic: str) -> Any:
    """Return the first `CameraInfo` beside an image topic, or else the only one with its frame ID, or else None."""
    info_topics = bag.topics_of(_INFO_TYPE)
    raw_topic, _ = split_transport(topic)
    namespace, slash, _ = raw_topic.rpartition("/")
    for usual_name in (f"{raw_topic}/camera_info", f"{namespace}{slash}camera_info"):
        if usual_name in info_topics:
            return next(bag.messages(usual_name)).content

    infos = [next(bag.messages(name)).content for name in info_topics if not is_depth_topic(name)]
    if not infos:
        return None
    image = next(bag.messages(topic)).content
    frame_id = getattr(image, "header", image).frame_id
    matching = [info for info in infos if info.header.frame_id == frame_id]
    is_unambiguous = len(matching) == 1 and (frame_id or len(camera_topics(bag)) == 1)
    return matching[0] if is_unambiguous else None
