"""Footage to shards, with a report."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ppgeo.datasets.discover import find_recordings
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.framing import parse_size
from ppgeo.datasets.ingest.config import IngestConfig
from ppgeo.datasets.ingest.folder import REPORT_NAME, clear_folder, fill_folder
from ppgeo.datasets.manifest import MANIFEST_NAME, Manifest
from ppgeo.errors import UserError, require
from ppgeo.files import LOCK_NAME, StrPath, as_paths, locked, require_ours_or_empty
from ppgeo.stored import Json
from ppgeo.viz.ingest_report import write_ingest_report

log = logging.getLogger(__name__)


def ingest(
    sources: StrPath | Sequence[StrPath], out: StrPath, config: IngestConfig = IngestConfig(), overwrite: bool = False
) -> Json:
    """Adds the recordings in `sources` to the shards folder `out`; with `overwrite`, replaces what is there."""
    folder, paths = Path(out), as_paths(sources)
    parse_size(config.size)
    require_ours_or_empty(folder, MANIFEST_NAME)
    if (folder / MANIFEST_NAME).exists():
        Manifest.read(folder)  # Other programs write manifests too.
    recordings, problems = list[Footage](), list[str]()
    for path in paths:
        found = list(find_recordings(path, config.topic)) or [
            UserError(f"{path}: holds no videos and no image sequences")
        ]
        recordings += [item for item in found if isinstance(item, Footage)]
        problems += [str(item) for item in found if isinstance(item, UserError)]
    require(recordings, _first_of(problems))
    with locked(folder):
        # A replacement is made beside the old shards, which go only once it has worked.
        place = folder / ".replacement" if overwrite and (folder / MANIFEST_NAME).exists() else folder
        if place != folder:
            clear_folder(place)
        result = fill_folder(recordings, place, config)
        problems += result.problems
        manifest = result.manifest
        if not manifest.recordings:
            clear_folder(place)
            (place / LOCK_NAME).unlink(missing_ok=True)
            with suppress(OSError):
                place.rmdir()
        require(result.usable, _first_of(problems))
        if place != folder:
            clear_folder(folder)
            for entry in sorted(place.iterdir(), key=lambda entry: entry.name == MANIFEST_NAME):
                entry.rename(folder / entry.name)
            place.rmdir()
        write_ingest_report(folder / REPORT_NAME, manifest.recordings + result.unusable, problems)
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


def _first_of(problems: list[str]) -> str:
    return "".join(problems[:1]) + (
        f" ({len(problems) - 1} more sources gave nothing either)" if len(problems) > 1 else ""
    )
