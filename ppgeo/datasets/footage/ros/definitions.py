"""Message definitions: those that a bag carries, and the usual ones for bags that carry none."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from rosbags.interfaces.typing import Typesdict
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

_EXTRA_DEFINITIONS = {
    "ackermann_msgs/msg/AckermannDrive": (
        "float32 steering_angle, float32 steering_angle_velocity, float32 speed, float32 acceleration, float32 jerk"
    ),
    "ackermann_msgs/msg/AckermannDriveStamped": "std_msgs/Header header, AckermannDrive drive",
    "duckietown_msgs/msg/WheelsCmdStamped": "std_msgs/Header header, float32 vel_left, float32 vel_right",
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, string format"
    ),
}
"""The fields of the types that ppgeo reads and that are not part of ROS itself."""


class Connection(NamedTuple):
    """A topic with its message type and number of messages, under the names that `rosbags` gives them."""

    topic: str
    msgtype: str
    msgcount: int


@cache
def default_typestore() -> Typestore:
    """Return message definitions for older ROS 2 bags, which do not carry their own."""
    typestore = get_typestore(Stores.EMPTY)
    typestore.register(get_typestore(Stores.ROS2_HUMBLE).fielddefs)
    for message_type, fields in _EXTRA_DEFINITIONS.items():
        typestore.register(get_types_from_msg(fields.replace(", ", "\n"), message_type))
    return typestore


def make_typestore(definitions: Iterable[tuple[str, str]]) -> Typestore:
    """Parse the definitions that a bag carries, each given as a message type and the text of its `.msg` file."""
    types: Typesdict = {}
    for message_type, text in definitions:
        types |= get_types_from_msg(text, message_type)
    typestore = get_typestore(Stores.EMPTY)
    typestore.register(types)
    return typestore
