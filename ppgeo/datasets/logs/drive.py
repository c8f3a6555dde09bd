"""`Drive`, the type that every log format is read into, and the two ways to build one.

A format's reader parses its files, and then calls `drive_from_images` if each record names an image, or
`drive_from_footage` if the labels are timed apart from the frames. Both drop and count the unusable records.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.datasets.footage.base import Footage, Frame
from ppgeo.datasets.footage.sequence import (
    ASSUMED_FPS,
    ImageSequence,
    are_camera_times,
    frame_times,
    read_image,
    typical_interval,
)
from ppgeo.datasets.logs.depth import DepthMatcher, read_depth_files
from ppgeo.datasets.logs.sentinels import find_sentinels
from ppgeo.datasets.tables.columns import STATE_PREFIX
from ppgeo.imaging.arrays import Array, Image

log = logging.getLogger(__name__)
# Labels are interpolated across a gap of up to this many seconds or this many usual intervals, whichever is longer.
MAX_LABEL_GAP_SECONDS = 0.5
MAX_LABEL_GAP_INTERVALS = 2.5
FULL_LOCK = "fraction of full lock"
"""The `steering_unit` of a log in which -1 and 1 are the ends of the steering's travel."""
WHEEL_DIFFERENCE = "wheel speed difference"
"""The `steering_unit` of a vehicle that steers by its wheels: the right one's speed minus the left one's."""
_TIME_TOLERANCE = 1e-6
"""Times that differ by less than this many seconds differ only by rounding."""

type Range = tuple[float, float]
"""The first and the last value of a range, both included. An open end is infinite."""


class NotALog(UserError):
    """A file that is not a log at all, as opposed to a damaged log. It is skipped if there are logs beside it."""


@dataclass(frozen=True)
class Drive:
    """A camera's footage with M timed records of what the driver did."""

    footage: Footage
    times: Array
    """The time of each record, in increasing seconds on the footage's clock, shape (M,)."""
    labels: dict[str, Array]
    """The values of each output, and of each state column asked for, in the log's own units and sign, shape (M,)."""
    skipped: Counter[str]
    """The number of records left out, by cause."""
    positive_left: bool | None = None
    """Whether positive steering turns left. None if neither the format nor the log says."""
    sides: Mapping[str, Footage] = field(default_factory=dict)
    """The "left" and "right" cameras, if there are any, on the same clock."""
    depth: Callable[[], Iterator[Frame]] | None = None
    """Starts a stream of the depth sensor's images, on the same clock. None without a sensor."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """For each role that was read, such as "time" or "steering", its column or topic as the log spells it."""
    steering_unit: str | None = None
    """What the steering is measured in, such as "rad", "deg" or "rad/s". None if the log does not say."""
    holds_labels: bool = False
    """Whether a record's labels hold until the next record, as commands do that are only sent when they change."""
    table: Path | None = None
    """The file that the labels come from, if they are in a table."""
    speed_unit: float | None = None
    """The size of the speed's unit in metres a second. None if the log does not say."""
    are_stills: bool = False
    """Whether the frames are unrelated photographs. Their times then only number them: there is no motion between
    them to measure, and nothing is interpolated."""
    guessed_shift: float = 0.0
    """The seconds that were added to the log's own times, on the evidence that it is as long as its video."""
    record_numbers: Array | None = None
    """Each record's number in the log, shape (M,). None if they are numbered from 0 without a gap."""
    excluded_seconds: tuple[Range, ...] = ()
    """The times on the footage's clock at which frames get no label."""
    excluded_records: tuple[Range, ...] = ()
    """The numbers of the records whose frames get no label. The records stay in `times` and `labels`."""

    @property
    def name(self) -> str:
        """The drive's name in messages and reports."""
        return self.footage.name

    def follow_depth(self) -> DepthMatcher:
        """Start reading the depth sensor, to get a depth image for each camera frame in turn."""
        if self.depth is None:
            raise UserError(f"{self.name}: has no depth sensor; name its column or topic with --columns depth=NAME")
        return DepthMatcher(self.depth())

    def labels_at(self, times: Array, outputs: Sequence[str]) -> Array:
        """Interpolate labels linearly between the records, or take the latest record's if `holds_labels`.

        Args:
            times: Seconds on the footage's clock, shape (N,).
            outputs: The keys of `labels` to interpolate.

        Returns:
            The labels, shape (N, len(outputs)). They are NaN where excluded. They are also NaN outside the log and
            in its long gaps, except right next to a record.
        """
        if self.holds_labels:
            values = self._labels_of(self._index_before(times), outputs)
            has_label = times >= self.times[0]
        elif self.are_stills:
            index = self._index_before(times + _TIME_TOLERANCE)
            values = self._labels_of(index, outputs)
            has_label = np.abs(times - self.times[index]) <= _TIME_TOLERANCE
        else:
            values, has_label = self._interpolate(times, outputs)
        has_label &= ~self.is_excluded(times)
        return np.where(has_label[:, None], values, np.nan)

    def is_excluded(self, times: Array) -> Array:
        """Return which of N `times` on the footage's clock the user has excluded, shape (N,)."""
        is_excluded = _is_in_ranges(times, self.excluded_seconds)
        if self.excluded_records:
            numbers = np.arange(len(self.times)) if self.record_numbers is None else self.record_numbers
            if self.holds_labels:
                numbers_at_times = numbers[self._index_before(times)]
            else:
                numbers_at_times = np.interp(times, self.times, numbers).round()
            is_excluded |= _is_in_ranges(numbers_at_times, self.excluded_records)
        return is_excluded

    def count_unlabelled(self, times: Array) -> int:
        """Return how many frames at `times` have no label, apart from those that the user has excluded."""
        return int((np.isnan(self.labels_at(times, ["steering"])[:, 0]) & ~self.is_excluded(times)).sum())

    def _index_before(self, times: Array) -> Array:
        """Return the index of the latest record at each of `times`, or 0 before the first."""
        return np.asarray((np.searchsorted(self.times, times, "right") - 1).clip(0))

    def _labels_of(self, indices: Array, outputs: Sequence[str]) -> Array:
        return np.column_stack([self.labels[name][indices] for name in outputs])

    def _interpolate(self, times: Array, outputs: Sequence[str]) -> tuple[Array, Array]:
        """Return the interpolated labels, shape (N, len(outputs)), and where they can be trusted, shape (N,)."""
        interval = typical_interval(self.times)
        index_before = self._index_before(times)
        index_after = np.searchsorted(self.times, times).clip(0, len(self.times) - 1)
        time_after = self.times[index_after]
        time_before = self.times[index_before]

        max_gap = max(MAX_LABEL_GAP_SECONDS, MAX_LABEL_GAP_INTERVALS * interval)
        in_short_gap = (index_after > index_before) & (time_after - time_before <= max_gap)
        nearest = np.where(time_after - times < times - time_before, index_after, index_before)
        distance = np.abs(self.times[nearest] - times)
        near_record = distance <= min(interval, MAX_LABEL_GAP_SECONDS) / 2 + _TIME_TOLERANCE
        values = np.column_stack([np.interp(times, self.times, self.labels[name]) for name in outputs])

        # Nothing of an excluded record may reach a frame beside it, so that frame takes one record alone.
        beside_excluded = self.is_excluded(time_before) | self.is_excluded(time_after)
        values[beside_excluded] = self._labels_of(nearest[beside_excluded], outputs)
        has_own_record = near_record & ~self.is_excluded(self.times[nearest])
        return values, has_own_record | (in_short_gap & ~beside_excluded)


