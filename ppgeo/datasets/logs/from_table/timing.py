"""Works out at which time of a video each row of its table belongs.

A time column is believed unless the lengths of the two files speak against it:

- If the table has a row for each frame but another length, the video's rate or the table's clock is wrong. Rows are
  then matched to frames one by one.
- If the table is as long as the video but starts at another time, it has a clock of its own, and is moved.

A table that only covers a part of the video, or runs on after it, fits neither case and is taken as it is.
"""

import logging
from typing import NamedTuple

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.logs.drive import NotALog
from ppgeo.datasets.logs.from_table.labels import has_frame_numbers, record_numbers
from ppgeo.datasets.logs.from_table.video_length import VideoLength
from ppgeo.datasets.tables.clock import Clock, is_out_of_order, read_clock, to_seconds
from ppgeo.datasets.tables.header import Sheet
from ppgeo.imaging.arrays import Array

log = logging.getLogger(__name__)
_MAX_DRIFT_FRAMES = 1.5
"""A table and a video whose lengths differ by less than this many frames are equally long."""
_MAX_RATE_ERROR = 0.1
"""Rates that differ by more than this fraction are different rates, and not two clocks that drift apart."""
_MIN_SHIFT_SECONDS = 0.5
"""A table that starts closer to zero than this is on the video's clock."""


class Timing(NamedTuple):
    """Where the N rows of a table belong in its video."""

    seconds: Array
    """The time of each row on the video's own clock, NaN where unknown, shape (N,)."""
    stretch: float = 1.0
    """The true seconds in one second of the video, if the table shows that the video's rate is wrong."""
    guessed_shift: float = 0.0
    """See `Drive.guessed_shift`."""


def time_rows(sheet: Sheet, video: Video) -> Timing:
    """Place the rows of a table in its video: by the time column, the frame column or their order.

    Raises:
        UserError: If the two files contradict each other in a way that has no one explanation.
    """
    length = VideoLength(video)
    if "time" in sheet.roles:
        timing = _time_by_clock(sheet, length)
    else:
        require(
            has_frame_numbers(sheet) or _count_frames(sheet.row_numbers()) == len(length.frame_times),
            f"{sheet.path}: has no time column, and {sheet.length} rows for {len(length.frame_times)} frames; "
            "name it with --columns time=NAME",
        )
        timing = Timing(_times_of_frames(record_numbers(sheet), sheet, length))
    # Similar names are weak evidence that two files belong together, so their lengths must bear it out.
    if sheet.path.stem != video.path.stem and not _is_as_long(timing.seconds, length):
        raise NotALog(
            f"{sheet.path}: has no video of the same name beside it, and is not as long as {length.name}; "
            "if they belong together, give them the same name"
        )
    return timing


def _time_by_clock(sheet: Sheet, length: VideoLength) -> Timing:
    clock = read_clock(sheet)
    if not np.isfinite(clock.ticks).any():
        return Timing(clock.ticks)
    if _counts_frames(clock, sheet, length):
        log.warning("%s: read '%s' as frame numbers, as they fit %s", sheet.path, sheet.heading("time"), length.name)
        return Timing(_times_of_frames(clock.ticks, sheet, length))

    seconds = to_seconds(clock, length.seconds)
    if timing := _match_one_row_to_each_frame(seconds, sheet, length):
        return timing
    start = float(np.nanmin(seconds))
    has_unknown_rate = length.video.assumed_fps() is not None
    is_after_video = start > length.seconds
    if not (has_unknown_rate or is_after_video):
        return _move_if_equally_long(seconds, sheet, length)
    # The times are on another clock, such as the date. Equal lengths show that the table starts with the video.
    if not has_unknown_rate and _is_as_long(seconds, length):
        return Timing(seconds - start)
    if has_frame_numbers(sheet) and np.nanmax(sheet.numbers("frame")) <= len(length.frame_times):
        return _time_by_frames(sheet.numbers("frame"), seconds, sheet, length)
    if has_unknown_rate:
        raise UserError(
            f"{length.video.name}: states no frame rate, and {sheet.path.name} has {sheet.length} rows for its "
            f"{len(length.frame_times)} frames; add a frame column, or save the video again with its rate"
        )
    raise UserError(
        f"{sheet.path}: its times do not count from the start of {length.name} and span {_span(seconds):.1f} s, "
        f"against the video's {length.seconds:.1f} s; give them in seconds from the first frame"
    )


def _counts_frames(clock: Clock, sheet: Sheet, length: VideoLength) -> bool:
    """Return whether a time column without a unit holds the video's frame numbers. Refuse one that only may."""
    span = _span(clock.ticks)
    if clock.unit or not _are_whole(clock.ticks) or span < 2 * length.seconds:
        return False
    frames = length.estimated_frames
    if abs(span + clock.step - frames) <= _count_tolerance(frames) + clock.step - 1:
        return True
    heading = sheet.heading("time")
    require(
        not (clock.step == 1 and frames / 2 <= span + 1 <= 2 * frames),
        f"{sheet.path}: cannot tell if '{heading}' counts seconds or frames: it spans {span:g}, and {length.name} has "
        f"{frames:.0f} frames in {length.seconds:.1f} s; call the column 'frame' or '{heading} (s)'",
    )
    return False


