"""Labelled frames, decoded and framed once, and kept on disk."""

import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.progress import counter
from ppgeo.datasets.analysis.framed_footage import frame_footage
from ppgeo.datasets.footage.sequence import typical_interval
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.tables.columns import OUTPUTS, label_key
from ppgeo.imaging.arrays import Array, Size
from ppgeo.imaging.framing import Framing
from ppgeo.imaging.images import image_size
from ppgeo.imaging.signatures import SIGNATURE_LENGTH, signature
from ppgeo.policy.depth_input import depth_size, frame_reading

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
    state: Array = field(default_factory=lambda: np.empty((0, 0)))
    """(N, columns)."""
    depth: Array | None = None
    """float32 (N, 1, H / 2, W / 2), mapped likewise."""
    sensor_size: Size | None = None
    signatures: Array = field(default_factory=lambda: np.empty((0, SIGNATURE_LENGTH), np.int8))
    """(N, 32), of the raw frames."""

    @cached_property
    def interval(self) -> float:
        return abs(typical_interval(self.times))

    @cached_property
    def intervals(self) -> Array:
        """Of each drive: their cameras may differ in rate."""
        starts = np.searchsorted(self.drive, np.arange(1, self.drive[-1] + 1))
        return np.array([abs(typical_interval(times)) for times in np.split(self.times, starts)])


def array_on_disk(shape: tuple[int, ...]) -> Array:
    """float32 zeros in a temporary file. They are written out, as a mapped hole would crash on a full disk."""
    with tempfile.TemporaryFile() as file:
        for start in range(0, size := 4 * int(np.prod(shape)), 1 << 20):
            file.write(bytes(min(1 << 20, size - start)))
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r+", shape=shape))


def shared_outputs(drives: Sequence[Drive]) -> list[str]:
    """The outputs that every drive has."""
    return [name for name in OUTPUTS if all(name in drive.labels for drive in drives)]


def load_frames(
    drives: Sequence[Drive],
    framing: Framing,
    outputs: Sequence[str],
    state: Sequence[str] = (),
    sides: bool = False,
    depth: bool = False,
) -> LabelledFrames:
    """A drive whose frames have another shape than `framing` is framed around its own horizon."""
    skipped, parts, sensor_size = Counter[str](), [], None
    signatures = bytearray()
    with (
        tempfile.TemporaryFile() as file,
        tempfile.TemporaryFile() as depth_file,
        counter("frames", unit=" frames") as bar,
    ):
        for number, drive in enumerate(drives):
            own = (
                framing if framing.fits(drive.footage.size) else frame_footage(drive.footage, framing.size, []).framing
            )
            cameras = {0: drive.footage} | {SIDES[side]: camera for side, camera in drive.sides.items() if sides}
            missed = Counter(drive.skipped)
            for side, camera in cameras.items():
                times, sensor = [], drive.follow_depth() if depth else None
                for frame in camera.frames():
                    file.write(own.apply(frame.image).tobytes())
                    times.append(frame.time)
                    signatures += signature(frame.image).tobytes()
                    if sensor:
                        reading = sensor.at(frame.time)
                        depth_file.write(frame_reading(own, reading).tobytes())
                        sensor_size = sensor_size or (None if reading is None else image_size(reading))
                        missed["depth image"] += reading is None
                    bar.update()
                require(missed["depth image"] < len(times), f"{drive.name}: none of its depth images can be read")
                labels = drive.labels_at(np.array(times), [*outputs, *map(label_key, state)])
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
        depth_file.flush()
        values, *places = map(np.concatenate, zip(*parts, strict=True))
        images = np.memmap(file, np.uint8, "r", shape=(len(values), *framing.size, 3))
        depths = np.memmap(depth_file, np.float32, "r", shape=(len(values), 1, *depth_size(framing))) if depth else None
    labels, states = np.hsplit(values.astype(np.float32), [len(outputs)])
    return LabelledFrames(
        images,
        labels,
        places[0],
        places[1],
        places[2],
        dict(skipped),
        states,
        depths,
        sensor_size,
        np.frombuffer(signatures, np.int8).reshape(-1, SIGNATURE_LENGTH),
    )


def labelled_rows(frames: LabelledFrames) -> Array:
    return np.flatnonzero(~np.isnan(frames.labels[:, 0]))
