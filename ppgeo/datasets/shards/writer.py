"""Writes one recording's frames as WebDataset tar files, and notes in its index where each one lands.

A frame is three members of a tar file: its JPEG, its corner tracks, and a little JSON for other tools.
"""

import io
import json
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ppgeo.core.files import atomic
from ppgeo.datasets.shards.index import checksum
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import encode

FRAMES_PER_SHARD = 10_000


def write_shards(
    folder: Path, identifier: str, index: Array, load_frame: Callable[[int], tuple[Image, Array]]
) -> list[str]:
    """Write a frame for each row of `index`, and return the names of the tar files.

    Args:
        folder: The shards folder.
        identifier: The recording's id, with which the names of the files and of their members start.
        index: (N,) records of `INDEX_ROW`. Their locations and checksums are filled in, in place.
        load_frame: Returns the RGB image and the float32 tracks (MAX_TRACKS, 4) for the number of a row.
    """
    names: list[str] = []
    for shard, start in enumerate(range(0, len(index), FRAMES_PER_SHARD)):
        name = f"{identifier}-{shard:04}.tar"
        with atomic(folder / name) as partial, tarfile.open(partial, "w", format=tarfile.USTAR_FORMAT) as archive:
            for number, row in enumerate(index[start : start + FRAMES_PER_SHARD], start):
                image, tracks = load_frame(number)
                row["shard"] = shard
                key = f"{identifier}-{number:08}"
                _add_image_and_tracks(archive, key, row, image, tracks)
                metadata = {"recording": identifier, "time": float(row["time"]), "span": int(row["span"])}
                _add_member(archive, f"{key}.json", json.dumps(metadata).encode())
        names.append(name)
    return names


def _add_image_and_tracks(archive: tarfile.TarFile, key: str, row: Any, image: Image, tracks: Array) -> None:
    """Append both to `archive`, and fill in their offsets and their checksum in the index `row`."""
    jpeg = encode(image)
    row["image_bytes"] = len(jpeg)
    row["image_offset"] = _add_member(archive, f"{key}.jpg", jpeg)

    npy_file = io.BytesIO()
    np.save(npy_file, tracks)
    header_bytes = npy_file.tell() - tracks.nbytes
    row["tracks_offset"] = _add_member(archive, f"{key}.tracks.npy", npy_file.getvalue()) + header_bytes

    # Last, since it covers the other columns.
    row["checksum"] = checksum(row, jpeg, tracks.tobytes())


def _add_member(archive: tarfile.TarFile, name: str, data: bytes) -> int:
    """Append a file to `archive`, and return the offset of its content."""
    member = tarfile.TarInfo(name)
    member.size = len(data)
    offset = archive.offset + tarfile.BLOCKSIZE
    archive.addfile(member, io.BytesIO(data))
    return offset
