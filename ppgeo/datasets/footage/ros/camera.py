"""The cameras of a bag, as footage."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import av

from ppgeo.core.errors import require
from ppgeo.core.serialization import digest
from ppgeo.datasets.footage.base import Footage, Frame, FrameSampler
from ppgeo.datasets.footage.ros.bag import Bag, open_bag
from ppgeo.datasets.footage.ros.camera_info import Lens, read_lens
from ppgeo.datasets.footage.ros.clock import Clock, camera_clock
from ppgeo.datasets.footage.ros.images import ImageDecoder
from ppgeo.datasets.footage.ros.topics import IMAGE_TYPES, camera_topics
from ppgeo.datasets.footage.ros.video import decode_video, video_codec
from ppgeo.imaging.arrays import Image
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.images import check_size, image_size, resize, shrunk_size

log = logging.getLogger(__name__)


def find_bag_cameras(path: Path, topic: str | None = None) -> list[BagCamera]:
    """Return the camera on `topic`, or else each camera of the bag."""
    with open_bag(path) as bag:
        return [BagCamera(path, name) for name in find_camera_topics(path, bag, topic)]


def find_camera_topics(path: Path, bag: Bag, topic: str | None) -> list[str]:
    """Return `topic`, or else one topic for each camera of the bag at `path`. Warn if the bag had to be recovered."""
    image_topics = bag.topics_of(*IMAGE_TYPES)
    chosen = camera_topics(bag) if topic is None else [name for name in image_topics if name == topic]
    wanted = f"camera topic {topic}" if topic else "camera topic"
    require(chosen, f"{path}: has no {wanted} (image topics: {', '.join(image_topics) or 'none'})")
    if bag.damage:
        count = sum(topic.message_count for topic in bag.topics.values())
        log.warning(
            "%s: has no usable index, as if cut off or never closed; recovered %d messages, over %.1f s",
            path,
            count,
            bag.seconds,
        )
    return chosen


class BagCamera(Footage):
    """One image topic of a bag: raw, compressed or video.

    Args:
        path: The bag's file or folder.
        topic: The image topic.
        clock: Times the images, if they have to agree with another topic. By default, `camera_clock` does.
    """

    def __init__(self, path: Path, topic: str, clock: Clock | None = None) -> None:
        super().__init__(path, f"{path}:{topic}")
        self.topic = topic
        self._clock = clock

    def files(self) -> Sequence[Path]:
        """Return the bag file, or the contents of a ROS 2 bag's folder."""
        return sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]

    def fingerprint(self) -> str:
        """Return a hash of the bag and the topic, so that two cameras in one bag differ."""
        return digest((super().fingerprint(), self.topic))

    @cached_property
    def lens(self) -> Lens | None:
        """The intrinsics and the distortion that the camera's `CameraInfo` topic states, if any."""
        size = self.size
        with open_bag(self.path) as bag:
            return read_lens(bag, self.topic, size, self.name)

    def stated_camera(self) -> Camera | None:
        """Return the intrinsics that the camera's `CameraInfo` topic states, if any."""
        return self.lens.camera if self.lens else None

    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]:
        """Decode the topic's images, timed from the start of the bag and all resized to match the first."""
        with open_bag(self.path) as bag:
            sampler = FrameSampler(fps, bag.seconds / bag.topics[self.topic].message_count)
            decoder = ImageDecoder(self.name)
            size = None
            latest = -math.inf
            for time, picture in self._pictures(bag):
                if picture is None or time < latest:
                    self.damaged += 1
                    continue
                latest = time
                if not sampler.accept(time):
                    continue
                image = self._to_rgb(picture, decoder)
                if image is None:
                    self.damaged += 1
                    continue
                if size is None:
                    size = shrunk_size(image_size(image), width)
                yield Frame(time, resize(image, size))

    def _pictures(self, bag: Bag) -> Iterator[tuple[float, Any]]:
        """Yield each time with its image message or, for video, with its frame. A frame that is lost is None."""
        self._clock = self._clock or camera_clock(bag, self.topic)
        messages = self._clock.timed(bag.messages(self.topic))
        first = next(messages, None)
        if first is not None:
            codec = video_codec(first[1])
            messages = chain([first], messages)
            yield from decode_video(codec, messages) if codec else messages

    def _to_rgb(self, picture: Any, decoder: ImageDecoder) -> Image | None:
        if not isinstance(picture, av.VideoFrame):
            return decoder.to_rgb(picture)
        check_size((picture.height, picture.width), self.name)
        return picture.to_ndarray(format="rgb24")
