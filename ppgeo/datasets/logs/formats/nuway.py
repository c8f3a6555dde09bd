"""Reads the logs of the nUWAy shuttle bus, which have a `.npy` file for each frame.

Each file is a record: a pickled array of objects, with the front image, the speed and the steering among them. The
records were extracted from ROS bags, and sorted by driving behaviour into folders named `<bag>_<first>-<last>`.
All the records of one bag make one drive.
"""

import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppgeo.datasets.footage.sequence import ASSUMED_FPS
from ppgeo.datasets.logs.drive import Drive, drive_from_images
from ppgeo.datasets.logs.search import Candidate, Search
from ppgeo.imaging.arrays import Image
from ppgeo.imaging.images import to_rgb

_FOLDER_NAME = re.compile(r"(.+)_\d+-\d+")
_FRAME_NUMBER = re.compile(r"_(\d+)(?:_|$)")
_ALLOWED_MODULES = re.compile(r"numpy(\._?core\.(multiarray|numeric))?")
_ALLOWED_NAMES = {"_reconstruct", "scalar", "ndarray", "dtype", "_frombuffer"}
_SPEED_POSITION = {3: 1, 5: 1, 8: 2, 10: 2}
"""Where a record holds the speed, by its number of fields. The steering comes right after it."""


class _Record(NamedTuple):
    image: Image
    speed: float
    steering: float


class _ArraysOnlyUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and scalars but no other class, so that a record cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if not (_ALLOWED_MODULES.fullmatch(module) and name in _ALLOWED_NAMES):
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
        return super().find_class(module.replace(".core.", "._core."), name)  # NumPy 2 renamed this package.


def find(search: Search) -> Iterator[Candidate]:
    """Yield the records of each bag, gathered from all of its folders."""
    records_by_bag = defaultdict(list)
    for files in search.folders.values():
        for file in files:
            if bag_name := source_bag_name(file):
                records_by_bag[bag_name].append(file)
    for records in records_by_bag.values():
        yield Candidate(records, partial(read_nuway, records))


def source_bag_name(file: Path) -> str | None:
    """Return the name of the bag that a record was extracted from, or None if `file` is not named like a record.

    Example:
        >>> source_bag_name(Path("turn/campus_30-60/frame_42.npy"))
        'campus'
    """
    match = _FOLDER_NAME.fullmatch(file.absolute().parent.name)
    if match and file.suffix == ".npy" and _FRAME_NUMBER.search(file.stem):
        return match[1]
    return None


def read_nuway(files: Sequence[Path]) -> Drive:
    """Read the records of one bag, from any of its folders. They are timed by their numbers, at `ASSUMED_FPS`."""
    file_by_number = {int(_FRAME_NUMBER.findall(file.stem)[0]): file for file in files}
    numbers = sorted(file_by_number)
    ordered_files = [file_by_number[number] for number in numbers]
    steering = np.full(len(numbers), np.nan)
    speed = np.full(len(numbers), np.nan)
    for row, file in enumerate(ordered_files):
        record = _read_record(file)
        if record is not None:
            steering[row] = record.steering
            speed[row] = record.speed
    drive = drive_from_images(
        ordered_files[0].parent,
        ordered_files,
        timestamps=[number / ASSUMED_FPS for number in numbers],
        labels={"steering": steering, "speed": speed},
        skipped=Counter(),
        positive_left=True,
        load=_read_front_image,
        numbers=np.array(numbers, float),
    )
    return replace(drive, columns={"time": "file name", "steering": "steering", "speed": "speed"})


def _read_front_image(path: Path) -> Image | None:
    record = _read_record(path)
    return None if record is None else record.image


def _read_record(path: Path) -> _Record | None:
    """Read one record. Return None for a damaged file, or one that holds more than arrays and numbers."""
    try:
        fields = _unpickle_npy(path)
        position = _SPEED_POSITION[len(fields)]
        speed = fields[position]
        steering = fields[position + 1]
        if len(fields) == 10:  # The last two fields override the speed and the steering, where they are set.
            speed = speed if fields[8] is None else fields[8]
            steering = steering if fields[9] is None else fields[9]
        image = np.asarray(fields[0])
        if image.dtype != np.uint8:
            scale = 255 if image.max() <= 1 else 1
            image = (image * scale).round().astype(np.uint8)
        return _Record(to_rgb(image), float(speed), float(steering))
    except Exception:  # A damaged pickle raises almost anything.
        return None


def _unpickle_npy(path: Path) -> Any:
    """Load an array of objects safely, by skipping the `.npy` header and unpickling the rest."""
    with path.open("rb") as file:
        major_version, _ = np.lib.format.read_magic(file)
        if major_version == 1:
            np.lib.format.read_array_header_1_0(file)
        else:
            np.lib.format.read_array_header_2_0(file)
        return _ArraysOnlyUnpickler(file).load()
