"""The `predict` command: runs a policy over a recording, and writes its commands for every frame."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath, write_csv
from ppgeo.core.options import checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.progress import progress
from ppgeo.datasets.alignment.check import align_drive
from ppgeo.datasets.alignment.motion import sample_motion
from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.footage.sequence import typical_interval
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.logs.find import read_drives
from ppgeo.datasets.tables.columns import label_key
from ppgeo.finetune.inference import BATCH_FRAMES
from ppgeo.imaging.arrays import Array
from ppgeo.policy.runner import load_policy
from ppgeo.runtime.runner import Observation, PolicyRunner, is_gap
from ppgeo.runtime.spec import PolicySpec

log = logging.getLogger(__name__)

_INTERVAL_RATIO_RANGE = (0.75, 1.33)
"""A recording's frame interval, divided by that of training, may lie in this range without a warning."""


@checked
def predict(
    policy: StrPath,
    frames: StrPath,
    out: StrPath,
    overwrite: bool = False,
    columns: Sequence[str] = (),
    time_offset: float | None = None,
) -> serialization.Json:
    """Write a CSV file with the time and the policy's results for every frame of a recording.

    Args:
        policy: The folder of a fine-tuning run, or a policy that was exported as `.safetensors` or `.onnx`.
        frames: The recording. For a policy that reads the vehicle's state or a depth sensor, a log that holds those.
        out: The `.csv` file to write.
        overwrite: Replace `out` if it exists.
        columns: ROLE=NAME for each of the log's columns or topics that cannot be guessed.
        time_offset: Seconds to add to the times of that log. Default: measured from the picture.

    Returns:
        The file's name, and the numbers of rows and of damaged frames. If the policy scores novelty, `novel_share`
        is the fraction of the frames that are unlike its training frames.
    """
    runner = load_policy(policy)
    spec = runner.spec
    needs_log = spec.state or spec.sensor_size
    drive = read_single_drive(frames, spec, columns, time_offset) if needs_log else None
    footage = drive.footage if drive else open_footage(frames)
    rows: list[list[float]] = []
    with output_file(out, (".csv",), [policy, frames, footage.path], overwrite) as path:
        for times, observations in observation_batches(runner, footage, drive, "predict"):
            rows += np.column_stack([times, runner.run(observations)]).tolist()
        write_csv(path, ("time", *spec.results), rows)

    summary: serialization.Json = {"out": str(out), "rows": len(rows), "damaged_frames": footage.damaged}
    if spec.novelty:
        is_novel = [row[-1] > 1 for row in rows]
        summary["novel_share"] = float(np.mean(is_novel))
    return summary


def read_single_drive(source: StrPath, spec: PolicySpec, columns: Sequence[str], time_offset: float | None) -> Drive:
    """Read a log of one drive with the state columns that the policy needs, and put it on the camera's clock."""
    drives = read_drives(source, columns, for_training=False, state=list(spec.state))
    require(len(drives) == 1, f"{source}: holds {len(drives)} drives; name one of them")
    (drive,) = drives
    return align_drive(drive, sample_motion(drive.footage), time_offset).apply(drive)


def observation_batches(
    runner: PolicyRunner, footage: Footage, drive: Drive | None, progress_label: str
) -> Iterator[tuple[Array, list[Observation]]]:
    """Read a recording in batches of consecutive frames, and reset `runner` before each batch that follows a gap.

    Args:
        runner: The policy that the caller runs on each batch, before it asks for the next.
        footage: The recording's frames.
        drive: The log with the vehicle's state and the depth sensor's images, if the policy needs them.
        progress_label: The text beside the progress bar.

    Yields:
        The times in seconds (N,) and the N observations of each batch.
    """
    runner.check_shape(footage.size, footage.name)
    spec = runner.spec
    stream = iter(progress(footage.frames(), progress_label, unit=" frames"))
    depth_sensor = drive.follow_depth() if drive and spec.sensor_size else None
    previous_time = -math.inf
    interval = 0.0
    while frames := list(islice(stream, BATCH_FRAMES)):
        times = np.array([frame.time for frame in frames])
        if not interval:
            interval = checked_interval(spec, typical_interval(times), footage.name)
        observations = []
        for frame, state in zip(frames, _state_at(times, drive, spec), strict=True):
            depth = depth_sensor.at(frame.time) if depth_sensor else None
            observations.append(Observation(frame.image, state, depth))

        after_gap = is_gap(np.diff(times, prepend=previous_time), interval)
        segment_starts = np.flatnonzero(after_gap[1:]) + 1
        for indices in np.split(np.arange(len(frames)), segment_starts):
            if after_gap[indices[0]]:
                runner.reset()
            yield times[indices], [observations[index] for index in indices]
        previous_time = times[-1]


def _state_at(times: Array, drive: Drive | None, spec: PolicySpec) -> Array:
    """Interpolate the log's state columns to `times` (N,), as float32 (N, S). Without a log, S must be 0."""
    state = np.empty((len(times), len(spec.state)), np.float32)
    if drive:
        for column, name in enumerate(spec.state):
            state[:, column] = np.interp(times, drive.times, drive.labels[label_key(name)])
    return state


def checked_interval(spec: PolicySpec, interval: float, name: str) -> float:
    """Warn if a policy with a hidden state was trained at another frame rate: that state counts frames, not seconds.

    Args:
        spec: The policy's description.
        interval: The seconds between the frames of a recording.
        name: The recording's name, for the warning.

    Returns:
        `interval`, unchanged.
    """
    lowest_ratio, highest_ratio = _INTERVAL_RATIO_RANGE
    if spec.head != "mlp" and not lowest_ratio < interval / spec.interval < highest_ratio:
        log.warning(
            "%s: has %.3g frames a second, but the policy remembers earlier frames and was trained at %.3g",
            name,
            1 / max(interval, 1e-6),
            1 / max(spec.interval, 1e-6),
        )
    return interval
