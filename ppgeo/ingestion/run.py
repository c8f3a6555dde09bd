"""The `ingest` command: turns footage into a shards folder, and writes a report on what it kept."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.options import checked
from ppgeo.core.outputs.folder import output_folder, remove_files
from ppgeo.core.outputs.layouts import SHARDS
from ppgeo.core.serialization import Json
from ppgeo.datasets.shards.manifest import Manifest
from ppgeo.imaging.framing import parse_size
from ppgeo.ingestion.config import IngestConfig
from ppgeo.ingestion.folder import REPORT_NAME, fill_folder
from ppgeo.ingestion.report import write_ingest_report
from ppgeo.ingestion.sources import ALREADY_THERE, collect_sources, expand_patterns

log = logging.getLogger(__name__)


@checked
def ingest(
    sources: StrPath | Sequence[StrPath], out: StrPath, config: IngestConfig = IngestConfig(), overwrite: bool = False
) -> Json:
    """Find the clean driving in unlabelled footage, and store it as shards for pretraining.

    Args:
        sources: Videos, image folders, ROS bags, driving logs or WebDataset tars of videos, or folders to search for
            them. A brace pattern, such as `clips-{000..012}.tar`, names several.
        out: The shards folder. If it exists, the recordings that it does not hold yet are added to it.
        config: The frame size, the crop and the other options.
        overwrite: Whether to replace the folder's shards. The old ones are removed only once the new ones are made.

    Returns:
        The paths of the folder (`out`) and of its `report`; the counts `recordings`, `recordings_added` and
        `frames_kept`; `frames_dropped` by reason; in `skipped`, a line for each source that gave nothing; and in
        `assumed_fps`, by name, the frame rate that was assumed for each newly read recording that states none.
    """
    folder = Path(out)
    paths = expand_patterns(sources)
    parse_size(config.size)  # Refuses a bad size before anything is written.
    with output_folder(folder, SHARDS, paths, overwrite, (config, paths)) as work_folder:
        found = collect_sources(paths, config.topic)
        require(found.footage or found.archives, _summarise(found.problems))
        result = fill_folder(found, work_folder, config)
        problems = result.problems
        manifest = result.manifest

        is_replacing = work_folder != folder
        loss = _lost_by_replacing(folder, manifest, problems) if is_replacing else None
        if loss or not manifest.recordings:  # There is nothing that the same command could continue.
            remove_files(work_folder, [*SHARDS.own_files(work_folder), SHARDS.marker])
        require(result.usable_count, _summarise(problems))
        require(not loss, f"{loss}; --overwrite would lose its shards in {folder}, so mend it or leave it out")

        reported = manifest.recordings + result.unusable
        write_ingest_report(work_folder / REPORT_NAME, reported, problems)

    for problem in problems:
        log.warning("skipped %s", problem)
    dropped: Counter[str] = Counter()
    for recording in reported:
        dropped += Counter(recording.frames_dropped)
    return {
        "out": str(folder),
        "report": str(folder / REPORT_NAME),
        "recordings": len(manifest.recordings),
        "recordings_added": result.added_count,
        "frames_kept": sum(recording.frames_kept for recording in manifest.recordings),
        "frames_dropped": dict(dropped),
        "skipped": problems,
        "assumed_fps": result.assumed_fps,
    }


def _lost_by_replacing(folder: Path, replacement: Manifest, problems: Sequence[str]) -> str | None:
    """Check whether `--overwrite` would lose footage, because a source that was ingested before is now broken.

    Args:
        folder: Holds the old shards.
        replacement: The manifest of the new shards.
        problems: A line for each source that gave nothing this time.

    Returns:
        The problem with the first such source, or None if there is none.
    """
    # By the last part of the name, as the command may be run from another folder than before.
    problem_by_name = {}
    for problem in problems:
        if ALREADY_THERE not in problem:
            source, _, _ = problem.partition(": ")
            problem_by_name[_file_name(source)] = problem
    for recording in replacement.recordings:
        damaged = recording.frames_dropped.get("damaged")
        if damaged:
            problem_by_name.setdefault(_file_name(recording.name), f"{recording.name}: has {damaged} damaged frames")
    if not problem_by_name:
        return None

    unchanged_ids = {recording.id for recording in replacement.recordings}
    for old in Manifest.read(folder).recordings:
        if old.id in unchanged_ids:
            continue
        # The problem may be with the recording's own file, or with a folder that held it.
        for name in [_file_name(old.name), *Path(old.name).parts]:
            if name in problem_by_name:
                return problem_by_name[name]
    return None


def _file_name(source: str) -> str:
    """Return the last part of a recording's name, without a bag's topic.

    Example:
        >>> _file_name("drives/monday.bag:/camera/image_raw")
        'monday.bag'
    """
    path, _, _ = source.partition(":/")
    return Path(path).name


def _summarise(problems: list[str]) -> str:
    """Return one line for an error: the first of `problems`, and how many more there are."""
    if not problems:
        return ""
    if len(problems) == 1:
        return problems[0]
    return f"{problems[0]} ({len(problems) - 1} more sources gave nothing either)"
