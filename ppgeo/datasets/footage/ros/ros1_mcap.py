"""Reads MCAP files that hold ROS 1 messages, which the `rosbags` library does not open."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

from mcap.reader import make_reader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore


class Connection(NamedTuple):
    """A topic with its message type and number of messages, under the names that `rosbags` gives them."""

    topic: str
    msgtype: str
    msgcount: int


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
            raise ValueError("it has no index; run `mcap recover` on it")
        self.start_time = summary.statistics.message_start_time
        self.duration = summary.statistics.message_end_time - self.start_time
        typestore = get_typestore(Stores.EMPTY)
        self.deserialize = typestore.deserialize_ros1
        self.topics: dict[str, Connection] = {}
        for channel in summary.channels.values():
            schema = summary.schemas[channel.schema_id]
            message_type = schema.name.replace("/", "/msg/")  # rosbags spells all types as ROS 2 does.
            typestore.register(get_types_from_msg(schema.data.decode(), message_type))
            count = summary.statistics.channel_message_counts.get(channel.id, 0)
            self.topics[channel.topic] = Connection(channel.topic, message_type, count)
        self.connections = list(self.topics.values())

    def messages(self, connections: Sequence[Connection]) -> Iterator[tuple[Connection, int, bytes]]:
        """Yield the connection, the time in nanoseconds and the bytes of each message on `connections`."""
        topics = [connection.topic for connection in connections]
        for _, channel, message in self._reader.iter_messages(topics):
            yield self.topics[channel.topic], message.log_time, message.data
