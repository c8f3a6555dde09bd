"""The `inspect` command: shows what is read from a log or a video, before anything is trained on it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError
from ppgeo.core.files import StrPath, as_paths
from ppgeo.core.options import checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.progress import progress
from ppgeo.core.serialization import Json
from ppgeo.datasets.alignment.check import Alignment, check_alignment
from ppgeo.datasets.alignment.motion import MotionSampler, SampledMotion
from ppgeo.datasets.alignment.search import LeadSearch
from ppgeo.datasets.alignment.stops import stands_or_reverses
from ppgeo.datasets.analysis.calibration import CALIBRATION_WIDTH
from ppgeo.datasets.discover import find_recordings
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.footage.sequence import typical_interval
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.logs.find import read_drives
from ppgeo.evaluation.config import InspectConfig
from ppgeo.imaging.arrays import Array, Image

_PLOTTED_LEAD_SECONDS = 10.0


@dataclass(frozen=True)
class _Inspection:
    """One recording, decoded and checked."""

    footage: Footage
    times: Array
    """Of its frames, shape (N,)."""
    first_image: Image
    motion: SampledMotion
    drive: Drive | None
    """As logged. None for footage without labels."""
    alignment: Alignment | None


@checked
def inspect(
    source: StrPath | Sequence[StrPath],
    out: StrPath | None = None,
    config: InspectConfig = InspectConfig(),
    overwrite: bool = False,
) -> Json:
    """Read logs or footage as `finetune` would, and report what was found. Nothing is trained.

    Args:
        source: Labelled drives, videos, image folders or bags, or folders of them.
        out: An `.html` file to write, with the steering drawn over the yaw that the picture shows.
        config: How to read the logs.
        overwrite: Replace `out` if it exists.

    Returns:
        `recordings`, each with its frames and rate, and with `labels` if it has any: their columns, unit, range,
        skipped records and `alignment`. `problems` says why a source gave no labels.
    """
    paths = as_paths(source)
    if out is None:
        return _describe_all(*_inspect_all(paths, config))
    with output_file(out, (".html", ".htm"), paths, overwrite) as page:
        inspections, problems = _inspect_all(paths, config)
        result = _describe_all(inspections, problems)
        _write_report(page, inspections, result)
    return result | {"out": str(out)}


def _inspect_all(paths: Sequence[Path], config: InspectConfig) -> tuple[list[_Inspection], list[str]]:
    """Inspect the drives in `paths`. If they cannot be read, inspect the footage alone, and return the cause too."""
    try:
        drives = read_drives(paths, config.columns, for_training=False, exclude=config.exclude)
    except UserError as error:
        if config != InspectConfig():  # These options are about labels, so the footage alone is not what is wanted.
            raise
        found = [recording for path in paths for recording in find_recordings(path)]
        recordings = [recording for recording in found if isinstance(recording, Footage)]
        if not recordings or not all(map(_can_be_decoded, recordings)):
            raise
        return [_inspect(footage, None, config) for footage in recordings], [str(error)]
    return [_inspect(drive.footage, drive, config) for drive in drives], []


def _can_be_decoded(footage: Footage) -> bool:
    try:
        return bool(footage.size)
    except UserError:
        return False


def _inspect(footage: Footage, drive: Drive | None, config: InspectConfig) -> _Inspection:
    first_image = next(footage.frames(width=CALIBRATION_WIDTH)).image
    sampler = MotionSampler()
    times = []
    for frame in progress(footage.frames(width=CALIBRATION_WIDTH), "frames", unit=" frames"):
        sampler.add(frame)
        times.append(frame.time)
    motion = sampler.finish()
    alignment = check_alignment(drive, motion, config.time_offset) if drive else None
    return _Inspection(footage, np.array(times), first_image, motion, drive, alignment)


def _describe_all(inspections: Sequence[_Inspection], problems: list[str]) -> Json:
    return {"recordings": [_describe(inspection) for inspection in inspections], "problems": problems}


def _describe(inspection: _Inspection) -> Json:
    footage = inspection.footage
    times = inspection.times
    are_stills = inspection.drive is not None and inspection.drive.are_stills
    description: Json = {
        "name": footage.name,
        "frames": len(times),
        "damaged_frames": footage.damaged,
        "seconds": float(np.ptp(times)),
        "fps": 1 / typical_interval(times) if np.ptp(times) and not are_stills else None,
        "fps_is_assumed": footage.assumed_fps() is not None,
        "size": list(footage.size),
        "labels": None,
    }
    if inspection.drive is None or inspection.alignment is None:
        return description
    drive = inspection.alignment.apply(inspection.drive)
    is_labelled = np.isfinite(drive.labels_at(times, ["steering"])[:, 0])
    is_stopped = stands_or_reverses(drive, inspection.motion, times) & is_labelled
    skipped = drive.skipped + Counter({"frame without a label": drive.count_unlabelled(times)})
    description["labels"] = {
        "records": len(drive.times),
        "labelled_frames": int(is_labelled.sum()),
        "stopped_frames": int(is_stopped.sum()),
        "columns": dict(drive.columns),
        "steering_unit": drive.steering_unit,
        "ranges": {name: [float(values.min()), float(values.max())] for name, values in drive.labels.items()},
        "skipped": dict(skipped),
        "alignment": inspection.alignment.describe(drive),
    }
    return description


def _write_report(path: Path, inspections: Sequence[_Inspection], result: Json) -> None:
    from ppgeo.viz.alignment import lead_chart, steering_over_yaw  # Matplotlib is slow to import.
    from ppgeo.viz.pages import embed_figure, embed_image, write_page

    entries = []
    for inspection, description in zip(inspections, result["recordings"], strict=True):
        motion = inspection.motion
        steering = np.full(len(inspection.times), np.nan)
        charts = []
        if inspection.drive and inspection.alignment:
            steering = inspection.alignment.apply(inspection.drive).labels_at(inspection.times, ["steering"])[:, 0]
            search = LeadSearch.from_drive(inspection.drive, motion)
            if search:
                reach = max(_PLOTTED_LEAD_SECONDS, abs(inspection.alignment.lead or 0) + 2)
                halves = search.labelled(search.best()).split(2)
                curves = {
                    name: part.curve(-reach, reach) for name, part in zip(("early", "late"), halves, strict=False)
                }
                charts.append(lead_chart(curves or {"whole drive": search.curve(-reach, reach)}))
        charts.insert(0, steering_over_yaw(inspection.times, steering, motion.times, motion.yaw_rate))
        entries.append((description, embed_image(inspection.first_image), list(map(embed_figure, charts))))
    write_page(path, "inspect.html", entries=entries, problems=result["problems"])
