"""Writes one recording's frames as WebDataset tar files, noting where each lands."""

import io
import json
import tarfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ppgeo.core.files import atomic
from ppgeo.datasets.shards.index import checksum
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import encode

FRAMES_PER_SHARD = 10_000


def write_shards(
    folder: Path, identifier: str, index: Array, sample: Callable[[int], tuple[Image, Array]]
) -> list[str]:
    """Stores the image and tracks that `sample` gives for each row of `index`, and fills in their places."""
    names: list[str] = []
    for start in range(0, len(index), FRAMES_PER_SHARD):
        names.append(f"{identifier}-{len(names):04}.tar")
        with ExitStack() as stack:
            partial = stack.enter_context(atomic(folder / names[-1]))
            archive = stack.enter_context(tarfile.open(partial, "w", format=tarfile.USTAR_FORMAT))
            for number, row in enumerate(index[start : start + FRAMES_PER_SHARD], start):
                image, tracks = sample(number)
                key, jpeg, array = f"{identifier}-{number:08}", encode(image), io.BytesIO()
                np.save(array, tracks)
                about = {"recording": identifier, "time": float(row["time"]), "span": int(row["span"])}
                row["shard"], row["image_bytes"] = len(names) - 1, len(jpeg)
                row["image_offset"] = _add(archive, f"{key}.jpg", jpeg)
                row["tracks_offset"] = (
                    _add(archive, f"{key}.tracks.npy", array.getvalue()) + array.tell() - tracks.nbytes
                )
                row["checksum"] = checksum(row, jpeg, tracks.tobytes())
                _add(archive, f"{key}.json", json.dumps(about).encode())
    return names


def _add(archive: tarfile.TarFile, name: str, data: bytes) -> int:
    """Returns the offset of the member's content."""
    member = tarfile.TarInfo(name)
    member.size = len(data)
    offset = archive.offset + tarfile.BLOCKSIZE
    archive.addfile(member, io.BytesIO(data))
    return offset
