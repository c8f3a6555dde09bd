"""Logs kept in a table: beside a video, or naming images (the Udacity simulator and Sully Chen's too)."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from ppgeo.datasets.arrays import Array
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.sequence import ASSUMED_FPS, IMAGE_SUFFIXES, time_in_name
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.logs.columns import ALIASES, OUTPUTS, STATE_PREFIX, TIME_UNITS, find_roles, unit_of
from ppgeo.datasets.logs.depth import read_depth_files
from ppgeo.datasets.logs.drive import Drive, NotALog, image_drive, timed_drive
from ppgeo.datasets.logs.sheet import HEADER_ROWS, Sheet, find_header, make_sheet
from ppgeo.datasets.logs.table import Table, clock_seconds, read_table
from ppgeo.errors import require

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
    times = log.numbers("time")
    if np.isfinite(times).sum() <= len(times) / 2:
        return np.array([clock_seconds(cell) for cell in log.cells("time")])
    known = np.unique(times[np.isfinite(times)])
    unit = TIME_UNITS.get(unit_of(log.heading("time")))
    if unit is None and len(known) > 1:
        step = np.median(np.diff(known))
        # Steps of one may be seconds or milliseconds; only then does the video's length decide.
        longest = 1 if span and step * len(known) > 30 * span else 2
        unit = next((candidate for candidate in TIME_UNITS.values() if step * candidate < longest), 1.0)
    return times * (unit or 1.0)


def read_video_log(path: Path, video: Path, columns: Mapping[str, str]) -> Drive:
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
            "frame" in log.roles or (len(log.rows) == len(frame_times) and not log.skipped.total()),
            f"{path}: has no time column, and {len(log.rows)} rows for {len(frame_times)} frames; "
            "name it with --columns time=NAME",
        )
        numbers = log.numbers("frame") if "frame" in log.roles else np.arange(len(log.rows))
        times = np.interp(numbers, np.arange(len(frame_times)), frame_times, np.nan, np.nan)
    drive = timed_drive(footage, str(path), times, _labels(log), log.skipped, _positive_left(log))

    def depth() -> Iterator[Frame]:
        return read_depth_files(list(map(_ImageFinder(path.parent).find, log.cells("depth"))), times)

    return replace(drive, depth=depth) if "depth" in log.roles else drive


def read_image_log(path: Path, columns: Mapping[str, str]) -> Drive:
    log = _read(path, columns)
    role = next((role for role in ("image", "frame") if role in log.roles), None)
    if role is None:
        raise NotALog(
            f"{path}: has no video of the same name beside it, and no image column; name one with --columns image=NAME"
        )
    finder = _ImageFinder(path.parent)
    images = [finder.find(cell) for cell in log.cells(role)]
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
    sides = {side: [finder.find(cell) for cell in log.cells(side)] for side in ("left", "right") if side in log.roles}
    depths = [finder.find(cell) for cell in log.cells("depth")] if "depth" in log.roles else None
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
    if not table.rows:
        raise NotALog(f"{path}: is empty")
    if sheet := find_header(path, table, columns, ALIASES, lambda roles: "steering" in roles):
        return sheet
    header, rows = _without_header(path, table)
    return make_sheet(path, table, header, rows, find_roles(header, {}, str(path)), columns)


def _without_header(path: Path, table: Table) -> tuple[list[str], list[list[str]]]:
    def is_image(cell: str) -> bool:
        return PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES

    for number, row in enumerate(table.rows[:HEADER_ROWS]):
        rows, filled = table.rows[number:], [cell for cell in row if cell]
        if len(row) >= len(_SIMULATOR) and is_image(row[0]) and (is_image(row[1]) or not row[1]):
            return list(_SIMULATOR), rows
        if _SULLY_LINE.fullmatch(",".join(row)):
            matches = [_SULLY_LINE.fullmatch(",".join(other)) for other in rows]
            return ["image", "steering", "time"], [list(match.groups("")) if match else [""] for match in matches]
        if len(filled) == 2 and (is_image(row[0]) or row[0].isdecimal()) and np.isfinite(table.number(row[1])):
            if number and sum(map(bool, table.rows[number - 1])) == 2:
                break  # There is a header, with names we do not know.
            return ["image", "steering"], rows
    widest = max(table.rows[:10], key=lambda row: sum(map(bool, row)))
    raise NotALog(
        f"{path}: has no steering column among {', '.join(widest)[:200]}; name it with --columns steering=NAME"
    )


class _ImageFinder:
    """Finds images beside a table, even where it holds paths from another computer, or bare numbers."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.known: dict[str, Path | None] = {}
        files = (file for pattern in ("*", "*/*") for file in folder.glob(pattern))
        for file in (file for file in files if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")):
            keys = {f"{file.parent.name}/{file.name}", file.name, file.stem, file.stem.lstrip("0") or "0"}
            for key in map(str.casefold, keys):
                self.known[key] = None if key in self.known else file  # A name used twice tells nothing.

    def find(self, cell: str) -> Path | None:
        parts = PureWindowsPath(cell).parts
        if not parts or "\0" in cell or len(parts[-1]) > 255:
            return None
        for key in ("/".join(parts[-2:]), parts[-1]):
            if found := self.known.get(key.casefold()):
                return found
        direct = self.folder / cell.replace("\\", "/")
        return direct if direct.suffix.lower() in IMAGE_SUFFIXES and direct.is_file() else None
