"""Finds labelled footage that a model has seen before, or that is there twice, by its frames' content."""

from collections.abc import Iterable

import numpy as np

from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.imaging import signatures
from ppgeo.imaging.arrays import Array

MAX_POLICY_SAMPLES = 2048
_SAMPLES_FOR_COPIES = 16


def _main_camera(frames: LabelledFrames) -> list[Array]:
    """The rows of each drive's main camera."""
    rows = np.flatnonzero(frames.side == 0)
    return np.split(rows, np.flatnonzero(np.diff(frames.drive[rows])) + 1)


def footage_samples(frames: LabelledFrames, earlier: str = "") -> str:
    """Return samples of `frames` as text for a model's description, together with its `earlier` ones."""
    samples = signatures.pick_samples(frames.signatures[frames.side == 0], MAX_POLICY_SAMPLES)
    together = np.concatenate([signatures.from_text([earlier]), samples])
    return signatures.to_text(signatures.thin(together, MAX_POLICY_SAMPLES))


def drives_showing(frames: LabelledFrames, samples: Iterable[str]) -> list[int]:
    """Return the numbers of the drives in `frames` that have some of the footage which `samples` were taken from."""
    wanted = signatures.from_text(list(samples))
    return [
        number
        for number, rows in enumerate(_main_camera(frames))
        if signatures.find_samples(wanted, frames.signatures[rows]).any()
    ]


def copied_drives(frames: LabelledFrames) -> dict[int, int]:
    """Return the number of each drive whose labelled frames are in another too, with the number of that other."""
    is_labelled = ~np.isnan(frames.labels[:, 0])
    by_drive = [frames.signatures[rows[is_labelled[rows]]] for rows in _main_camera(frames)]
    samples = [signatures.pick_samples(own, _SAMPLES_FOR_COPIES) for own in by_drive]
    lengths = [len(own) for own in by_drive]
    return signatures.find_copies(samples, by_drive.__getitem__, lengths)
