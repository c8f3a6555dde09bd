"""Decodes labelled drives into arrays with one row for each frame.

Each frame is decoded, cropped and resized once. The images wait in a memory-mapped temporary file, so a log may be
larger than the RAM.
"""

import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.progress import counter
from ppgeo.core.serialization import Json
from ppgeo.datasets.alignment.check import align_drive
from ppgeo.datasets.alignment.motion import MotionSampler
from ppgeo.datasets.alignment.stops import stands_or_reverses
from ppgeo.datasets.analysis.framed_footage import frame_footage
from ppgeo.datasets.footage.base import Footage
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
"""The value of `LabelledFrames.side` for each side camera."""
_WRITE_CHUNK_BYTES = 1 << 20
_MISSING_DEPTH = "depth image"
"""The key in `LabelledFrames.skipped` for frames whose depth image could not be read."""


@dataclass(frozen=True)
class LabelledFrames:
    """The N frames of some drives with their labels, ordered by drive, then by camera, then by time."""

    images: Array
    """Cropped and resized RGB, uint8 (N, H, W, 3), mapped from a temporary file."""
    labels: Array
    """In the log's units with the steering first, shape (N, outputs). NaN for a frame without a label."""
    times: Array
    """Seconds on each drive's own clock, shape (N,)."""
    drive: Array
    """The number of each frame's drive, shape (N,)."""
    side: Array
    """0 for the main camera, -1 and 1 for cameras to its left and right, shape (N,)."""
    stopped: Array
    """Whether the vehicle stands or reverses, so that the frame must not teach steering, shape (N,)."""
    skipped: dict[str, int]
    """How many records were unusable, by cause."""
    state: Array = field(default_factory=lambda: np.empty((0, 0)))
    """The `--state` columns, shape (N, columns)."""
    depth: Array | None = None
    """Measured or predicted depth, float32 (N, 1, H / 2, W / 2), mapped from a temporary file."""
    sensor_size: Size | None = None
    """The height and width of the depth sensor's raw images, if the depth is measured."""
    signatures: Array = field(default_factory=lambda: np.empty((0, SIGNATURE_LENGTH), np.int8))
    """A short vector for each raw frame, by which copies of it are recognised, shape (N, 32)."""
    alignment: list[Json] = field(default_factory=list)
    """For each drive, how the timing of its labels compares with the picture, as `Alignment.describe` gives it."""

    @cached_property
    def interval(self) -> float:
        """The typical time between two frames, in seconds."""
        return abs(typical_interval(self.times))

    @cached_property
    def intervals(self) -> Array:
        """The typical time between two frames of each drive, in seconds: their frame rates may differ."""
        drive_starts = np.searchsorted(self.drive, np.arange(1, self.drive[-1] + 1))
        return np.array([abs(typical_interval(times)) for times in np.split(self.times, drive_starts)])


def labelled_rows(frames: LabelledFrames) -> Array:
    """Return the rows that have a steering label."""
    return np.flatnonzero(~np.isnan(frames.labels[:, 0]))


def steering_rows(frames: LabelledFrames, rows: Array) -> Array:
    """Return those of `rows` that teach steering: the vehicle neither stands nor reverses in them."""
    return np.asarray(rows[~frames.stopped[rows]])


def common_outputs(drives: Sequence[Drive]) -> list[str]:
    """Return the names of the outputs, such as steering and throttle, that every drive has labels for."""
    return [name for name in OUTPUTS if all(name in drive.labels for drive in drives)]


def array_on_disk(shape: tuple[int, ...]) -> Array:
    """Return float32 zeros that are mapped from a temporary file."""
    byte_count = np.dtype(np.float32).itemsize * int(np.prod(shape))
    with tempfile.TemporaryFile() as file:
        # Write the zeros out: storing into a mapped sparse file would crash the process if the disk were full.
        for start in range(0, byte_count, _WRITE_CHUNK_BYTES):
            file.write(bytes(min(_WRITE_CHUNK_BYTES, byte_count - start)))
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r+", shape=shape))


def load_frames(
    drives: Sequence[Drive],
    framing: Framing,
    outputs: Sequence[str],
    state: Sequence[str] = (),
    sides: bool = False,
    depth: bool = False,
    time_offset: float | None = None,
) -> LabelledFrames:
    """Decode every frame of `drives`, check the labels' timing against the picture, and interpolate them to the frames.

    Args:
        drives: The labelled drives.
        framing: The crop and the output size. A drive whose frames have another shape is cropped around its own
            horizon instead.
        outputs: The names of the labels to read, steering first.
        state: The names of the columns to read as the vehicle's state.
        sides: Also decode the side cameras.
        depth: Also read the depth sensor's images.
        time_offset: Seconds to add to the labels' times, in place of the check.
    """
    columns = [*outputs, *map(label_key, state)]
    with tempfile.TemporaryFile() as image_file, tempfile.TemporaryFile() as depth_file:
        decoder = _Decoder(image_file, depth_file, columns, sides, depth, time_offset)
        decoder.add_drives(drives, framing)
        image_file.flush()
        depth_file.flush()
        values = np.concatenate(decoder.values).astype(np.float32)
        images = np.memmap(image_file, np.uint8, "r", shape=(len(values), *framing.size, 3))
        depth_shape = (len(values), 1, *depth_size(framing))
        depth_maps = np.memmap(depth_file, np.float32, "r", shape=depth_shape) if depth else None
    labels, state_values = np.hsplit(values, [len(outputs)])
    return LabelledFrames(
        images=images,
        labels=labels,
        times=np.concatenate(decoder.times),
        drive=np.concatenate(decoder.drive_numbers),
        side=np.concatenate(decoder.sides),
        stopped=np.concatenate(decoder.stopped),
        skipped=dict(decoder.skipped),
        state=state_values,
        depth=depth_maps,
        sensor_size=decoder.sensor_size,
        signatures=np.frombuffer(decoder.signatures, np.int8).reshape(-1, SIGNATURE_LENGTH),
        alignment=decoder.alignment,
    )


