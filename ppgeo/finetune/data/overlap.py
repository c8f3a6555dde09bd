"""Finds labelled footage that a model was trained on, or that is among the logs twice.

Frames are recognised by their signatures: short vectors that survive re-encoding and resizing. A model stores a sample
of the signatures of its training footage as text.
"""

from collections.abc import Iterable

import numpy as np

from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.imaging import signatures
from ppgeo.imaging.arrays import Array

MAX_POLICY_SAMPLES = 2048
"""The most signature samples that a policy stores."""
_SAMPLES_FOR_COPIES = 16
"""The samples of one drive that are looked for in each other drive."""


def footage_samples(frames: LabelledFrames, earlier: str = "") -> str:
    """Return signature samples of `frames` as text for a model's description, merged with its `earlier` ones."""
    new_samples = signatures.pick_samples(frames.signatures[frames.side == 0], MAX_POLICY_SAMPLES)
    all_samples = np.concatenate([signatures.from_text([earlier]), new_samples])
    return signatures.to_text(signatures.thin(all_samples, MAX_POLICY_SAMPLES))


def drives_showing(frames: LabelledFrames, samples: Iterable[str]) -> list[int]:
    """Return the numbers of the drives in `frames` that contain some of the footage that `samples` came from."""
    wanted = signatures.from_text(list(samples))
    return [
        number
        for number, rows in enumerate(_main_camera_rows(frames))
        if signatures.find_samples(wanted, frames.signatures[rows]).any()
    ]


def copied_drives(frames: LabelledFrames) -> dict[int, int]:
    """Map the number of each drive whose labelled frames are also in another drive to the number of that drive."""
    is_labelled = ~np.isnan(frames.labels[:, 0])
    by_drive = [frames.signatures[rows[is_labelled[rows]]] for rows in _main_camera_rows(frames)]
    samples = [signatures.pick_samples(drive_signatures, _SAMPLES_FOR_COPIES) for drive_signatures in by_drive]
    lengths = [len(drive_signatures) for drive_signatures in by_drive]
    return signatures.find_copies(samples, by_drive.__getitem__, lengths)


def _main_camera_rows(frames: LabelledFrames) -> list[Array]:
    """Return the rows of each drive's main camera."""
    rows = np.flatnonzero(frames.side == 0)
    drive_starts = np.flatnonzero(np.diff(frames.drive[rows])) + 1
    return np.split(rows, drive_starts)
