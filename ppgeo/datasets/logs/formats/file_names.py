"""Reads folders of images that carry their labels in their names.

- PiCar: `<video>_<frame>_<degrees>.png`, the frames of a video with the servo's angle. 90 is straight on.
- JetBot: `xy_<x>_<y>_<uuid>.jpg`, and JetRacer without the `xy_`. Each is a still, with the point to head for.
"""

import logging
import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path, PureWindowsPath

import numpy as np

from ppgeo.datasets.footage.sequence import ASSUMED_FPS, has_image_suffix, time_in_name
from ppgeo.datasets.logs.drive import Drive, drive_from_images
from ppgeo.datasets.logs.search import Candidate, Search
from ppgeo.datasets.tables.header import has_table_suffix
from ppgeo.datasets.tables.table import peek_rows
from ppgeo.imaging.arrays import Array

log = logging.getLogger(__name__)
_PICAR_NAME = re.compile(r"(?P<video>.+)_(?P<frame>\d{1,9})_(?P<angle>\d{1,3})")
_JETBOT_NAME = re.compile(
    r"(xy_)?(?P<x>-?\d{1,4})_(?P<y>-?\d{1,4})_(?P<uuid>[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12})", re.IGNORECASE
)
_STRAIGHT_DEGREES = 90
_OLD_JETBOT_SCALE = 100
"""Older JetBot notebooks scale x and y from 0 to this, whatever the size of the image."""
_SECONDS_BETWEEN_STILLS = 10.0
"""Far enough apart that no two stills are taken for neighbouring frames of a video."""

type _Named = list[tuple[Path, re.Match[str]]]
"""Images, each with the parts of its name."""


def find(search: Search) -> Iterator[Candidate]:
    """Yield the frames of each PiCar video and each folder of JetBot stills, unless a table labels those images."""
    if search.path.is_file():
        return
    for folder, files in search.folders.items():
        images = list(filter(has_image_suffix, files))
        videos = defaultdict(list)
        for image, match in _match_names(images, _PICAR_NAME):
            videos[match["video"]].append((image, match))
        logs = []
        for video, frames in videos.items():
            if _is_picar_video(frames):
                logs.append((frames, partial(read_picar, frames, str(folder / video) if len(videos) > 1 else None)))
        if stills := _match_names(images, _JETBOT_NAME):
            logs.append((stills, partial(read_jetbot, stills)))

        listed = _names_in_tables(folder, search) if logs else set()
        for named, read in logs:
            if not any(image.name in listed for image, _ in named):
                yield Candidate([image for image, _ in named], read)


def _match_names(images: Sequence[Path], pattern: re.Pattern[str]) -> _Named:
    return [(image, match) for image in images if (match := pattern.fullmatch(image.stem))]


def _numbers(named: _Named, part: str) -> Array:
    return np.array([int(match[part]) for _, match in named], float)


def _is_picar_video(frames: _Named) -> bool:
    """Return whether names hold frame numbers and servo angles, and not a date, a size or the place of a tile."""
    numbers = _numbers(frames, "frame")
    angles = _numbers(frames, "angle")
    if len(frames) < 2 or len(np.unique(numbers)) < len(numbers) or angles.max() > 2 * _STRAIGHT_DEGREES:
        return False
    is_near_straight = abs(np.median(angles) - _STRAIGHT_DEGREES) <= _STRAIGHT_DEGREES / 2
    is_steered = np.ptp(angles) > 0 or angles[0] == _STRAIGHT_DEGREES
    return bool(is_near_straight and is_steered) and not all(time_in_name(image) for image, _ in frames)


def _names_in_tables(folder: Path, search: Search) -> set[str]:
    """Return the file names at the top of the tables in `folder` and the one above it."""
    files = search.folders[folder] + search.folders.get(folder.parent, [])
    rows = chain.from_iterable(map(peek_rows, filter(has_table_suffix, files)))
    return {PureWindowsPath(cell).name for cell in chain.from_iterable(rows)}


def read_picar(frames: _Named, name: str | None) -> Drive:
    """Read the frames of one video, timed by their numbers at `ASSUMED_FPS`. More than 90 degrees is right."""
    frames = sorted(frames, key=lambda frame: int(frame[1]["frame"]))
    images = [image for image, _ in frames]
    numbers = _numbers(frames, "frame")
    drive = drive_from_images(
        images[0].parent,
        images,
        timestamps=(numbers / ASSUMED_FPS).tolist(),
        labels={"steering": _numbers(frames, "angle")},
        skipped=Counter(),
        positive_left=False,
        numbers=numbers,
        name=name,
    )
    return replace(drive, columns={"time": "file name", "steering": "file name"}, steering_unit="servo degrees")


def read_jetbot(stills: _Named) -> Drive:
    """Read a folder of stills. The steering runs from -1 for a target at the left edge to 1 at the right edge."""
    # In the order of their names, the stills would be sorted by their labels, and so would a split of them.
    stills = sorted(stills, key=lambda still: uuid.UUID(still[1]["uuid"]).time)
    images = [image for image, _ in stills]
    folder = images[0].parent
    drive = drive_from_images(
        folder,
        images,
        timestamps=[number * _SECONDS_BETWEEN_STILLS for number in range(len(images))],
        labels={"steering": _numbers(stills, "x")},
        skipped=Counter(),
        positive_left=False,
    )
    x = drive.labels["steering"]
    _, width = drive.footage.size
    if _has_old_scale(x, _numbers(stills, "y"), width):
        log.warning("%s: took x to run from 0 to 100, as older JetBot code writes it, and not to count pixels", folder)
        width = _OLD_JETBOT_SCALE
    return replace(
        drive,
        labels={"steering": 2 * x / width - 1},
        columns={"steering": "file name"},
        steering_unit="target's place in the image",
        are_stills=True,
    )


def _has_old_scale(x: Array, y: Array, width: int) -> bool:
    """Return whether targets fit a scale from 0 to 100 better than the pixels of images of this `width`."""
    if max(x.max(), y.max()) > _OLD_JETBOT_SCALE:
        return False
    if width <= _OLD_JETBOT_SCALE:
        return bool(x.max() > width)
    middle = np.median(x)
    return bool(abs(middle - _OLD_JETBOT_SCALE / 2) < abs(middle - width / 2))
