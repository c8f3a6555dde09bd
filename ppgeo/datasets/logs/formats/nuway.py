"""nUWAy shuttle logs: a pickled NumPy record for each frame."""

import pickle
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ppgeo.datasets.footage.sequence import ASSUMED_FPS
from ppgeo.datasets.logs.drive import Drive, image_drive
from ppgeo.imaging.arrays import Image
from ppgeo.imaging.images import to_rgb

_FOLDER = re.compile(r"(.+)_\d+-\d+")
_INDEX = re.compile(r"_(\d+)(?:_|$)")
_ALLOWED = {"_reconstruct", "scalar", "ndarray", "dtype", "_frombuffer"}
_MODULES = re.compile(r"numpy(\._?core\.(multiarray|numeric))?")


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not (_MODULES.fullmatch(module) and name in _ALLOWED):
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
        return super().find_class(module.replace(".core.", "._core."), name)


def bag_of(file: Path) -> str | None:
    """The name of the bag that `file` is a record of, if it is one."""
    match = _FOLDER.fullmatch(file.absolute().parent.name)
    return match[1] if match and file.suffix == ".npy" and _INDEX.search(file.stem) else None


def read_nuway(files: Sequence[Path]) -> Drive:
    """`files` are one bag's records, from any of its behaviour folders."""
    by_index = sorted({int(_INDEX.findall(file.stem)[0]): file for file in files}.items())
    commands = np.array([record[1:] if (record := _record(file)) else (np.nan, np.nan) for _, file in by_index])
    return image_drive(
        by_index[0][1].parent,
        [file for _, file in by_index],
        [index / ASSUMED_FPS for index, _ in by_index],
        {"steering": commands[:, 1], "speed": commands[:, 0]},
        Counter(),
        positive_left=True,
        load=lambda file: record[0] if (record := _record(file)) else None,
    )


def _record(path: Path) -> tuple[Image, float, float] | None:
    """The front image, speed and steering; None for a damaged file, or one that holds more than arrays."""
    try:
        with path.open("rb") as file:
            major, _ = np.lib.format.read_magic(file)
            (np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0)(file)
            slots = _ArraysOnly(file).load()
        speed, steering = slots[{3: 1, 5: 1, 8: 2, 10: 2}[len(slots)] :][:2]
        if len(slots) == 10:
            speed, steering = (old if new is None else new for old, new in ((speed, slots[8]), (steering, slots[9])))
        image = np.asarray(slots[0])
        if image.dtype != np.uint8:
            image = (image * (255 if image.max() <= 1 else 1)).round().astype(np.uint8)
        return to_rgb(image), float(speed), float(steering)
    except Exception:  # A damaged pickle raises almost anything.
        return None
