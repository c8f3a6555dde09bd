"""Reads ROS 1 bags and MCAP files that have no index, as when the recorder lost power or was killed.

Both formats are a series of records, most of them grouped in chunks, with the index at the end. The records are read
in place, from the start of the file up to the first that is incomplete.
"""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from compression import zstd
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mcap import records as mcap_records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import EndOfFile
from mcap.opcode import Opcode
from mcap.stream_reader import StreamReader
from rosbags.rosbag1.reader import Header, RecordType, decompressors, normalize, read_bytes, read_uint32
from rosbags.typesys.msg import normalize_msgtype

from ppgeo.datasets.footage.ros.definitions import Connection, default_typestore, make_typestore

_ROS1_MAGIC = b"#ROSBAG V2.0\n"


class _Channel(NamedTuple):
    topic: str
    message_type: str
    definition: str
    """The text of the type's `.msg` file. Empty if the bag does not carry it in that form."""
    is_ros1: bool


class _Record(NamedTuple):
    channel: _Channel
    nanoseconds: int
    data: bytes


class ScannedBag:
    """A reader that needs no index, with the part of `rosbags.highlevel.AnyReader` that ppgeo uses.

    Args:
        files: The files of one recording, in order.
    """

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = tuple(files)
        versions = tuple((file.stat().st_size, file.stat().st_mtime_ns) for file in files)
        counts, self.start_time, self.duration = _summarise(self._files, versions)
        self.connections = [Connection(channel.topic, channel.message_type, counts[channel]) for channel in counts]
        definitions = {channel.message_type: channel.definition for channel in counts if channel.definition}
        self.typestore = make_typestore(definitions.items()) if definitions else default_typestore()
        is_ros1 = any(channel.is_ros1 for channel in counts)
        self.deserialize = self.typestore.deserialize_ros1 if is_ros1 else self.typestore.deserialize_cdr

    def messages(self, connections: Sequence[Connection]) -> Iterator[tuple[Connection, int, bytes]]:
        """Yield the connection, the time in nanoseconds and the bytes of each message on `connections`."""
        by_topic = {connection.topic: connection for connection in connections}
        for channel, nanoseconds, data in _scan(self._files):
            if channel.topic in by_topic:
                yield by_topic[channel.topic], nanoseconds, data


@lru_cache
def _summarise(files: tuple[Path, ...], versions: object) -> tuple[Counter[_Channel], int, int]:
    """Return each channel's number of messages, the earliest time and the duration, in nanoseconds.

    A bag is opened several times, so the result is cached for as long as the files' `versions` stay the same.
    """
    counts: Counter[_Channel] = Counter()
    earliest = 2**63
    latest = 0
    for record in _scan(files):
        counts[record.channel] += 1
        earliest = min(earliest, record.nanoseconds)
        latest = max(latest, record.nanoseconds)
    return counts, earliest, max(latest - earliest, 0)


def _scan(files: Sequence[Path]) -> Iterator[_Record]:
    for file in files:
        # What is raised at the damage depends on where the file was cut, and on its compression.
        with file.open("rb") as stream, suppress(Exception):
            if stream.read(len(_ROS1_MAGIC)) == _ROS1_MAGIC:
                yield from _scan_ros1(stream, {})
            else:
                stream.seek(0)
                yield from _scan_mcap(stream)


def _scan_ros1(stream: BinaryIO, channels: dict[int, _Channel]) -> Iterator[_Record]:
    """Yield the messages in a series of ROS 1 records, and add the connections that it declares to `channels`."""
    while stream.read(1):
        stream.seek(-1, io.SEEK_CUR)
        header = Header.read(stream)
        kind = header.get_uint8("op")
        if kind == RecordType.CONNECTION:
            fields = Header.read(stream)
            channels[header.get_uint32("conn")] = _Channel(
                normalize(header.get_string("topic")),
                normalize_msgtype(fields.get_string("type")),
                fields.get_string("message_definition"),
                is_ros1=True,
            )
            continue
        size = read_uint32(stream)
        if kind == RecordType.MSGDATA:
            yield _Record(channels[header.get_uint32("conn")], header.get_time("time"), read_bytes(stream, size))
        elif kind != RecordType.CHUNK:
            stream.seek(size, io.SEEK_CUR)
        # The records of an uncompressed chunk simply follow. Its size is not needed, and is 0 if it was left open.
        elif (compression := header.get_string("compression")) != "none":
            chunk = decompressors[compression](read_bytes(stream, size))
            yield from _scan_ros1(io.BytesIO(chunk), channels)


def _scan_mcap(stream: BinaryIO) -> Iterator[_Record]:
    """Yield the ROS messages of an MCAP file."""
    schemas = {}
    channels: dict[int, _Channel] = {}
    for record in _mcap_records(stream):
        match record:
            case mcap_records.Message() if record.channel_id in channels:
                yield _Record(channels[record.channel_id], record.log_time, record.data)
            case mcap_records.Schema():
                schemas[record.id] = record
            case mcap_records.Channel() if record.message_encoding in ("ros1", "cdr") and record.schema_id in schemas:
                schema = schemas[record.schema_id]
                definition = schema.data.decode() if schema.encoding in ("ros1msg", "ros2msg") else ""
                is_ros1 = record.message_encoding == "ros1"
                channels[record.id] = _Channel(record.topic, normalize_msgtype(schema.name), definition, is_ros1)


def _mcap_records(stream: BinaryIO) -> Iterator[mcap_records.McapRecord]:
    """Yield the records of an MCAP file, including the whole ones in a chunk that was cut off."""
    next_record_at = 0
    try:
        for record in StreamReader(stream, validate_crcs=True).records:
            next_record_at = stream.tell()
            yield record
    except EndOfFile:
        stream.seek(next_record_at)
        rest = ReadDataStream(stream)
        opcode = rest.read1()
        rest.read8()  # The length that the record should have had.
        if opcode != Opcode.CHUNK:
            return
        chunk = mcap_records.Chunk.read(rest)
        if chunk.compression in ("", "zstd"):
            data = zstd.ZstdDecompressor().decompress(chunk.data) if chunk.compression else chunk.data
            yield from StreamReader(io.BytesIO(data), skip_magic=True).records
