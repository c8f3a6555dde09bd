"""Reads logs that are kept in a table, such as a CSV file.

The table either lies beside a video of the same name, or names an image in each row. Three layouts need no header:

- The Udacity simulator's `driving_log.csv`: three images, then steering, throttle, brake and speed.
- Sully Chen's `data.txt`: an image and the steering, and perhaps a date.
- Two columns: an image or its number, and the steering.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path, PureWindowsPath

import numpy as np

from ppgeo.core.errors import require
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.sequence import ASSUMED_FPS, IMAGE_SUFFIXES, time_in_name
from ppgeo.datasets.footage.video import Video, has_video_suffix
from ppgeo.datasets.logs.depth import read_depth_files
from ppgeo.datasets.logs.drive import Drive, NotALog, drive_from_footage, drive_from_images
from ppgeo.datasets.logs.listing import Listing
from ppgeo.datasets.logs.search import Candidate, Search
from ppgeo.datasets.tables.clock import UNSTATED_UNITS, is_out_of_order, read_clock
from ppgeo.datasets.tables.columns import ALIASES, OUTPUTS, STATE_PREFIX, find_roles
from ppgeo.datasets.tables.header import (
    MAX_HEADER_SEARCH_ROWS,
    Sheet,
    count_filled,
    find_header,
    has_table_suffix,
    make_sheet,
)
from ppgeo.datasets.tables.table import Table, read_table
from ppgeo.imaging.arrays import Array

_SIDE_CAMERAS: tuple[str, ...] = ("left", "right")
_UDACITY_HEADER = ("center", "left", "right", "steering", "throttle", "brake", "speed")
_SULLY_CHEN_LINE = re.compile(r"(\S+\.(?:jpg|png)) +(\S+?)(?:,(\d{4}-.*))?", re.IGNORECASE)
"""A line such as `12.jpg -3.5,2018-07-01 17:09:44:912`. The date is optional."""
_SULLY_CHEN_FPS = 20.0


def find(search: Search) -> Iterator[Candidate]:
    """Yield each table, as the log of the video of the same name if there is one, and otherwise as a log of images."""
    named = search.path
    for files in search.folders.values():
        videos = {file.stem: file for file in files if has_video_suffix(file)}
        if named.is_file() and has_video_suffix(named):
            videos = {named.stem: named}
        for table in filter(has_table_suffix, files):
            if named.is_file() and has_table_suffix(named) and table.name != named.name:
                continue
            if table.stem in videos:
                read = partial(read_video_log, table, videos[table.stem], search.columns, search.listing)
                yield Candidate([table], read, has_image_files=False)
            else:
                yield Candidate([table], partial(read_image_log, table, search.columns, search.listing))


def read_video_log(path: Path, video: Path, columns: Mapping[str, str], listing: Listing) -> Drive:
    """Read a table of labels for a video. It needs a time column, a frame column, or one row for each frame.

    Args:
        path: The table.
        video: The video that it describes.
        columns: The user's heading for some roles.
        listing: Finds the depth images that the table names, if it names any.
    """
    sheet = _read_sheet(path, columns)
    footage = Video(video)
    times = _times_from_clock(sheet, footage) if "time" in sheet.roles else _times_from_frames(sheet, footage)
    drive = drive_from_footage(footage, str(path), times, _labels(sheet), sheet.skipped, _stated_positive_left(sheet))

    def read_depth() -> Iterator[Frame]:
        return read_depth_files(_find_images(sheet, "depth", listing), times)

    return replace(drive, depth=read_depth) if "depth" in sheet.roles else drive


def _times_from_clock(sheet: Sheet, video: Video) -> Array:
    """Return the time column in seconds from the video's first frame."""
    duration = video.duration()
    times = _read_seconds(sheet, duration)
    known = times[np.isfinite(times)]
    if not duration or not len(known) or known.min() <= duration:
        return times
    # All times lie after the video's end, so they are on another clock, such as the date. The first row can be taken
    # as the first frame only if the table and the video are about equally long.
    span = np.ptp(known)
    tolerance = min(0.4 * duration, max(1.0, 0.02 * duration))
    require(
        abs(span - duration) < tolerance,
        f"{sheet.path}: its times do not count from the start of {video.path.name} and span {span:.1f} s, "
        f"against the video's {duration:.1f} s; give them in seconds from the first frame",
    )
    return np.asarray(times - known.min())


def _times_from_frames(sheet: Sheet, video: Video) -> Array:
    """Return the time of the frame that each row describes, by the frame column or else by the row's position."""
    frame_times = np.array([frame.time for frame in video.frames(width=16)])
    if "frame" in sheet.roles:
        frame_numbers = sheet.numbers("frame")
    else:
        require(
            sheet.length == len(frame_times) and not sheet.skipped.total(),
            f"{sheet.path}: has no time column, and {sheet.length} rows for {len(frame_times)} frames; "
            "name it with --columns time=NAME",
        )
        frame_numbers = np.arange(sheet.length)
    return np.asarray(np.interp(frame_numbers, np.arange(len(frame_times)), frame_times, left=np.nan, right=np.nan))


