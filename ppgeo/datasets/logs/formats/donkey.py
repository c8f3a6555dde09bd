"""Reads Donkey Car logs, which are called tubs.

A tub is a folder with a JSON record and an image for each frame. Version 1 has a `record_N.json` file for each record,
beside the images, and an `exclude.json` that lists the records that the user deleted. Version 2 has one record a line
in `catalog_N.catalog` files, an `images` folder, and that list in `manifest.json`.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.files import natural_key, visible
from ppgeo.datasets.logs.drive import FULL_LOCK, Drive, drive_from_images
from ppgeo.datasets.logs.search import Candidate, Search
from ppgeo.datasets.tables.columns import STATE_PREFIX

DONKEY_FPS = 20.0
"""The default rate of Donkey Car's drive loop, assumed for tubs without usable timestamps."""
_IMAGE_KEY = "cam/image_array"
_INDEX_KEY = "_index"
_AUTOPILOT_MODES = ("local", "local_angle")
"""The modes in which the user's stick was not steering the car."""

_Record = dict[str, Any]


def find(search: Search) -> Iterator[Candidate]:
    """Yield each tub. The user may name a tub by its folder or by any of its catalogs or JSON files."""
    if search.path.is_file() and search.path.suffix not in (".json", ".catalog"):
        return
    for folder, files in search.folders.items():
        if files and is_tub(folder):
            yield Candidate(files, partial(read_tub, folder, search.columns))


def is_tub(folder: Path) -> bool:
    """Return whether `folder` is a tub of either version."""
    return any(folder.glob("catalog_*.catalog")) or any(folder.glob("record_*.json"))


def read_tub(folder: Path, columns: Mapping[str, str]) -> Drive:
    """Read a tub, without the records that are broken, deleted or driven by the autopilot.

    Args:
        folder: The tub.
        columns: The user's record key for some roles. Only the state roles are used, as Donkey Car fixes the rest.
    """
    catalogs = sorted(visible(folder.glob("*.catalog")), key=natural_key)
    records, skipped = _read_usable_records(folder, catalogs)

    image_folder = folder / "images" if catalogs else folder
    images = [image_folder / Path(str(record[_IMAGE_KEY])).name for record in records]
    indexes = np.array([_to_float(record.get(_INDEX_KEY)) for record in records])
    time_key = "_timestamp_ms" if any("_timestamp_ms" in record for record in records) else "milliseconds"
    timestamps = np.array([_to_float(record.get(time_key)) for record in records]) / 1000
    if np.isnan(timestamps).all():  # The indexes still show where records were left out.
        time_key = _INDEX_KEY if catalogs else "file name"
        timestamps = indexes / DONKEY_FPS

    record_keys = {"steering": "user/angle", "throttle": "user/throttle"}
    record_keys |= {role: key for role, key in columns.items() if role.startswith(STATE_PREFIX)}
    labels = {}
    for role, key in record_keys.items():
        labels[role] = np.array([_to_float(record.get(key)) for record in records])
    drive = drive_from_images(
        folder, images, timestamps.tolist(), labels, skipped, positive_left=False, fps=DONKEY_FPS, numbers=indexes
    )
    label_keys = {role: record_keys[role] for role in drive.labels}
    return replace(drive, columns={"time": time_key, "image": _IMAGE_KEY, **label_keys}, steering_unit=FULL_LOCK)


def _read_usable_records(folder: Path, catalogs: Sequence[Path]) -> tuple[list[_Record], Counter[str]]:
    """Return the records to learn from, and the number of the others by cause."""
    texts = [line for catalog in catalogs for line in catalog.read_bytes().splitlines() if line.strip()]
    all_records = map(_parse_record, texts)
    if not texts:
        all_records = map(_read_record_file, sorted(folder.glob("record_*.json"), key=natural_key))
    deleted = _read_deleted_indexes(folder / "manifest.json") | _read_excluded_indexes(folder / "exclude.json")
    records = []
    skipped: Counter[str] = Counter()
    for record in all_records:
        if _IMAGE_KEY not in record:
            skipped["broken record"] += 1
        elif _to_float(record.get(_INDEX_KEY)) in deleted:
            skipped["deleted"] += 1
        elif record.get("user/mode") in _AUTOPILOT_MODES:
            skipped["driven by the autopilot"] += 1
        else:
            records.append(record)
    return records, skipped


def _read_deleted_indexes(manifest: Path) -> set[float]:
    deleted: set[float] = set()
    lines = manifest.read_bytes().splitlines() if manifest.is_file() else []
    for line in lines:
        indexes = _parse_record(line).get("deleted_indexes")
        if isinstance(indexes, list):
            deleted.update(map(_to_float, indexes))
    return deleted


def _read_excluded_indexes(path: Path) -> set[float]:
    """Read a version 1 tub's list of deleted records. A damaged list is refused, as it would bring them all back."""
    if not path.is_file():
        return set()
    try:
        indexes = json.loads(path.read_bytes().strip() or b"[]")
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: is not a list of record numbers ({first_line(error)})") from error
    is_valid = isinstance(indexes, list) and all(str(index).isdecimal() for index in indexes)
    require(is_valid, f"{path}: is not a list of record numbers")
    return {float(str(index)) for index in indexes}


def _read_record_file(path: Path) -> _Record:
    """Read a record of version 1, whose index is in the name of its file."""
    number = path.stem.removeprefix("record_")
    return _parse_record(path.read_bytes()) | {_INDEX_KEY: int(number) if number.isdecimal() else None}


def _parse_record(text: bytes) -> _Record:
    """Parse a JSON object. Anything else, such as a line that a power cut ended early, gives an empty record."""
    try:
        record = json.loads(text)
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def _to_float(value: object) -> float:
    """Convert a JSON number or boolean to a float, and anything else to NaN."""
    if not isinstance(value, int | float):
        return float("nan")  # Not `math.nan`: a set finds that one object in itself, so it could count as deleted.
    number = int(value) if isinstance(value, bool) else value
    # Through text, as a whole number too large for a float then gives infinity instead of an error.
    return float(str(number))
