"""Finds recordings that repeat another's footage, which would put validation frames into training."""

from pathlib import Path

import numpy as np

from ppgeo.core import serialization
from ppgeo.datasets.footage.sequence import read_image
from ppgeo.datasets.shards.manifest import Recording
from ppgeo.imaging import signatures
from ppgeo.imaging.arrays import Array
from ppgeo.ingestion.recording import SHEET_FRAMES, SIGNATURES_NAME

_SAMPLES = 16


def superseded(old: list[Recording], new: list[Recording], folder: Path) -> list[tuple[Recording, Recording]]:
    """Return each recording that should not be in the shards `folder`, with the one that takes its place.

    That is one whose footage a longer one holds, or an earlier version of a source that has been edited in place.
    A source that keeps its name but shows other footage, as on a reused memory card, is a recording of its own.
    """
    if not new:
        return []
    recordings = old + new
    samples = [_samples(recording, folder) for recording in recordings]

    def signatures_of(number: int) -> Array:
        path = recordings[number].file(folder, SIGNATURES_NAME)
        return _load(path) if path.exists() else np.empty((0, signatures.SIGNATURE_LENGTH), np.int8)

    seconds = [float(np.ptp(_load(recording.file(folder, "timeline.npy"))["time"])) for recording in recordings]
    copies = signatures.find_copies(samples, signatures_of, seconds, settled=len(old))
    new_by_name = {recording.name: number for number, recording in enumerate(new, len(old)) if number not in copies}
    for number, recording in enumerate(old):
        version = new_by_name.get(recording.name)
        if version is not None and signatures.find_samples(samples[number], signatures_of(version)).any():
            copies.setdefault(number, version)
    return [(recordings[copy], recordings[original]) for copy, original in copies.items()]


def _samples(recording: Recording, folder: Path) -> Array:
    if recording.footage_samples:
        return signatures.thin(signatures.from_text([recording.footage_samples]), _SAMPLES)
    # Format versions 1 and 2 have no samples, but they keep a few whole frames for the report.
    sheet = read_image(recording.file(folder, "frames.jpg"))
    if sheet is None or recording.file(folder, SIGNATURES_NAME).exists():
        return signatures.from_text([])
    shown = np.array([signatures.signature(frame) for frame in np.array_split(sheet, SHEET_FRAMES, axis=1)])
    return np.stack([shown, shown], axis=1)


def _load(path: Path) -> Array:
    with serialization.reading(path):
        return np.asarray(np.load(path))
