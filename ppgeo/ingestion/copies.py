"""Finds recordings that repeat another's footage, which would put validation frames into training.

Fingerprints only catch identical files. A re-encoded, trimmed or extended copy is found by what its frames show:
a few samples of each recording are looked up among the frame signatures of the others (see `imaging.signatures`).
"""

import math
from pathlib import Path

import numpy as np

from ppgeo.core import serialization
from ppgeo.datasets.footage.sequence import read_image
from ppgeo.datasets.shards.manifest import Recording
from ppgeo.imaging import signatures
from ppgeo.imaging.arrays import Array
from ppgeo.ingestion.recording import PREVIEW_FRAMES, PREVIEW_NAME, SIGNATURES_NAME, TIMELINE_NAME

_SAMPLES_PER_RECORDING = 16
_SECONDS_PER_DOUBLED_WIDTH = 0.25
"""Twice the width counts as this much more length, so that a video wins over a small copy that is a frame longer."""


def find_superseded(old: list[Recording], new: list[Recording], folder: Path) -> list[tuple[Recording, Recording]]:
    """Return each recording that should not be in the shards, with the one that takes its place.

    A recording is superseded if a longer one holds its footage, or one as long with larger frames, or if it is an
    earlier version of a source that has been edited in place. A source that keeps its name but shows other footage, as
    on a reused memory card, is a recording of its own.

    Args:
        old: The recordings of the manifest, which have been compared with each other before.
        new: Those that have just been ingested.
        folder: The shards folder, which holds the files of both.
    """
    if not new:
        return []
    recordings = old + new
    samples = [_load_samples(recording, folder) for recording in recordings]
    lengths = [_duration(recording, folder) + _bonus_for_width(recording) for recording in recordings]

    def signatures_of(number: int) -> Array:
        path = recordings[number].file(folder, SIGNATURES_NAME)
        return _load_array(path) if path.exists() else np.empty((0, signatures.SIGNATURE_LENGTH), np.int8)

    # From the number of each superseded recording to that of its replacement.
    replacements = signatures.find_copies(samples, signatures_of, lengths, settled=len(old))

    # A source was edited in place if it has an old recording's name and some of its footage.
    new_by_name = {
        recording.name: number for number, recording in enumerate(new, len(old)) if number not in replacements
    }
    for number, recording in enumerate(old):
        namesake = new_by_name.get(recording.name)
        if namesake is not None and signatures.find_samples(samples[number], signatures_of(namesake)).any():
            replacements.setdefault(number, namesake)
    return [(recordings[number], recordings[replacement]) for number, replacement in replacements.items()]


def _load_samples(recording: Recording, folder: Path) -> Array:
    """Return the samples (M, 2, 32) by which the recording's footage is recognised."""
    if recording.footage_samples:
        return signatures.thin(signatures.from_text([recording.footage_samples]), _SAMPLES_PER_RECORDING)
    # Format versions 1 and 2 have no samples, but they keep a few whole frames for the report.
    preview = read_image(recording.file(folder, PREVIEW_NAME))
    is_later_version = recording.file(folder, SIGNATURES_NAME).exists()
    if preview is None or is_later_version:
        return signatures.from_text([])
    frames = np.array_split(preview, PREVIEW_FRAMES, axis=1)
    frame_signatures = np.array([signatures.signature(frame) for frame in frames])
    # A sample is two frames, so each frame serves as both.
    return np.stack([frame_signatures, frame_signatures], axis=1)


def _duration(recording: Recording, folder: Path) -> float:
    """Return the seconds from the recording's first frame to its last, kept or not."""
    timeline = _load_array(recording.file(folder, TIMELINE_NAME))
    return float(np.ptp(timeline["time"]))


def _bonus_for_width(recording: Recording) -> float:
    _, width = recording.framing.frame_size
    return _SECONDS_PER_DOUBLED_WIDTH * math.log2(width)


def _load_array(path: Path) -> Array:
    with serialization.reading(path):
        return np.asarray(np.load(path))
