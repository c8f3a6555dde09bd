"""A recording's index: a table of where each stored frame lies in the tar files, and of what is known about it.

With the index, any frame can be read by its offset, without scanning a tar file.
"""

import io
import zlib
from typing import Any

import numpy as np

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.datasets.analysis.tracks import MAX_TRACKS
from ppgeo.imaging.arrays import Array

INDEX_NAME = "index.npy"
TRACK_BYTES = MAX_TRACKS * 4 * np.dtype(np.float32).itemsize
"""The size of one frame's corner tracks, which have four coordinates each."""
_VERSION_1_ROW = np.dtype(
    [
        ("shard", "<i4"),  # Which of the recording's tar files holds the frame.
        ("image_offset", "<i8"),  # Where its JPEG starts in that file, in bytes.
        ("image_bytes", "<i4"),  # The JPEG's length.
        ("tracks_offset", "<i8"),  # Where the numbers of its tracks start, after their .npy header.
        ("time", "<f8"),  # Seconds since the recording began.
        ("span", "<i4"),  # The number of the unbroken run of driving that it belongs to.
        ("guide", "<f4", 5),  # The motion to the next frame of the span, as in `PairMotion`.
        ("confidence", "<f4"),  # How far to trust that motion, from 0 to 1.
    ]
)
INDEX_ROW = np.dtype([*_VERSION_1_ROW.descr, ("checksum", "<u4")])
"""One stored frame. Neighbouring rows of one span are a tracked pair. Format version 1 had no checksum."""


def parse_index(data: bytes, frame_count: int, name: str) -> Array:
    """Parse the content of an index file into its rows.

    Args:
        data: The file's bytes.
        frame_count: How many rows the manifest says that it has.
        name: The file's name, for messages.
    """
    with serialization.reading(name):
        index = np.lib.format.read_array(io.BytesIO(data))
    has_known_columns = index.dtype in (INDEX_ROW, _VERSION_1_ROW)
    require(has_known_columns and index.shape == (frame_count,), f"{name}: does not match the manifest")
    return index


def checksum(row: Any, jpeg: bytes, tracks: bytes) -> int:
    """Return the CRC-32 of a frame's index row, tracks and JPEG.

    Decoding is no test for damage: a damaged JPEG often still decodes, to a wrong picture.
    """
    row_without_checksum = row.tobytes()[: _VERSION_1_ROW.itemsize]
    return zlib.crc32(jpeg, zlib.crc32(row_without_checksum + tracks))


def is_intact(row: Any, jpeg: bytes, tracks: bytes) -> bool:
    """Return whether a frame was read in full and matches the checksum in its index `row`, if that has one."""
    if len(tracks) != TRACK_BYTES:
        return False
    return bool(row.dtype == _VERSION_1_ROW or row["checksum"] == checksum(row, jpeg, tracks))
