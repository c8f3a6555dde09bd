"""Labelled frames, decoded and framed once, and kept on disk."""

import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppgeo.datasets.arrays import Array
from ppgeo.datasets.framing import Framing
from ppgeo.datasets.logs.drive import OUTPUTS, Drive
from ppgeo.datasets.view import view_for
from ppgeo.errors import require
from ppgeo.progress import counter

log = logging.getLogger(__name__)
SIDES = {"left": -1, "right": 1}


@dataclass(frozen=True)
class LabelledFrames:
    images: Array
    """uint8 (N, H, W, 3), mapped from a temporary file."""
    labels: Array
    """(N, outputs)."""
    times: Array
    drive: Array
    """(N,) which drive."""
    side: Array
    """(N,) 0 for the main camera, -1 and 1 for cameras to its left and right."""
    skipped: dict[str, int]


def varying_outputs(drives: Sequence[Drive]) -> list[str]:
    """The outputs that every drive has, and that are not constant."""
    shared = [name for name in OUTPUTS if all(name in drive.labels for drive in drives)]
    return [name for name in shared if np.ptp(np.concatenate([drive.labels[name] for drive in drives])) > 0]


def load_frames(
    drives: Sequence[Drive], framing: Framing, outputs: Sequence[str], sides: bool = False
) -> LabelledFrames:
    """A drive whose frames have another shape than `framing` is framed around its own horizon."""
    skipped, parts = Counter[str](), []
    with tempfile.TemporaryFile() as file, counter("frames", unit=" frames") as bar:
        for number, drive in enumerate(drives):
            own = framing if framing.fits(drive.footage.size) else view_for(drive.footage, framing.size, []).framing
            cameras = {0: drive.footage} | {SIDES[side]: camera for side, camera in drive.sides.items() if sides}
            missed = Counter(drive.skipped)
            for side, camera in cameras.items():
                times = []
                for frame in camera.frames():
                    file.write(own.apply(frame.image).tobytes())
                    times.append(frame.time)
                    bar.update()
                labels = drive.labels_at(np.array(times), outputs)
                unlabelled = int(np.isnan(labels[:, 0]).sum())
                require(
                    unlabelled < len(times),
                    f"{drive.name}: its labels run from {drive.times[0]:g} to {drive.times[-1]:g} s, "
                    f"and match none of its frames, from {times[0]:g} to {times[-1]:g} s",
                )
                missed += Counter({"damaged image": camera.damaged, "frame without a label": unlabelled})
                parts.append((labels, np.array(times), np.full(len(times), number), np.full(len(times), side)))
            if missed:
                log.warning(
                    "%s: skipped %s", drive.name, ", ".join(f"{count} x {cause}" for cause, count in missed.items())
                )
            skipped += missed
        file.flush()
        labels, times_, drive_numbers, side_numbers = map(np.concatenate, zip(*parts, strict=True))
        images = np.memmap(file, np.uint8, "r", shape=(len(labels), *framing.size, 3))
    return LabelledFrames(images, labels.astype(np.float32), times_, drive_numbers, side_numbers, dict(skipped))


def labelled_rows(frames: LabelledFrames) -> Array:
    return np.flatnonzero(~np.isnan(frames.labels[:, 0]))
