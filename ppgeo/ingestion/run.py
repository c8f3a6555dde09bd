"""Footage to shards, with a report."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, as_paths
from ppgeo.core.options import checked
from ppgeo.core.outputs.folder import output_folder, remove_files
from ppgeo.core.outputs.layouts import SHARDS
from ppgeo.core.serialization import Json
from ppgeo.datasets.discover import find_recordings
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.logs.listing import Listing
from ppgeo.datasets.shards.manifest import Manifest
from ppgeo.imaging.framing import parse_size
from ppgeo.ingestion.config import IngestConfig
from ppgeo.ingestion.folder import ALREADY_THERE, REPORT_NAME, fill_folder
from ppgeo.ingestion.report import write_ingest_report

log = logging.getLogger(__name__)


@checked
def ingest(
    sources: StrPath | Sequence[StrPath], out: StrPath, config: IngestConfig = IngestConfig(), overwrite: bool = False
) -> Json:
    """Adds the recordings in `sources` to the shards folder `out`; with `overwrite`, replaces what is there."""
    folder, paths = Path(out), as_paths(sources)
    parse_size(config.size)
    with output_folder(folder, SHARDS, paths, overwrite, (config, paths)) as work:
        recordings, problems = _find(paths, config)
        require(recordings, _first_of(problems))
        result = fill_folder(recordings, work, config)
        problems += result.problems
        manifest = result.manifest
        lost = _lost_by_replacing(folder, manifest, problems) if work != folder else None
        if lost or not manifest.recordings:  # There is nothing that the same command could continue.
            remove_files(work, [*SHARDS.own_files(work), SHARDS.marker])
        require(result.usable, _first_of(problems))
        require(not lost, f"{lost}; --overwrite would lose its shards in {folder}, so mend it or leave it out")
        write_ingest_report(work / REPORT_NAME, manifest.recordings + result.unusable, problems)
    for problem in problems:
        log.warning("skipped %s", problem)
    dropped = sum(
        (Counter(recording.frames_dropped) for recording in manifest.recordings + result.unusable), Counter[str]()
    )
    return {
        "out": str(folder),
        "report": str(folder / REPORT_NAME),
        "recordings": len(manifest.recordings),
        "recordings_added": result.added,
        "frames_kept": sum(recording.frames_kept for recording in manifest.recordings),
        "frames_dropped": dict(dropped),
        "skipped": problems,
    }


def _find(paths: Sequence[Path], config: IngestConfig) -> tuple[list[Footage], list[str]]:
    """Return the recordings in `paths`, and a line for each source that has none."""
    recordings: list[Footage] = []
    problems: list[str] = []
    listing = Listing()
    for path in paths:
        found = list(find_recordings(path, config.topic, listing))
        if not found:
            problems.append(f"{path}: holds no videos and no image sequences")
        recordings += [item for item in found if isinstance(item, Footage)]
        problems += [str(item) for item in found if isinstance(item, UserError)]
    return recordings, problems


def _lost_by_replacing(folder: Path, replacement: Manifest, problems: Sequence[str]) -> str | None:
    """Return the problem with a source that gave the shards in `folder` more than it gives now, if there is one."""
    # By the last part of the name, as the command may be run from another folder than before.
    failed = {_file_name(problem.partition(": ")[0]): problem for problem in problems if ALREADY_THERE not in problem}
    for recording in replacement.recordings:
        if damaged := recording.frames_dropped.get("damaged"):
            failed.setdefault(_file_name(recording.name), f"{recording.name}: has {damaged} damaged frames")
    if not failed:
        return None
    unchanged = {recording.id for recording in replacement.recordings}
    for old in Manifest.read(folder).recordings:
        names = [_file_name(old.name), *Path(old.name).parts]
        if old.id not in unchanged and (problem := next(filter(None, map(failed.get, names)), None)):
            return problem
    return None


def _file_name(source: str) -> str:
    """Return the last part of a recording's name, without a bag's topic."""
    return Path(source.partition(":/")[0]).name


def _first_of(problems: list[str]) -> str:
    return "".join(problems[:1]) + (
        f" ({len(problems) - 1} more sources gave nothing either)" if len(problems) > 1 else ""
    )
