"""MCAP files that hold ROS 1 messages, which `rosbags` does not open, behind the part of its interface that we use."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, BinaryIO

from mcap.reader import make_reader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore


def holds_ros1(file: BinaryIO) -> bool:
    return make_reader(file).get_header().profile == "ros1"


class Ros1Mcap:
    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        self.reader, types = make_reader(file), get_typestore(Stores.EMPTY)
        summary = self.reader.get_summary()
        if summary is None or summary.statistics is None:
            raise ValueError("it has no index; run `mcap recover` on it")
        self.start_time = summary.statistics.message_start_time
        self.duration = summary.statistics.message_end_time - self.start_time
        self.deserialize, self.topics = types.deserialize_ros1, dict[str, Any]()
        for channel in summary.channels.values():
            schema = summary.schemas[channel.schema_id]
            name = schema.name.replace("/", "/msg/")
            types.register(get_types_from_msg(schema.data.decode(), name))
            count = summary.statistics.channel_message_counts.get(channel.id, 0)
            self.topics[channel.topic] = SimpleNamespace(topic=channel.topic, msgtype=name, msgcount=count)
        self.connections = list(self.topics.values())

    def messages(self, connections: Sequence[Any]) -> Iterator[tuple[Any, int, bytes]]:
        for _, channel, message in self.reader.iter_messages([connection.topic for connection in connections]):
            yield self.topics[channel.topic], message.log_time, message.data
