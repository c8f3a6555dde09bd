"""Donkey Car tubs, versions 1 and 2."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ppgeo.core.files import natural_key, visible
from ppgeo.datasets.logs.drive import Drive, image_drive
from ppgeo.datasets.tables.columns import STATE_PREFIX

LOOP_HERTZ = 20.0


def is_tub(folder: Path) -> bool:
    return any(folder.glob("catalog_*.catalog")) or any(folder.glob("record_*.json"))


def read_tub(folder: Path, columns: Mapping[str, str]) -> Drive:
    catalogs = sorted(visible(folder.glob("*.catalog")), key=natural_key)
    texts = [line for catalog in catalogs for line in catalog.read_bytes().splitlines() if line.strip()]
    texts = texts or [file.read_bytes() for file in sorted(folder.glob("record_*.json"), key=natural_key)]
    manifest = folder / "manifest.json"
    lines = manifest.read_bytes().splitlines() if manifest.is_file() else []
    deleted = {_number(index) for line in lines for index in _listed(_record(line).get("deleted_indexes"))}
    records, skipped = [], Counter[str]()
    for record in map(_record, texts):
        if "cam/image_array" not in record:
            skipped["broken record"] += 1
        elif _number(record.get("_index")) in deleted:
            skipped["deleted"] += 1
        elif record.get("user/mode") in ("local", "local_angle"):  # The user's stick was not steering.
            skipped["driven by the autopilot"] += 1
        else:
            records.append(record)
    images = folder / "images" if catalogs else folder
    keys = {"steering": "user/angle", "throttle": "user/throttle"}
    keys |= {role: key for role, key in columns.items() if role.startswith(STATE_PREFIX)}
    return image_drive(
        folder,
        [images / Path(str(record["cam/image_array"])).name for record in records],
        [_number(record.get("_timestamp_ms", record.get("milliseconds"))) / 1000 for record in records],
        {name: np.array([_number(record.get(key)) for record in records]) for name, key in keys.items()},
        skipped,
        positive_left=False,
        fps=LOOP_HERTZ,
    )


def _record(text: bytes) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _number(value: object) -> float:
    # Through text, as a whole number too large for a float then gives infinity instead of an error.
    return float(str(+value)) if isinstance(value, int | float) else float("nan")