def read_image_log(path: Path, columns: Mapping[str, str], listing: Listing) -> Drive:
    """Read a table that names an image in each row. Without a time column, the images' names may give the times.

    Args:
        path: The table.
        columns: The user's heading for some roles.
        listing: Finds the images that the table names.
    """
    sheet = _read_sheet(path, columns)
    image_role = "image" if "image" in sheet.roles else "frame"
    if image_role not in sheet.roles:
        raise NotALog(
            f"{path}: has no video of the same name beside it, and no image column; name one with --columns image=NAME"
        )
    images = _find_images(sheet, image_role, listing)
    if "time" in sheet.roles:
        timestamps = _read_seconds(sheet)
    else:
        timestamps = np.array([time_in_name(image) if image else None for image in images], float)
    rows = _front_camera_rows(images)
    if is_out_of_order(timestamps[rows]):
        rows = rows[np.argsort(timestamps[rows], kind="stable")]

    def images_in_order(role: str) -> list[Path | None]:
        files = _find_images(sheet, role, listing)
        return [files[row] for row in rows]

    sides = {side: images_in_order(side) for side in _SIDE_CAMERAS if side in sheet.roles}
    is_udacity = len(sides) == 2 and path.stem.lower() == "driving_log"
    is_sully_chen = path.name.lower() == "data.txt"
    return drive_from_images(
        path,
        images=[images[row] for row in rows],
        timestamps=timestamps[rows].tolist(),
        labels={name: values[rows] for name, values in _labels(sheet).items()},
        skipped=sheet.skipped,
        positive_left=False if is_udacity or is_sully_chen else _stated_positive_left(sheet),
        fps=_SULLY_CHEN_FPS if is_sully_chen else ASSUMED_FPS,
        sides=sides,
        depths=images_in_order("depth") if "depth" in sheet.roles else None,
    )


def _front_camera_rows(images: Sequence[Path | None]) -> Array:
    """Return the indices of all rows but those of other cameras, which some tables list in turn, each in its folder."""
    folders = dict.fromkeys(image.parent for image in images if image)  # Distinct, in order.
    centre = next((folder for folder in folders if folder.name.lower() in ("center", "centre")), None)
    if centre is None:
        return np.arange(len(images))
    return np.array([row for row, image in enumerate(images) if image is None or image.parent == centre], int)


def _labels(sheet: Sheet) -> dict[str, Array]:
    """Return the output and state columns as numbers."""
    return {role: sheet.numbers(role) for role in sheet.roles if role in OUTPUTS or role.startswith(STATE_PREFIX)}


def _stated_positive_left(sheet: Sheet) -> bool | None:
    """Return whether a `positive` column says that positive steering turns left, or None if it does not say."""
    directions = {cell.casefold() for cell in sheet.cells("positive")} - {""}
    if directions == {"left"}:
        return True
    if directions == {"right"}:
        return False
    return None


def _read_seconds(sheet: Sheet, video_seconds: float | None = None) -> Array:
    """Return the time column in seconds. If its unit is unknown, take the largest that puts rows under 2 s apart."""
    clock = read_clock(sheet)
    if clock.unit:
        return clock.ticks * clock.unit
    # Steps of one may be seconds or milliseconds; only then does the video's length decide.
    total_ticks = clock.step * np.isfinite(clock.ticks).sum()
    is_too_long_for_seconds = video_seconds and total_ticks > 30 * video_seconds
    max_step_seconds = 1 if is_too_long_for_seconds else 2
    plausible_units = (unit for unit in UNSTATED_UNITS if clock.step * unit < max_step_seconds)
    return clock.ticks * next(plausible_units, 1.0)


def _find_images(sheet: Sheet, role: str, listing: Listing) -> list[Path | None]:
    """Return the image that each cell of a column names, or None where there is no such file."""
    folder = sheet.path.parent
    return [listing.find_image(folder, cell) for cell in sheet.cells(role)]


def _read_sheet(path: Path, columns: Mapping[str, str]) -> Sheet:
    """Load a table that has a steering column, with or without a header."""
    table = read_table(path)
    if not table.length:
        raise NotALog(f"{path}: is empty")
    sheet = find_header(path, table, columns, ALIASES, lambda roles: "steering" in roles)
    if sheet is not None:
        return sheet
    header, rows = _guess_missing_header(table)
    roles = find_roles(header, {}, str(path))
    return make_sheet(path, table, header, rows, roles, columns)


def _guess_missing_header(table: Table) -> tuple[list[str], Iterator[list[str]]]:
    """Recognise one of the layouts that have no header, and return a header for it and the rows of data."""
    top_rows = list(islice(table.rows(), MAX_HEADER_SEARCH_ROWS))
    for index, row in enumerate(top_rows):
        rows_from_here = islice(table.rows(), index, None)
        if _is_udacity_row(row):
            return list(_UDACITY_HEADER), rows_from_here
        if _SULLY_CHEN_LINE.fullmatch(",".join(row)):
            return ["image", "steering", "time"], _split_sully_chen_rows(rows_from_here)
        if _is_image_and_steering_row(row, table):
            has_unknown_header = index > 0 and count_filled(top_rows[index - 1]) == 2
            if has_unknown_header:
                break
            return ["image", "steering"], rows_from_here
    likely_header = max(top_rows[:10], key=count_filled)
    headings = ", ".join(likely_header)[:200]
    raise NotALog(f"{table.path}: has no steering column among {headings}; name it with --columns steering=NAME")


def _is_udacity_row(row: list[str]) -> bool:
    """Return whether `row` is wide enough and starts with a centre image, and a left image or an empty cell."""
    return len(row) >= len(_UDACITY_HEADER) and _names_image(row[0]) and (_names_image(row[1]) or not row[1])


def _is_image_and_steering_row(row: list[str], table: Table) -> bool:
    if count_filled(row) != 2:
        return False
    is_image_or_number = _names_image(row[0]) or row[0].isdecimal()
    return is_image_or_number and bool(np.isfinite(table.number(row[1])))


def _split_sully_chen_rows(rows: Iterable[list[str]]) -> Iterator[list[str]]:
    """Split each row again, into image, steering and time, as the format separates by both a space and a comma."""
    for row in rows:
        match = _SULLY_CHEN_LINE.fullmatch(",".join(row))
        yield list(match.groups("")) if match else [""]


def _names_image(cell: str) -> bool:
    return PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES
