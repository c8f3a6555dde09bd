"""A policy's commands for every frame of a recording."""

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
from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.footage.sequence import typical_interval
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.logs.find import read_drives
from ppgeo.datasets.tables.columns import label_key
from ppgeo.finetune.data.windows import GAP_INTERVALS
from ppgeo.finetune.inference import BATCH
from ppgeo.imaging.arrays import Array
from ppgeo.policy.runner import load_policy
from ppgeo.runtime.runner import Observation, PolicyRunner
from ppgeo.runtime.spec import PolicySpec

log = logging.getLogger(__name__)


@checked
def predict(
    policy: StrPath, frames: StrPath, out: StrPath, overwrite: bool = False, columns: Sequence[str] = ()
) -> serialization.Json:
    """Writes a CSV with a row for every frame. For a policy that reads state or a depth sensor, `frames` is a log."""
    runner = load_policy(policy)
    spec = runner.spec
    drive = one_drive(frames, spec, columns) if spec.state or spec.sensor_size else None
    footage = drive.footage if drive else open_footage(frames)
    rows: list[list[float]] = []
    with output_file(out, (".csv",), [policy, frames, footage.path], overwrite) as path:
        for times, observations in follow(runner, footage, drive, "predict"):
            rows += np.column_stack([times, runner.run(observations)]).tolist()
        write_csv(path, ("time", *spec.results), rows)
    novel = {"novel_share": float(np.mean([row[-1] > 1 for row in rows]))} if spec.novelty else {}
    return {"out": str(out), "rows": len(rows), "damaged_frames": footage.damaged} | novel


def one_drive(source: StrPath, spec: PolicySpec, columns: Sequence[str]) -> Drive:
    drives = read_drives(source, columns, for_training=False, state=list(spec.state))
    require(len(drives) == 1, f"{source}: holds {len(drives)} drives; name one of them")
    return drives[0]


def follow(
    runner: PolicyRunner, footage: Footage, drive: Drive | None, label: str
) -> Iterator[tuple[Array, list[Observation]]]:
    """The times and moments of a recording, in batches. After a gap, `runner` is reset before the batch is given."""
    runner.check_shape(footage.size, footage.name)
    spec, stream = runner.spec, iter(progress(footage.frames(), label, unit=" frames"))
    sensor = drive.follow_depth() if drive and spec.sensor_size else None
    latest, interval = -math.inf, 0.0
    while frames := list(islice(stream, BATCH)):
        times = np.array([frame.time for frame in frames])
        interval = interval or checked_interval(spec, typical_interval(times), footage.name)
        state = np.empty((len(frames), len(spec.state)), np.float32)
        for column, name in enumerate(spec.state if drive else ()):
            assert drive is not None
            state[:, column] = np.interp(times, drive.times, drive.labels[label_key(name)])
        observations = [
            Observation(image, row, sensor.at(time) if sensor else None)
            for (time, image), row in zip(frames, state, strict=True)
        ]
        after_gap = np.diff(times, prepend=latest) > GAP_INTERVALS * interval
        for part in np.split(np.arange(len(frames)), np.flatnonzero(after_gap[1:]) + 1):
            if after_gap[part[0]]:
                runner.reset()
            yield times[part], [observations[number] for number in part]
        latest = times[-1]


def checked_interval(spec: PolicySpec, interval: float, name: str) -> float:
    """A memory counts frames, not seconds."""
    if spec.head != "mlp" and not 0.75 < interval / spec.interval < 1.33:
        rates = (1 / max(value, 1e-6) for value in (interval, spec.interval))
        log.warning("%s: has %.3g frames a second, but the policy's memory was trained at %.3g", name, *rates)
    return interval