def _is_in_ranges(values: Array, ranges: Sequence[Range]) -> Array:
    is_inside = np.zeros(len(values), bool)
    for first, last in ranges:
        is_inside |= (values >= first - _TIME_TOLERANCE) & (values <= last + _TIME_TOLERANCE)
    return is_inside


def drive_from_footage(
    footage: Footage,
    name: str,
    times: Array,
    labels: Mapping[str, Array],
    skipped: Counter[str],
    positive_left: bool | None = None,
    numbers: Array | None = None,
) -> Drive:
    """Build a drive from footage and N records that have their own times, such as a video and a table.

    Args:
        footage: The camera's frames.
        name: The log's name, for messages.
        times: Seconds on the footage's clock, in any order, NaN where unreadable, shape (N,).
        labels: "steering" and any other labels, NaN where unreadable, each of shape (N,).
        skipped: The number of records that the reader left out, by cause. More causes are added to it.
        positive_left: Whether positive steering turns left, if that is known.
        numbers: Each record's number in the log, shape (N,). By default, the usable ones count from 0.
    """
    has_time = np.isfinite(times)
    skipped["unreadable time"] += int((~has_time).sum())
    rows, labels = _select_usable_rows(name, labels, has_time, skipped)
    unique_times, first_occurrences = np.unique(times[rows], return_index=True)
    skipped["repeated time"] += len(rows) - len(unique_times)
    labels = {key: values[first_occurrences] for key, values in labels.items()}
    record_numbers = None if numbers is None else _numbers_of(rows[first_occurrences], numbers)
    return Drive(footage, unique_times, labels, _without_zeros(skipped), positive_left, record_numbers=record_numbers)


