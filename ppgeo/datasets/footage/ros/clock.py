"""Decides when each message of a bag happened: at its header's stamp, or when it was recorded.

A stamp says when an image was taken, which may be well before it was recorded. But stamps can be zero or stuck, or
come from another clock than the recorder's, such as a simulator's or that of a second computer.
A message's delay is the time from its stamp to its recording.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from ppgeo.datasets.footage.ros.bag import Bag, Message
from ppgeo.imaging.arrays import Array

log = logging.getLogger(__name__)
MIN_DELAY_SECONDS = -0.05
MAX_DELAY_SECONDS = 4.0
"""A topic whose usual delay lies outside these two limits is stamped by another clock."""
DOUBTFUL_DELAY_SECONDS = 1.0
"""A longer delay may as well be a clock that is behind, so the user is told."""
MAX_REORDER_SECONDS = 1.0
"""Messages may arrive out of order by this much. A stamp that goes back further means that its clock was reset."""
_MIN_STEP_SECONDS = 1e-4
_SAMPLED_MESSAGES = 16
_PROMPT_TYPES = ("nav_msgs/msg/Odometry", "sensor_msgs/msg/Imu", "sensor_msgs/msg/JointState")
"""Messages that are small and need no processing, so that they are recorded at once."""


@dataclass(frozen=True)
class Clock:
    """Gives the messages of a topic their times, in seconds from the start of the bag."""

    start: float = 0.0
    """The start of the bag, counted from its first record. It is negative if an image was taken before that."""
    stamp_offset: float | None = None
    """What to add to a stamp to put it on the recorder's clock. None ignores the stamps."""
    usual_delay: float = 0.0

    def timed(self, messages: Iterable[Message]) -> Iterator[tuple[float, Any]]:
        """Yield each message's time and content. One with a bad stamp is taken to be as late as the one before."""
        delay = self.usual_delay
        latest = self.start
        previous_stamp = math.nan
        for recorded, stamp, content in messages:
            time = recorded - delay
            if self.stamp_offset is not None and stamp != previous_stamp:
                stamped = stamp + self.stamp_offset
                # Another clock may run faster than the recorder's, as a simulator's can.
                is_in_future = self.stamp_offset == 0 and recorded - stamped < MIN_DELAY_SECONDS
                if stamped > latest - MAX_REORDER_SECONDS and not is_in_future:
                    time = stamped
                    delay = recorded - stamped
            previous_stamp = stamp
            latest = max(latest, time)
            yield time - self.start, content

    def for_topic(self, bag: Bag, topic: str) -> Clock:
        """Return a clock with the same start for another topic, which uses its stamps if they are on this clock."""
        if self.stamp_offset is not None:
            delay = _usual_delay(_first_stamps(bag, topic)) - self.stamp_offset
            min_delay = MIN_DELAY_SECONDS if self.stamp_offset == 0 else -MAX_DELAY_SECONDS
            if min_delay <= delay <= MAX_DELAY_SECONDS:
                return replace(self, usual_delay=delay)
        return Clock(self.start)


def camera_clock(bag: Bag, topic: str) -> Clock:
    """Return the clock for a camera on its own: its stamps if they advance, whichever clock they are from."""
    stamps = _first_stamps(bag, topic)
    delay = _usual_delay(stamps)
    if math.isnan(delay):
        return Clock()
    offset = 0.0 if MIN_DELAY_SECONDS <= delay <= MAX_DELAY_SECONDS else delay
    recorded, stamped = stamps.T
    is_usual = np.abs(recorded - stamped - delay) <= MAX_DELAY_SECONDS
    start = float((stamped[is_usual] + offset).min(initial=0))
    return Clock(start, offset, delay - offset)


def log_clocks(bag: Bag, camera_topic: str, command_topic: str, name: str) -> tuple[Clock, Clock]:
    """Return clocks for a camera and for commands that agree with each other. `name` is the bag's, for messages."""
    camera = camera_clock(bag, camera_topic)
    if camera.stamp_offset is None:
        return Clock(), Clock()
    if camera.stamp_offset != 0:
        if _share_a_clock(bag, camera_topic, command_topic):
            return camera, camera
        return Clock(), Clock()

    commands = camera.for_topic(bag, command_topic)
    if commands.stamp_offset is None and _clock_is_behind(bag, camera.usual_delay):
        return Clock(), Clock()
    extra_delay = camera.usual_delay - commands.usual_delay
    if abs(extra_delay) > DOUBTFUL_DELAY_SECONDS:
        log.warning(
            "%s: going by their stamps, its images took %.1f s longer to be recorded than its commands; "
            "if two computers' clocks differed instead, its labels are off by that much",
            name,
            extra_delay,
        )
    return camera, commands


def _clock_is_behind(bag: Bag, image_delay: float) -> bool:
    """Return whether even small messages seem about as late as the images, so that the delay is not a real one."""
    if image_delay <= 2 * abs(MIN_DELAY_SECONDS):
        return False
    delays = [_usual_delay(_first_stamps(bag, topic)) for topic in bag.topics_of(*_PROMPT_TYPES)]
    known = [abs(delay) for delay in delays if abs(delay) <= MAX_DELAY_SECONDS]
    return min(known, default=0) > image_delay / 2


def _share_a_clock(bag: Bag, camera_topic: str, command_topic: str) -> bool:
    """Return whether one clock stamped both topics from start to end, and was never reset."""
    commands = _stamps(bag.messages(command_topic))
    if not len(commands):
        return False
    images = _stamps(bag.messages(camera_topic))
    if not len(images) or any((np.diff(stamps[:, 1]) < -MAX_REORDER_SECONDS).any() for stamps in (images, commands)):
        return False
    image_recorded, image_stamps = images.T
    recorded, stamped = commands[(commands[:, 0] >= image_recorded[0]) & (commands[:, 0] <= image_recorded[-1])].T
    # How much older an image is than a command that was recorded at the same moment.
    ages = stamped - np.interp(recorded, image_recorded, image_stamps)
    return bool(len(ages) and np.median(ages) >= MIN_DELAY_SECONDS and np.abs(ages).max() <= MAX_DELAY_SECONDS)


def _first_stamps(bag: Bag, topic: str) -> Array:
    return _stamps(islice(bag.messages(topic), _SAMPLED_MESSAGES))


def _stamps(messages: Iterable[Message]) -> Array:
    """Return the record time and the stamp of each stamped message, shape (N, 2). N is 0 if most are stuck or zero."""
    times = np.array([(message.recorded, message.stamp) for message in messages]).reshape(-1, 2)
    advances = np.abs(np.diff(times[:, 1])) >= _MIN_STEP_SECONDS
    if advances.sum() < len(advances) / 2:
        return times[:0]
    return np.asarray(times[np.isfinite(times[:, 1])])


def _usual_delay(stamps: Array) -> float:
    """Return the median delay of `_stamps`, or NaN if there are none."""
    return float(np.median(stamps[:, 0] - stamps[:, 1])) if len(stamps) else math.nan