@dataclass
class _Decoder:
    """Appends images and depth maps to two files, and collects the rest in lists with one array for each camera."""

    image_file: IO[bytes]
    depth_file: IO[bytes]
    columns: list[str]
    """The outputs and then the state columns."""
    with_sides: bool
    with_depth: bool
    time_offset: float | None
    values: list[Array] = field(default_factory=list)
    """Of `columns`."""
    times: list[Array] = field(default_factory=list)
    drive_numbers: list[Array] = field(default_factory=list)
    sides: list[Array] = field(default_factory=list)
    stopped: list[Array] = field(default_factory=list)
    alignment: list[Json] = field(default_factory=list)
    signatures: bytearray = field(default_factory=bytearray)
    skipped: Counter[str] = field(default_factory=Counter)
    sensor_size: Size | None = None

    def add_drives(self, drives: Sequence[Drive], framing: Framing) -> None:
        with counter("frames", unit=" frames") as bar:
            for number, drive in enumerate(drives):
                self._add_drive(number, drive, _framing_for_drive(drive, framing), bar.update)

    def _add_drive(self, number: int, drive: Drive, framing: Framing, on_frame: Callable[[], object]) -> None:
        sampler = MotionSampler()
        decoded = {0: self._write_frames(drive, drive.footage, framing, on_frame, sampler)}
        motion = sampler.finish()
        alignment = align_drive(drive, motion, self.time_offset)
        self.alignment.append(alignment.describe(drive))
        drive = alignment.apply(drive)
        if self.with_sides:
            for side_name, camera in drive.sides.items():
                decoded[SIDES[side_name]] = self._write_frames(drive, camera, framing, on_frame)

        skipped = Counter(drive.skipped)
        for side, (times, skipped_frames) in decoded.items():
            values = drive.labels_at(times, self.columns)
            unlabelled = drive.count_unlabelled(times)
            require(
                unlabelled < len(times),
                f"{drive.name}: its labels run from {drive.times[0]:g} to {drive.times[-1]:g} s, "
                f"and match none of its frames, from {times[0]:g} to {times[-1]:g} s",
            )
            # Adding counters also drops the causes whose count is zero.
            skipped += skipped_frames + Counter({"frame without a label": unlabelled})
            self.values.append(values)
            self.times.append(times)
            self.stopped.append(stands_or_reverses(drive, motion, times))
            self.drive_numbers.append(np.full(len(times), number))
            self.sides.append(np.full(len(times), side))
        if skipped:
            causes = ", ".join(f"{count} x {cause}" for cause, count in skipped.items())
            log.warning("%s: skipped %s", drive.name, causes)
        self.skipped += skipped

    def _write_frames(
        self,
        drive: Drive,
        camera: Footage,
        framing: Framing,
        on_frame: Callable[[], object],
        sampler: MotionSampler | None = None,
    ) -> tuple[Array, Counter[str]]:
        """Write one camera's frames, and give them to `sampler`. Return their times, and the faults by cause."""
        sensor = drive.follow_depth() if self.with_depth else None
        times = []
        missing_depth = 0
        for frame in camera.frames():
            self.image_file.write(framing.apply(frame.image).tobytes())
            self.signatures += signature(frame.image).tobytes()
            times.append(frame.time)
            if sampler:
                sampler.add(frame)
            if sensor:
                reading = sensor.at(frame.time)
                self.depth_file.write(frame_reading(framing, reading).tobytes())
                if reading is None:
                    missing_depth += 1
                elif self.sensor_size is None:
                    self.sensor_size = image_size(reading)
            on_frame()
        require(missing_depth < len(times), f"{drive.name}: none of its depth images can be read")
        return np.array(times), Counter({_MISSING_DEPTH: missing_depth, "damaged image": camera.damaged})


def _framing_for_drive(drive: Drive, framing: Framing) -> Framing:
    """Return `framing`, or a crop around the drive's own horizon if its frames have another shape."""
    if framing.fits(drive.footage.size):
        return framing
    return frame_footage(drive.footage, framing.size, []).framing