def drive_from_images(
    path: Path,
    images: Sequence[Path | None],
    timestamps: Sequence[float | None],
    labels: Mapping[str, Array],
    skipped: Counter[str],
    positive_left: bool | None = None,
    fps: float = ASSUMED_FPS,
    sides: Mapping[str, Sequence[Path | None]] | None = None,
    load: Callable[[Path], Image | None] = read_image,
    depths: Sequence[Path | None] | None = None,
    numbers: Array | None = None,
    name: str | None = None,
) -> Drive:
    """Build a drive from N records, in the order of driving, that each have an image.

    Args:
        path: The log's file or folder.
        images: The front image of each record, or None.
        timestamps: The time of each record in seconds on any clock, None or NaN where unknown.
        labels: "steering" and any other labels, NaN where unreadable, each of shape (N,).
        skipped: The number of records that the reader left out, by cause. More causes are added to it.
        positive_left: Whether positive steering turns left, if that is known.
        fps: Records a second, to assume if the timestamps are not usable.
        sides: The image of each record for the "left" and "right" cameras.
        load: Reads one image file as RGB, and returns None if it is damaged.
        depths: The depth image of each record.
        numbers: Each record's number in the log, shape (N,). By default, they count from 0.
        name: What messages call the drive, if `path` holds several.
    """
    has_image = np.array([_is_non_empty_file(image) for image in images], bool)
    skipped["missing or empty image"] += int((~has_image).sum())
    rows, labels = _select_usable_rows(name or str(path), labels, has_image, skipped)
    kept_timestamps = [timestamps[row] for row in rows]
    times = frame_times(kept_timestamps, fps, numbers=rows)
    assumed_fps = None if are_camera_times(kept_timestamps) else fps

    def make_camera(files: Sequence[Path | None]) -> ImageSequence:
        # A side camera may lack an image. A path that does not exist makes that frame count as damaged.
        kept_files = [files[row] or path / "missing" for row in rows]
        return ImageSequence(path, kept_files, times, load, name, assumed_fps)

    side_cameras = {side: make_camera(files) for side, files in (sides or {}).items() if any(files)}
    read_depth = None
    if depths:
        read_depth = partial(read_depth_files, [depths[row] for row in rows], times)
    return Drive(
        make_camera(images),
        times,
        labels,
        _without_zeros(skipped),
        positive_left,
        side_cameras,
        read_depth,
        record_numbers=_numbers_of(rows, numbers),
    )


def _numbers_of(rows: Array, numbers: Array | None) -> Array:
    """Return the log's numbers for `rows`, or their positions unless it has a number for each."""
    if numbers is None or not np.isfinite(numbers[rows]).all():
        return rows
    return np.asarray(numbers[rows])


def _select_usable_rows(
    name: str, labels: Mapping[str, Array], eligible: Array, skipped: Counter[str]
) -> tuple[Array, dict[str, Array]]:
    """Drop the rows in which a label is unreadable or a sentinel such as -9999, and count them in `skipped`.

    A column other than the steering is dropped instead, unless most of its values are valid.

    Args:
        name: The log's name, for messages.
        labels: The columns, each of shape (N,).
        eligible: False for rows that are already left out and counted, shape (N,).
        skipped: The counts to add to.

    Returns:
        The indices of the remaining rows, and the remaining columns at those rows.
    """
    kept_columns = {}
    unreadable = np.zeros(len(eligible), bool)
    impossible = np.zeros(len(eligible), bool)
    for key, values in labels.items():
        is_finite = np.isfinite(values)
        sentinels = find_sentinels(values) & is_finite
        is_mostly_valid = (is_finite & ~sentinels).sum() > len(values) / 2
        if key == "steering" or is_mostly_valid:
            kept_columns[key] = values
            unreadable |= ~is_finite
            impossible |= sentinels
        elif sentinels.any():
            column = key.removeprefix(STATE_PREFIX)
            log.warning("%s: left out its %s, which has few readings and holds %g", name, column, values[sentinels][0])
    skipped["unreadable label"] += int((eligible & unreadable).sum())
    skipped["impossible label"] += int((eligible & impossible & ~unreadable).sum())
    rows = np.flatnonzero(eligible & ~unreadable & ~impossible)
    causes = ", ".join(f"{count} {cause}" for cause, count in _without_zeros(skipped).items())
    require(len(rows), f"{name}: has no usable rows ({causes or 'it is empty'})")
    return rows, {key: values[rows] for key, values in kept_columns.items()}


def _is_non_empty_file(path: Path | None) -> bool:
    return path is not None and path.is_file() and path.stat().st_size > 0


def _without_zeros(counts: Counter[str]) -> Counter[str]:
    return Counter({cause: count for cause, count in counts.items() if count > 0})