def _match_one_row_to_each_frame(seconds: Array, sheet: Sheet, length: VideoLength) -> Timing | None:
    """Match rows to frames if they are equally many, but differ in length. Return None if the times can be believed."""
    is_numbered = has_frame_numbers(sheet)
    numbers = record_numbers(sheet)
    if not is_numbered:
        if is_out_of_order(seconds):
            numbers = numbers[np.argsort(np.argsort(seconds, kind="stable"))]
        # A note or a total under the data is no frame.
        numbers = np.where(np.isfinite(seconds), numbers, np.nan)
    count = _count_frames(numbers)
    has_unknown_rate = length.video.assumed_fps() is not None
    if count < 2 or not (has_unknown_rate or _may_have_wrong_rate(count, _span(seconds), length)):
        return None

    frames = len(length.frame_times)
    duration = "at an unknown rate" if has_unknown_rate else f"in {np.ptp(length.frame_times):.1f} s"
    lengths = f"{count:.0f} rows in {_span(seconds):.1f} s, and {length.name} has {frames} frames {duration}"
    is_nearly_equal = abs(count - frames) <= _count_tolerance(frames)
    has_other_rate = abs(_stretch(numbers, seconds, length) - 1) > _MAX_RATE_ERROR
    if count == frames or (is_nearly_equal and has_other_rate and is_numbered):
        log.warning("%s: has %s; matched its rows to the frames by their numbers", sheet.path, lengths)
        timing = _time_by_frames(numbers, seconds, sheet, length)
        start = float(np.nanmin(seconds))
        return timing._replace(guessed_shift=-start if start <= length.seconds else 0.0)
    require(
        not (is_nearly_equal and has_other_rate),
        f"{sheet.path}: has {lengths}, so the video's rate seems wrong; add a frame column, or correct the rate",
    )
    return None


def _may_have_wrong_rate(count: float, span: float, length: VideoLength) -> bool:
    """Tell, without decoding the video, whether a table's `count` of rows fits it better than its `span` in seconds."""
    row_interval = span / (count - 1)
    if abs(span + row_interval - length.seconds) <= _MAX_DRIFT_FRAMES * row_interval:
        return False
    frames = length.estimated_frames
    drift_frames = abs(span / length.interval - (count - 1))
    # The estimate is off if there is a longer sound track or the rate varies, so a large drift is given more room.
    tolerance = max(3, min(drift_frames, frames) / 4)
    return drift_frames > _MAX_DRIFT_FRAMES and abs(count - frames) <= tolerance


def _time_by_frames(numbers: Array, seconds: Array, sheet: Sheet, length: VideoLength) -> Timing:
    """Place rows by their frame `numbers`, and take the true frame rate from their `seconds` if the video's is off."""
    stretch = _stretch(numbers, seconds, length)
    if length.video.assumed_fps() is None and abs(stretch - 1) <= _MAX_RATE_ERROR:
        stretch = 1.0
    return Timing(_times_of_frames(numbers, sheet, length), stretch)


def _stretch(numbers: Array, seconds: Array, length: VideoLength) -> float:
    """Return the table's seconds for a frame divided by the video's, or 1 if the table's times are too coarse."""
    is_known = np.isfinite(numbers) & np.isfinite(seconds)
    distinct_numbers, first_rows = np.unique(numbers[is_known], return_index=True)
    intervals = np.diff(seconds[is_known][first_rows]) / np.diff(distinct_numbers)
    interval = float(np.median(intervals)) if len(intervals) else 0.0
    return interval / length.interval if interval > 0 else 1.0


def _times_of_frames(numbers: Array, sheet: Sheet, length: VideoLength) -> Array:
    """Return the times of the frames with these `numbers`. They count from 0 or 1, or from anywhere if complete."""
    frames = len(length.frame_times)
    lowest = np.nanmin(numbers)
    if _count_frames(numbers) == frames:
        first_number = lowest
    elif lowest > 0 and np.nanmax(numbers) == frames:
        first_number = 1
    elif lowest == 1:
        log.warning("%s: its frame numbers start at 1, which is taken to be the first of %s", sheet.path, length.name)
        first_number = 1
    else:
        first_number = 0
    indices = numbers - first_number
    return np.asarray(np.interp(indices, np.arange(frames), length.frame_times, left=np.nan, right=np.nan))


def _move_if_equally_long(seconds: Array, sheet: Sheet, length: VideoLength) -> Timing:
    """Start the table with the video if their lengths agree far better than their starts do."""
    start = float(np.nanmin(seconds))
    if abs(start) < _MIN_SHIFT_SECONDS or not _is_as_long(seconds, length, max_error=abs(start) / 4):
        return Timing(seconds)
    log.warning("%s: starts at %g s but is as long as %s; took both to start together", sheet.path, start, length.name)
    return Timing(seconds - start, guessed_shift=-start)


def _is_as_long(seconds: Array, length: VideoLength, max_error: float = np.inf) -> bool:
    """Return whether rows at these times last as long as the video, within a second or 2%, and within `max_error`."""
    count = np.isfinite(seconds).sum()
    if count < 2:
        return False
    span = _span(seconds)
    # The last row may be at the video's end, or one step before it.
    error = max(span - length.seconds, length.seconds - span * count / (count - 1))
    return bool(error < min(0.4 * length.seconds, max(1.0, 0.02 * length.seconds), max_error))


def _count_tolerance(frames: float) -> float:
    """Return how many frames or rows a recorder may lose as it starts and stops."""
    return min(max(2, 0.02 * frames), 0.1 * frames)


def _count_frames(numbers: Array) -> float:
    return _span(numbers) + 1 if len(numbers) else 0


def _span(values: Array) -> float:
    return float(np.nanmax(values) - np.nanmin(values))


def _are_whole(values: Array) -> bool:
    return not (values[np.isfinite(values)] % 1).any()
