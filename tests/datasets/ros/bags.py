"""Writes small bags in each storage format, from messages given as plain fields."""

from functools import cache
from typing import NamedTuple

import numpy as np
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.logs.find import read_drives
from ppgeo.imaging.images import encode

EPOCH = 1_700_000_000
DEFINITIONS = {
    "ackermann_msgs/msg/AckermannDrive": "float32 steering_angle\nfloat32 speed",
    "duckietown_msgs/msg/WheelsCmdStamped": "std_msgs/Header header\nfloat32 vel_left\nfloat32 vel_right",
    "robot_msgs/msg/MotorCommand": "int16 left_speed\nint16 right_speed",
    "robot_msgs/msg/WheelTicks": "int32 ticks_left\nint32 ticks_right",
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
    ),
}


class Entry(NamedTuple):
    topic: str
    recorded: float
    message_type: str
    fields: dict


def stamp_fields(stamp):
    """Seconds from `EPOCH` as the fields of a ROS time. None gives the zero stamp."""
    sec, nanosec = (0, 0) if stamp is None else divmod(nanoseconds(stamp), 10**9)
    return {"sec": sec, "nanosec": nanosec}


def nanoseconds(seconds):
    return EPOCH * 10**9 + round(seconds * 1e6) * 1000


def entry(topic, recorded, message_type, stamp=None, **fields):
    return Entry(topic, recorded, message_type, {"header": {"stamp": stamp_fields(stamp)}} | fields)


def compressed(topic, recorded, data, image_format, stamp=None, **fields):
    data = np.frombuffer(data, np.uint8)
    return entry(topic, recorded, "sensor_msgs/msg/CompressedImage", stamp, format=image_format, data=data, **fields)


def raw(topic, recorded, pixels, encoding, stamp=None, **fields):
    data = np.frombuffer(pixels.tobytes(), np.uint8)
    height, width = pixels.shape[:2]
    layout = {"height": height, "width": width, "step": data.size // height, "encoding": encoding, "data": data}
    return entry(topic, recorded, "sensor_msgs/msg/Image", stamp, **layout | fields)


def numbered(number):
    return np.full((16, 32, 3), 5 * number, np.uint8)


def frame(number, recorded=None, stamp=None, topic="/cam/image_raw/compressed", **fields):
    recorded = number / 10 if recorded is None else recorded
    return compressed(topic, recorded, encode(numbered(number), ".png"), "png", stamp, **fields)


def twist(recorded, steering, stamp=None, speed=1.0):
    fields = {"linear": {"x": speed}, "angular": {"z": steering}}
    if stamp is None:
        return Entry("/cmd_vel", recorded, "geometry_msgs/msg/Twist", fields)
    return entry("/cmd_vel", recorded, "geometry_msgs/msg/TwistStamped", stamp, twist=fields)


def frames(count):
    return [frame(number) for number in range(count)]


def ramp(count):
    """Commands at 10 Hz, by which frame i gets i / 100."""
    return [twist(number / 10, number / 100) for number in range(count)]


@cache
def typestore(is_ros1):
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    for message_type, text in DEFINITIONS.items():
        store.register(get_types_from_msg(text, message_type))
    return store


def build(store, message_type, fields):
    """Make a message, with zeros in the fields that are not given."""
    values = {}
    for name, (node, details) in store.fielddefs[message_type][1]:
        given = fields.get(name.lower())
        if node == Nodetype.NAME:
            values[name] = build(store, details, given or {})
        elif node == Nodetype.BASE:
            values[name] = given or ("" if details[0] == "string" else 0)
        else:
            (_, (dtype, _)), length = details
            values[name] = np.zeros(length, dtype) if given is None else np.asarray(given, dtype).ravel()
    return store.types[message_type](**values)


def serialised(entries, is_ros1):
    store = typestore(is_ros1)
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    for topic, recorded, message_type, fields in sorted(entries, key=lambda entry: entry.recorded):
        data = serialize(build(store, message_type, fields), message_type)
        yield topic, message_type, nanoseconds(recorded), bytes(data)


def write_bag(path, entries, compression=None, chunk_bytes=1000, is_ros1=None):
    """Write a ROS 1 `.bag`, an `.mcap` file, or, without a suffix, the folder of a ROS 2 bag."""
    is_ros1 = is_ros1 or path.suffix == ".bag"
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".mcap":
        return write_mcap(path, entries, compression, chunk_bytes, is_ros1)
    if is_ros1:
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = chunk_bytes
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        plugin = rosbag2.StoragePlugin.MCAP if "mcap" in path.name else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, message_type, time, data in serialised(entries, is_ros1):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=typestore(is_ros1))
            writer.write(connections[topic], time, data)
    return path


def write_mcap(path, entries, compression, chunk_bytes, is_ros1):
    profile = "ros1" if is_ros1 else "ros2"
    with path.open("wb") as file:
        writer = McapWriter(file, chunk_size=chunk_bytes, compression=CompressionType[compression or "NONE"])
        writer.start(profile)
        channels = {}
        for topic, message_type, time, data in serialised(entries, is_ros1):
            if topic not in channels:
                text, _ = typestore(is_ros1).generate_msgdef(message_type, ros_version=1 if is_ros1 else 2)
                name = message_type.replace("/msg", "") if is_ros1 else message_type
                schema = writer.register_schema(name, f"{profile}msg", text.encode())
                channels[topic] = writer.register_channel(topic, "ros1" if is_ros1 else "cdr", schema)
            writer.add_message(channels[topic], time, data, time)
        writer.finish()
    return path


def images_of(path):
    return [frame.image for frame in open_footage(path).frames()]


def read_drive(path, *columns):
    (drive,) = read_drives(path, columns, for_training=False)
    return drive


def steering_of(path, *columns):
    """The steering that each frame gets."""
    drive = read_drive(path, *columns)
    times = np.array([frame.time for frame in drive.footage.frames()])
    return drive.labels_at(times, ["steering"])[:, 0]


def assert_ramp(steering, count):
    np.testing.assert_allclose(steering, np.arange(count) / 100, atol=1e-5)
