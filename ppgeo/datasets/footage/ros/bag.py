"""Finds and opens bags in any storage format, and streams the messages of their topics."""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ppgeo.core.errors import UserError, first_line, require_extra
from ppgeo.core.files import walk

BAG_SUFFIXES = (".bag", ".bag.active", ".mcap", ".mcap.zstd", ".db3", ".db3.zstd")
_NANOSECONDS_PER_SECOND = 10**9


class Topic(NamedTuple):
    """What a bag holds on one topic."""

    message_type: str
    """As ROS 2 spells it, such as "sensor_msgs/msg/Image"."""
    message_count: int


class Message(NamedTuple):
    """A message with its two times, in seconds from the first record of the bag."""

    recorded: float
    """When the recorder received it."""
    stamp: float
    """The time in its header, which may be on another clock. NaN if it has none, or if that is zero."""
    content: Any


class Bag:
    """An open bag.

    Args:
        reader: A `rosbags.highlevel.AnyReader`, or a reader with the same interface.
        damage: Why the bag could not be opened in the usual way, if it had to be recovered.
    """

    def __init__(self, reader: Any, damage: str | None = None) -> None:
        self._reader = reader
        self._start_time = reader.start_time
        self.damage = damage
        self.seconds: float = reader.duration / _NANOSECONDS_PER_SECOND
        self.topics: dict[str, Topic] = {}
        """The topics that are not empty, sorted by name."""
        for connection in sorted(reader.connections, key=lambda connection: connection.topic):
            earlier = self.topics.get(connection.topic, Topic(connection.msgtype, 0))
            if connection.msgcount:
                self.topics[connection.topic] = Topic(earlier.message_type, earlier.message_count + connection.msgcount)

    def topics_of(self, *message_types: str) -> list[str]:
        """Return the sorted names of the topics that hold one of these types."""
        return [name for name, topic in self.topics.items() if topic.message_type in message_types]

    def field_names(self, topic: str) -> list[str]:
        """Return the fields of a topic's message type, or none if the bag does not define that type."""
        _, fields = self._reader.typestore.fielddefs.get(self.topics[topic].message_type, ([], []))
        return [name for name, _ in fields]

    def messages(self, topic: str) -> Iterator[Message]:
        """Stream the messages of one topic, in the order in which they were recorded."""
        connections = [connection for connection in self._reader.connections if connection.topic == topic]
        for number, (connection, recorded, data) in enumerate(self._reader.messages(connections), 1):
            try:
                content = self._reader.deserialize(data, connection.msgtype)
            except Exception:
                # A power cut can leave the last message at its full length, but only partly written.
                if self.damage and number == self.topics[topic].message_count:
                    return
                raise
            stamp = _stamp_nanoseconds(content)
            yield Message(self._seconds(recorded), self._seconds(stamp) if stamp else math.nan, content)

    def _seconds(self, nanoseconds: int) -> float:
        return float((nanoseconds - self._start_time) / _NANOSECONDS_PER_SECOND)


def _stamp_nanoseconds(content: Any) -> int:
    """Return a message's stamp, or 0 if it has none. Foxglove's types have a `timestamp` in place of a header."""
    stamp = content.header.stamp if hasattr(content, "header") else getattr(content, "timestamp", None)
    return getattr(stamp, "sec", 0) * _NANOSECONDS_PER_SECOND + getattr(stamp, "nanosec", 0)


def find_bags(folder: Path, files: Sequence[Path]) -> list[Path]:
    """Return the bags among the `files` of `folder`.

    A ROS 2 bag is the folder itself, marked by a `metadata.yaml`. Any other bag is a single file.

    Example:
        >>> [bag.name for bag in find_bags(Path("run"), [Path("run/a.db3"), Path("run/metadata.yaml")])]
        ['run']
    """
    bags = [file for file in files if file.name.lower().endswith(BAG_SUFFIXES)]
    if bags and folder / "metadata.yaml" in files:
        return [folder]
    return bags


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Open a bag, and turn any failure to read it within the block into a `UserError`.

    A bag that was cut off or never closed gives the messages that it holds. Its files are not changed.
    """
    require_extra("ros", "rosbags", "mcap")
    try:
        with ExitStack() as stack:
            source = _decompress(path, stack) if path.is_file() and path.suffix.lower() == ".zstd" else path
            try:
                bag = Bag(_open_by_index(source, stack))
            except Exception as error:
                bag = Bag(_recover(source, stack), damage=first_line(error))
                if not bag.topics:
                    raise
            yield bag
    except UserError, InterruptedError:
        raise
    except Exception as error:  # Each storage format has errors of its own.
        raise UserError(f"{path}: is not a readable bag ({first_line(error)})") from error


def _decompress(path: Path, stack: ExitStack) -> Path:
    """Decompress one file of a ROS 2 bag into a temporary folder. `rosbags` does this only for a whole bag."""
    from compression import zstd

    copy = Path(stack.enter_context(TemporaryDirectory())) / path.stem
    with zstd.open(path) as source, copy.open("wb") as destination:
        shutil.copyfileobj(source, destination)
    return copy


def _open_by_index(path: Path, stack: ExitStack) -> Any:
    from ppgeo.datasets.footage.ros.ros1_mcap import Ros1Mcap, is_ros1_mcap

    if path.is_file() and path.suffix.lower() == ".mcap":
        file = stack.enter_context(path.open("rb"))
        if is_ros1_mcap(file):
            return Ros1Mcap(file)
    return _open_with_rosbags([path], stack)


def _recover(path: Path, stack: ExitStack) -> Any:
    """Return a reader that needs neither an index nor a `metadata.yaml`."""
    from ppgeo.datasets.footage.ros.recovery import ScannedBag

    if path.is_file():
        return ScannedBag([path])
    _, files = next(walk(path))
    databases = [file for file in files if file.suffix == ".db3"]
    if databases:
        return _open_with_rosbags(databases, stack)
    return ScannedBag([file for file in files if file.suffix == ".mcap"])


def _open_with_rosbags(paths: Sequence[Path], stack: ExitStack) -> Any:
    from rosbags.highlevel import AnyReader

    from ppgeo.datasets.footage.ros.definitions import default_typestore

    return stack.enter_context(AnyReader(paths, default_typestore=default_typestore()))
