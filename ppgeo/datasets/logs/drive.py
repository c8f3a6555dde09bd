"""The one type behind every labelled log."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.datasets.footage.base import Footage, Frame
from ppgeo.datasets.footage.sequence import ASSUMED_FPS, ImageSequence, frame_times, read_image, typical_interval
from ppgeo.datasets.logs.depth import DepthFollower, read_depth_files
from ppgeo.datasets.logs.sentinels import find_sentinels
from ppgeo.datasets.tables.columns import STATE_PREFIX
from ppgeo.imaging.arrays import Array, Image

log = logging.getLogger(__name__)
MAX_LABEL_GAP_SECONDS = 0.5


class NotALog(UserError):
    """A file that does not claim to be a log. Inside a folder it is passed over."""


@dataclass(frozen=True)
class Drive:
    footage: Footage
    times: Array
    """(M,) increasing seconds on the footage's clock."""
    labels: dict[str, Array]
    """(M,) for each output and each state column that was asked for, in the log's own units and sign."""
    skipped: Counter[str]
    """Records left out, by cause."""
    positive_left: bool | None = None
    """The steering's sign, where the format fixes it."""
    sides: Mapping[str, Footage] = field(default_factory=dict)
    """Cameras to the "left" and "right", on the same clock."""
    depth: Callable[[], Iterator[Frame]] | None = None
    """Streams a depth sensor's images, on the same clock."""

    @property
    def name(self) -> str:
        return self.footage.name

    def follow_depth(self) -> DepthFollower:
        if self.depth is None:
            raise UserError(f"{self.name}: has no depth sensor; name its column or topic with --columns depth=NAME")
        return DepthFollower(self.depth())

    def labels_at(self, times: Array, outputs: Sequence[str]) -> Array:
        """(N, outputs), interpolated between records; NaN where there is none nearby."""
        interval = typical_interval(self.times)
        after = np.searchsorted(self.times, times).clip(0, len(self.times) - 1)
        before = (np.searchsorted(self.times, times, "right") - 1).clip(0)
        nearest = np.minimum(np.abs(self.times[after] - times), np.abs(times - self.times[before]))
        bridged = (after > before) & (
            self.times[after] - self.times[before] <= max(MAX_LABEL_GAP_SECONDS, 2.5 * interval)
        )
        values = np.column_stack([np.interp(times, self.times, self.labels[name]) for name in outputs])
        return np.where(
            (bridged | (nearest <= min(interval, MAX_LABEL_GAP_SECONDS) / 2 + 1e-6))[:, None], values, np.nan
        )


def usable_rows(
    name: str, labels: Mapping[str, Array], good: Array, skipped: Counter[str]
) -> tuple[Array, dict[str, Array]]:
    """The `good` rows whose labels are all readings, and those labels. A column with few readings is left out."""
    kept = {}
    unreadable = np.zeros(len(good), bool)
    impossible = np.zeros(len(good), bool)
    for key, values in labels.items():
        sentinels = find_sentinels(values) & np.isfinite(values)
        if key == "steering" or (np.isfinite(values) & ~sentinels).sum() > len(values) / 2:
            kept[key] = values
            unreadable |= ~np.isfinite(values)
            impossible |= sentinels
        elif sentinels.any():
            column = key.removeprefix(STATE_PREFIX)
            log.warning("%s: left out its %s, which has few readings and holds %g", name, column, values[sentinels][0])
    skipped["unreadable label"] += int((good & unreadable).sum())
    skipped["impossible label"] += int((good & impossible & ~unreadable).sum())
    (rows,) = np.nonzero(good & ~unreadable & ~impossible)
    causes = ", ".join(f"{count} {cause}" for cause, count in (+skipped).items()) or "it is empty"
    require(len(rows), f"{name}: has no usable rows ({causes})")
    return rows, {key: values[rows] for key, values in kept.items()}


def timed_drive(
    footage: Footage,
    name: str,
    times: Array,
    labels: Mapping[str, Array],
    skipped: Counter[str],
    positive_left: bool | None = None,
) -> Drive:
    """A drive whose labels have a clock of their own."""
    skipped["unreadable time"] += int((~np.isfinite(times)).sum())
    rows, labels = usable_rows(name, labels, np.isfinite(times), skipped)
    times, first = np.unique(times[rows], return_index=True)
    skipped["repeated time"] += len(rows) - len(times)
    return Drive(footage, times, {key: values[first] for key, values in labels.items()}, +skipped, positive_left)


def image_drive(
    path: Path,
    images: Sequence[Path | None],
    stamps: Sequence[float | None],
    labels: Mapping[str, Array],
    skipped: Counter[str],
    positive_left: bool | None = None,
    fps: float = ASSUMED_FPS,
    sides: Mapping[str, Sequence[Path | None]] | None = None,
    load: Callable[[Path], Image | None] = read_image,
    depths: Sequence[Path | None] | None = None,
) -> Drive:
    """A drive with a record for each image. Without usable `stamps`, records are `fps` a second."""
    present = np.array([image is not None and image.is_file() and image.stat().st_size > 0 for image in images], bool)
    skipped["missing or empty image"] += int((~present).sum())
    rows, labels = usable_rows(str(path), labels, present, skipped)
    times = frame_times([stamps[row] for row in rows], fps, rows)

    def camera(files: Sequence[Path | None]) -> ImageSequence:
        return ImageSequence(path, [files[row] or path / "missing" for row in rows], times, load)

    cameras = {side: camera(files) for side, files in (sides or {}).items() if any(files)}
    sensor = partial(read_depth_files, [depths[row] for row in rows], times) if depths else None
    return Drive(camera(images), times, labels, +skipped, positive_left, cameras, sensor)
