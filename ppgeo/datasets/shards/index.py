"""A recording's index: where each stored frame lies, and what is known about it."""

import io
import zlib
from typing import Any

import numpy as np

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.datasets.analysis.tracks import MAX_TRACKS
from ppgeo.imaging.arrays import Array

INDEX_NAME = "index.npy"
TRACK_BYTES = MAX_TRACKS * 4 * 4
_VERSION_1 = np.dtype(
    [
        ("shard", "<i4"),
        ("image_offset", "<i8"),
        ("image_bytes", "<i4"),
        ("tracks_offset", "<i8"),
        ("time", "<f8"),
        ("span", "<i4"),
        ("guide", "<f4", 5),
        ("confidence", "<f4"),
    ]
)
INDEX = np.dtype([*_VERSION_1.descr, ("checksum", "<u4")])
"""A row per stored frame. Neighbouring rows of one span are a tracked pair; `guide` and
`confidence` describe its motion, as in `PairMotion`."""


def parse_index(data: bytes, frames: int, name: str) -> Array:
    with serialization.reading(name):
        index = np.lib.format.read_array(io.BytesIO(data))
    require(index.dtype in (INDEX, _VERSION_1) and index.shape == (frames,), f"{name}: does not match the manifest")
    return index


def checksum(row: Any, image: bytes, tracks: bytes) -> int:
    """A damaged JPEG often still decodes, to a wrong picture."""
    return zlib.crc32(image, zlib.crc32(row.tobytes()[: _VERSION_1.itemsize] + tracks))


def is_intact(row: Any, image: bytes, tracks: bytes) -> bool:
    return len(tracks) == TRACK_BYTES and (row.dtype == _VERSION_1 or row["checksum"] == checksum(row, image, tracks))
