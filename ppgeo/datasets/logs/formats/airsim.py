"""Reads the recordings of the AirSim simulator: `airsim_rec.txt` beside an `images` folder.

A row may name several images, separated by semicolons: one for each camera and each type of image, such as the scene
or its segmentation. Their names are `img_[<vehicle>_]<camera>_<type>_<time>`. Each vehicle has its own rows.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.datasets.logs.drive import FULL_LOCK, Drive, NotALog
from ppgeo.datasets.logs.from_table.images import drive_from_rows
from ppgeo.datasets.logs.from_table.labels import TableLabels, read_label_columns
from ppgeo.datasets.logs.search import Candidate, Search
from ppgeo.datasets.tables.columns import ALIASES
from ppgeo.datasets.tables.header import Sheet, find_header, has_table_suffix
from ppgeo.datasets.tables.table import read_table

_ALIASES = {**ALIASES, "vehicle": ("vehiclename",)}
_IMAGE_NAME = re.compile(r"img_(?P<camera>.*)_(?P<type>\d+)_\d+", re.IGNORECASE)
_SCENE_TYPE = 0
_FRONT_CAMERA = re.compile(r"(^|_)(0|front|front_?cent(er|re)|)$", re.IGNORECASE)
"""The end of the name of the camera that looks straight ahead. AirSim's default camera has no name."""


def find(search: Search) -> Iterator[Candidate]:
    """Yield each vehicle of each recording."""
    if search.path.is_file() and not has_table_suffix(search.path):
        return
    for files in search.folders.values():
        for file in files:
            if has_table_suffix(file) and "airsim_rec" in file.stem.lower():
                for vehicle in _list_vehicles(file, search.columns):
                    yield Candidate([file], partial(read_airsim, file, vehicle, search))


def _list_vehicles(path: Path, columns: Mapping[str, str]) -> list[str | None]:
    """Return the names of the vehicles if there are several, and otherwise only None."""
    try:
        counts = Counter(_read_sheet(path, columns).cells("vehicle"))
    except UserError:  # It is raised again when the recording is read.
        return [None]
    # A name in one row alone is that of a row that was cut off, or a note under the table.
    vehicles: list[str | None] = [vehicle for vehicle, count in counts.items() if vehicle and count > 1]
    return vehicles if len(vehicles) > 1 else [None]


def read_airsim(path: Path, vehicle: str | None, search: Search) -> Drive:
    """Read the scene images of one vehicle's front camera, or of all rows if `vehicle` is None. Positive is right."""
    sheet = _read_sheet(path, search.columns)
    rows = np.flatnonzero([vehicle in (None, cell) for cell in sheet.cells("vehicle")])
    scenes = [_scene_images(cell) for cell in sheet.cells("image")]
    cameras = Counter(camera for row in rows for camera in scenes[row])
    require(cameras or not len(rows), f"{path}: names no scene images; record with ImageType 0")
    front = max(cameras, key=lambda camera: (bool(_FRONT_CAMERA.search(camera)), cameras[camera]), default="")
    images = [search.listing.find_image(path.parent, scene.get(front, "")) for scene in scenes]
    labels = TableLabels(sheet, read_label_columns(sheet), FULL_LOCK, positive_left=False)
    return drive_from_rows(labels, images, rows, search.listing, name=vehicle and str(path.parent / vehicle))


def _read_sheet(path: Path, columns: Mapping[str, str]) -> Sheet:
    sheet = find_header(path, read_table(path), columns, _ALIASES, lambda roles: roles.keys() >= {"steering", "image"})
    if sheet is None:
        raise NotALog(f"{path}: has no Steering and ImageFile columns, as the recording of a car has")
    return sheet


def _scene_images(cell: str) -> dict[str, str]:
    """Return the scene images that a cell names, by camera. Old versions write one image, and no camera or type.

    Example:
        >>> _scene_images("img_Car_0_5_170.png;img_Car_0_0_171.png")
        {'car_0': 'img_Car_0_0_171.png'}
    """
    images: dict[str, str] = {}
    for name in filter(None, map(str.strip, cell.split(";"))):
        match = _IMAGE_NAME.fullmatch(PureWindowsPath(name).stem)
        if match is None:
            images.setdefault("", name)
        elif int(match["type"]) == _SCENE_TYPE:
            images[match["camera"].lower()] = name
    return images
