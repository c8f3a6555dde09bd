"""Reads MCAP files that hold ROS 1 messages, which the `rosbags` library does not open."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

from mcap.reader import make_reader
from rosbags.typesys.msg import normalize_msgtype

from ppgeo.datasets.footage.ros.definitions import Connection, make_typestore


def is_ros1_mcap(file: BinaryIO) -> bool:
    """Return whether an MCAP file holds ROS 1 messages."""
    return make_reader(file).get_header().profile == "ros1"


class Ros1Mcap:
    """A reader of ROS 1 messages in an MCAP file, with the part of `rosbags.highlevel.AnyReader` that ppgeo uses.

    As there, `start_time` and `duration` are in nanoseconds.
    """

    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        self._reader = make_reader(file)
        summary = self._reader.get_summary()
        if summary is None or summary.statistics is None:
            raise ValueError("it has no index")
        self.start_time = summary.statistics.message_start_time
        self.duration = summary.statistics.message_end_time - self.start_time
        self._by_channel: dict[int, Connection] = {}
        definitions = {}
        for channel in summary.channels.values():
            schema = summary.schemas[channel.schema_id]
            message_type = normalize_msgtype(schema.name)
            definitions[message_type] = schema.data.decode()
            count = summary.statistics.channel_message_counts.get(channel.id, 0)
            self._by_channel[channel.id] = Connection(channel.topic, message_type, count)
        self.connections = list(self._by_channel.values())
        self.typestore = make_typestore(definitions.items())
        self.deserialize = self.typestore.deserialize_ros1

    def messages(self, connections: Sequence[Connection]) -> Iterator[tuple[Connection, int, bytes]]:
        """Yield the connection, the time in nanoseconds and the bytes of each message on `connections`."""
        topics = [connection.topic for connection in connections]
        for _, channel, message in self._reader.iter_messages(topics):
            yield self._by_channel[channel.id], message.log_time, message.data
