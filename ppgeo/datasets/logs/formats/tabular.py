"""Logs kept in a table: beside a video, or naming images (the Udacity simulator and Sully Chen's too)."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path, PureWindowsPath

import numpy as np

from ppgeo.core.errors import require
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.sequence import ASSUMED_FPS, IMAGE_SUFFIXES, time_in_name
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.logs.depth import read_depth_files
from ppgeo.datasets.logs.drive import Drive, NotALog, image_drive, timed_drive
from ppgeo.datasets.logs.listing import Listing
from ppgeo.datasets.tables.clock import UNSTATED_UNITS, read_clock
from ppgeo.datasets.tables.columns import ALIASES, OUTPUTS, STATE_PREFIX, find_roles
from ppgeo.datasets.tables.header import HEADER_ROWS, Sheet, find_header, make_sheet
from ppgeo.datasets.tables.table import Table, read_table
from ppgeo.imaging.arrays import Array

_SIMULATOR = ("center", "left", "right", "steering", "throttle", "brake", "speed")
_SULLY_LINE = re.compile(r"(\S+\.(?:jpg|png)) +(\S+?)(?:,(\d{4}-.*))?", re.IGNORECASE)
_SULLY_FPS = 20.0


def _labels(log: Sheet) -> dict[str, Array]:
    return {role: log.numbers(role) for role in log.roles if role in OUTPUTS or role.startswith(STATE_PREFIX)}


def _positive_left(log: Sheet) -> bool | None:
    """Where a column states which way positive steering turns."""
    stated = {cell.casefold() for cell in log.cells("positive")} - {""}
    return stated == {"left"} if stated in ({"left"}, {"right"}) else None


def _seconds(log: Sheet, span: float | None = None) -> Array:
    """The time column. Without a unit in its heading, the one that fits the video's `span`, or a camera's rate."""
    clock = read_clock(log)
    # Steps of one may be seconds or milliseconds; only then does the video's length decide.
    longest = 1 if span and clock.step * np.isfinite(clock.ticks).sum() > 30 * span else 2
    fitting = (unit for unit in UNSTATED_UNITS if clock.step * unit < longest)
    return clock.ticks * (clock.unit or next(fitting, 1.0))


def _images(log: Sheet, role: str, listing: Listing) -> list[Path | None]:
    folder = log.path.parent
    return [listing.find_image(folder, cell) for cell in log.cells(role)]


def read_video_log(path: Path, video: Path, columns: Mapping[str, str], listing: Listing) -> Drive:
    log, footage = _read(path, columns), Video(video)
    if "time" in log.roles:
        duration = footage.duration()
        times = _seconds(log, duration)
        known = times[np.isfinite(times)]
        if duration and len(known) and known.min() > duration:  # Another clock, such as the date.
            require(
                abs(np.ptp(known) - duration) < min(0.4 * duration, max(1.0, 0.02 * duration)),
                f"{path}: its times do not count from the start of {video.name} and span {np.ptp(known):.1f} s, "
                f"against the video's {duration:.1f} s; give them in seconds from the first frame",
            )
            times = times - known.min()
    else:
        frame_times = np.array([frame.time for frame in footage.frames(width=16)])
        require(
            "frame" in log.roles or (log.length == len(frame_times) and not log.skipped.total()),
            f"{path}: has no time column, and {log.length} rows for {len(frame_times)} frames; "
            "name it with --columns time=NAME",
        )
        numbers = log.numbers("frame") if "frame" in log.roles else np.arange(log.length)
        times = np.interp(numbers, np.arange(len(frame_times)), frame_times, np.nan, np.nan)
    drive = timed_drive(footage, str(path), times, _labels(log), log.skipped, _positive_left(log))

    def depth() -> Iterator[Frame]:
        return read_depth_files(_images(log, "depth", listing), times)

    return replace(drive, depth=depth) if "depth" in log.roles else drive


def read_image_log(path: Path, columns: Mapping[str, str], listing: Listing) -> Drive:
    log = _read(path, columns)
    role = next((role for role in ("image", "frame") if role in log.roles), None)
    if role is None:
        raise NotALog(
            f"{path}: has no video of the same name beside it, and no image column; name one with --columns image=NAME"
        )
    images = _images(log, role, listing)
    # Some tables list several cameras in turn, each in its own folder.
    folders = Counter(image.parent for image in images if image)
    centre = next((folder for folder in folders if folder.name.lower() in ("center", "centre")), None)
    stamps = (
        _seconds(log)
        if "time" in log.roles
        else np.array([time_in_name(image) if image else None for image in images], float)
    )
    order = np.array(
        [row for row, image in enumerate(images) if not (centre and image and image.parent != centre)], int
    )
    steps = np.diff(stamps[order])
    if (steps < 0).sum() > 0.2 * len(steps):  # Sorted by something else; a clock set back now and then is not.
        order = order[np.argsort(stamps[order], kind="stable")]
    sides = {side: _images(log, side, listing) for side in ("left", "right") if side in log.roles}
    depths = _images(log, "depth", listing) if "depth" in log.roles else None
    is_simulator, is_sully = len(sides) == 2 and path.stem.lower() == "driving_log", path.name.lower() == "data.txt"
    return image_drive(
        path,
        [images[row] for row in order],
        stamps[order].tolist(),
        {name: values[order] for name, values in _labels(log).items()},
        log.skipped,
        positive_left=False if is_simulator or is_sully else _positive_left(log),
        fps=_SULLY_FPS if is_sully else ASSUMED_FPS,
        sides={side: [files[row] for row in order] for side, files in sides.items()},
        depths=[depths[row] for row in order] if depths else None,
    )


def _read(path: Path, columns: Mapping[str, str]) -> Sheet:
    table = read_table(path)
    if not table.length:
        raise NotALog(f"{path}: is empty")
    if sheet := find_header(path, table, columns, ALIASES, lambda roles: "steering" in roles):
        return sheet
    header, rows = _without_header(path, table)
    return make_sheet(path, table, header, rows, find_roles(header, {}, str(path)), columns)


def _without_header(path: Path, table: Table) -> tuple[list[str], Iterator[list[str]]]:
    def is_image(cell: str) -> bool:
        return PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES

    top = list(islice(table.rows(), HEADER_ROWS))
    for number, row in enumerate(top):
        rows = islice(table.rows(), number, None)
        filled = [cell for cell in row if cell]
        if len(row) >= len(_SIMULATOR) and is_image(row[0]) and (is_image(row[1]) or not row[1]):
            return list(_SIMULATOR), rows
        if _SULLY_LINE.fullmatch(",".join(row)):
            matches = (_SULLY_LINE.fullmatch(",".join(other)) for other in rows)
            return ["image", "steering", "time"], (list(match.groups("")) if match else [""] for match in matches)
        if len(filled) == 2 and (is_image(row[0]) or row[0].isdecimal()) and np.isfinite(table.number(row[1])):
            if number and sum(map(bool, top[number - 1])) == 2:
                break  # There is a header, with names we do not know.
            return ["image", "steering"], rows
    widest = max(top[:10], key=lambda row: sum(map(bool, row)))
    raise NotALog(
        f"{path}: has no steering column among {', '.join(widest)[:200]}; name it with --columns steering=NAME"
    )
