"""Reads the recordings of OpenBot, a robot that a phone drives.

A recording has the folders `images`, with `<frame>_crop.jpeg` or `<frame>_preview.jpeg`, and `sensor_data`. There,
`rgbFrames.txt` gives the time of each frame, and `ctrlLog.txt` the commands to the left and the right motors.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.datasets.logs.drive import Drive, drive_from_images
from ppgeo.datasets.logs.formats.wheels import read_wheel_labels
from ppgeo.datasets.logs.listing import Listing
from ppgeo.datasets.logs.search import Candidate, Search
from ppgeo.datasets.tables.clock import read_clock, to_seconds
from ppgeo.datasets.tables.columns import ALIASES
from ppgeo.datasets.tables.header import Sheet, find_header, has_table_suffix
from ppgeo.datasets.tables.table import read_table
from ppgeo.imaging.arrays import Array

_COMMANDS = "ctrllog"
_FRAMES = "rgbframes"
_IMAGE_KINDS = ("crop", "preview")
"""The images that the app can save for each frame, best first: its own policies see the crop."""


def find(search: Search) -> Iterator[Candidate]:
    """Yield each recording. It claims all of `sensor_data`, where training scripts leave tables of the same labels."""
    for folder, files in search.folders.items():
        if not any(file.stem.lower() in (_COMMANDS, _FRAMES) for file in files):
            continue
        tables = {file.stem.lower(): file for file in sorted(folder.iterdir()) if has_table_suffix(file)}
        if _COMMANDS in tables and _FRAMES in tables:
            read = partial(read_openbot, tables[_FRAMES], tables[_COMMANDS], search.columns, search.listing)
            yield Candidate(files, read)


def read_openbot(frames_path: Path, commands_path: Path, columns: Mapping[str, str], listing: Listing) -> Drive:
    """Read one recording. Each frame gets the latest command before it, as commands are logged when they change.

    The steering is the right motor's value minus the left one's, and the throttle is their mean.
    """
    frames = find_header(frames_path, read_table(frames_path), {}, ALIASES, lambda roles: "frame" in roles)
    if frames is None:
        raise UserError(f"{frames_path}: has no header with a timestamp and a frame")
    commands = read_wheel_labels(commands_path, columns)
    frame_times = _read_times(frames)
    command_times = _read_times(commands.sheet)
    command_rows = _rows_in_order(command_times)
    rows = _rows_in_order(frame_times)
    skipped = frames.skipped + commands.sheet.skipped
    skipped["unreadable time"] += frames.length - len(rows) + commands.sheet.length - len(command_rows)
    require(
        frame_times[rows[0]] - command_times[command_rows[-1]] < 3600,
        f"{commands_path}: its last command is over an hour before the first frame, so they are on different clocks",
    )

    latest = np.searchsorted(command_times[command_rows], frame_times[rows], "right") - 1
    skipped["before the first command"] += int((latest < 0).sum())
    rows = rows[latest >= 0]
    label_rows = command_rows[latest[latest >= 0]]
    labels = {"throttle" if key == "speed" else key: values[label_rows] for key, values in commands.values.items()}

    sensor_folder = frames_path.parent
    recording = sensor_folder.parent if sensor_folder.name not in ("", "..") else sensor_folder.resolve().parent
    numbers = frames.numbers("frame")[rows]
    images = _find_images(recording, numbers, listing)
    drive = drive_from_images(
        recording, images, frame_times[rows].tolist(), labels, skipped, commands.positive_left, numbers=numbers
    )
    drive = commands.describe(drive)
    return replace(drive, columns={**drive.columns, "frame": frames.heading("frame")})


def _read_times(sheet: Sheet) -> Array:
    """Return the time of each row in seconds, NaN where unreadable. The app counts nanoseconds."""
    require(sheet.length, f"{sheet.path}: has no rows under its header")
    require("time" in sheet.roles, f"{sheet.path}: has no timestamp column")
    clock = read_clock(sheet)
    seconds = to_seconds(replace(clock, unit=clock.unit or 1e-9))
    distinct = len(np.unique(seconds[np.isfinite(seconds)]))
    require(
        distinct >= sheet.length / 2,
        f"{sheet.path}: has {distinct} distinct times in {sheet.length} rows; a spreadsheet may have rounded them",
    )
    return seconds


def _rows_in_order(times: Array) -> Array:
    """Return the indices of the rows that have a time, sorted by it."""
    return np.argsort(times, kind="stable")[: np.isfinite(times).sum()]


def _find_images(recording: Path, numbers: Array, listing: Listing) -> list[Path | None]:
    """Return the image of each frame number. All are of one kind, as the kinds differ in size."""
    choices = []
    for kind in _IMAGE_KINDS:
        choices.append([listing.find_image(recording, f"{number:.0f}_{kind}") for number in numbers])
    return next(filter(any, choices), choices[0])
