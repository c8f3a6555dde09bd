"""Ingests many recordings into one shards folder, in parallel, adding to what is already there.

The recordings enter the manifest only at the end. Until then each finished one has its own description on disk, so an
interrupted ingest continues without reading it again.
"""

import logging
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.outputs.folder import remove_files
from ppgeo.core.outputs.layouts import SHARDS, recording_files
from ppgeo.core.progress import counter
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.shards.manifest import MANIFEST_NAME, MIN_SPAN_FRAMES, Manifest, Recording, recording_folder
from ppgeo.imaging.framing import parse_size
from ppgeo.ingestion.config import IngestConfig
from ppgeo.ingestion.copies import find_superseded
from ppgeo.ingestion.recording import DESCRIPTION_NAME, ingest_recording, recording_options

log = logging.getLogger(__name__)

REPORT_NAME = "report.html"
ALREADY_THERE = "its footage is already there, in"
"""Part of the message for a source that is skipped as a copy of another."""
_MAX_DEFAULT_WORKERS = 8


@dataclass(frozen=True)
class IngestResult:
    """The outcome of `fill_folder`."""

    manifest: Manifest
    """As it now stands in the folder."""
    added_count: int
    """How many recordings are new in it."""
    usable_count: int
    """How many of the given recordings have their footage in the folder now, whether or not they did before."""
    unusable: list[Recording]
    """Those that could be read, but have no frame worth keeping."""
    problems: list[str]
    """A line for each source that gave nothing."""


def fill_folder(sources: list[Footage], folder: Path, config: IngestConfig) -> IngestResult:
    """Ingest those of `sources` that the shards `folder` does not hold yet, and update its manifest.

    A source that fails does not stop the others; it gets a line in the result's `problems`.
    """
    manifest = _open_manifest(folder, config)
    existing = {recording.id: recording for recording in manifest.recordings}
    sources_by_id, problems = _identify(sources)
    _require_same_options(sources_by_id, existing, folder, config)

    pending = {identifier: footage for identifier, footage in sources_by_id.items() if identifier not in existing}
    results = _ingest_in_parallel(pending, folder, config)
    ingested = [result for result in results if isinstance(result, Recording)]
    usable = [recording for recording in ingested if recording.frames_kept]
    unusable = [recording for recording in ingested if not recording.frames_kept]
    problems += [result for result in results if isinstance(result, str)]
    problems += [_why_unusable(recording) for recording in unusable]

    superseded = find_superseded(manifest.recordings, usable, folder)
    superseded_ids = {recording.id for recording, _ in superseded}
    kept = [recording for recording in manifest.recordings if recording.id not in superseded_ids]
    added = [recording for recording in usable if recording.id not in superseded_ids]
    manifest = replace(manifest, recordings=kept).extended(added, folder)
    manifest.write(folder)

    for recording, replacement in superseded:
        if recording.id in existing:
            log.info("%s: takes the place of the %s that was ingested before", replacement.name, recording.name)
        else:
            problems.append(f"{recording.name}: {ALREADY_THERE} {replacement.name}")
    if superseded_ids:
        _remove_recordings(folder, superseded_ids)

    already_ingested_count = len(sources_by_id) - len(pending)
    return IngestResult(manifest, len(added), len(usable) + already_ingested_count, unusable, problems)


def _open_manifest(folder: Path, config: IngestConfig) -> Manifest:
    """Return the folder's manifest, or write an empty one. Refuse a folder with another frame size or rate."""
    size = parse_size(config.size)
    if not (folder / MANIFEST_NAME).exists():
        Manifest(size, config.fps, []).write(folder)
    manifest = Manifest.read(folder)
    height, width = manifest.size
    its_fps = f"--fps {manifest.fps:g}" if manifest.fps else "no --fps"
    require(
        manifest.size == size and manifest.fps == config.fps,
        f"{folder}: was made with --size {height}x{width} and {its_fps}; use the same, another folder, or --overwrite",
    )
    return manifest


def _identify(sources: list[Footage]) -> tuple[dict[str, Footage], list[str]]:
    """Return the sources by their fingerprints, and a line for each one that cannot be read."""
    sources_by_id: dict[str, Footage] = {}
    problems: list[str] = []
    for footage in sources:
        try:
            # Copies of one file have the same fingerprint, so they cannot end up on both sides of the split.
            sources_by_id.setdefault(footage.fingerprint(), footage)
        except OSError as error:
            problems.append(f"{footage.name}: {first_line(error)}")
    return sources_by_id, problems


def _require_same_options(
    sources_by_id: dict[str, Footage], existing: dict[str, Recording], folder: Path, config: IngestConfig
) -> None:
    """Refuse a `--crop` or `--camera` that differs from the one with which a source was ingested before."""
    options = recording_options(config)
    if not any(options.values()):
        return
    for identifier in sources_by_id.keys() & existing.keys():
        name = sources_by_id[identifier].name
        require(
            existing[identifier].options == options,
            f"{name}: is already in {folder} with another --crop or --camera; pass --overwrite",
        )


def _ingest_in_parallel(pending: dict[str, Footage], folder: Path, config: IngestConfig) -> list[Recording | str]:
    """Ingest the sources of `pending`, which are keyed by id. Return for each its description, or why it failed."""
    stop = threading.Event()

    def on_progress() -> None:
        if stop.is_set():
            raise InterruptedError
        bar.update(0)  # Keeps the bar's clock running.

    def ingest_one(identifier: str) -> Recording | str:
        try:
            finished = _finished_earlier(folder, identifier, config)
            return finished or ingest_recording(pending[identifier], identifier, folder, config, on_progress)
        except UserError as error:
            return str(error)
        finally:
            bar.update()

    workers = config.workers or min(_MAX_DEFAULT_WORKERS, os.cpu_count() or 1)
    with counter("ingest", total=len(pending), unit="recording") as bar, ThreadPoolExecutor(workers) as pool:
        try:
            return list(pool.map(ingest_one, pending))
        finally:
            stop.set()  # After Ctrl-C or an error, this ends the threads that are still at work.


def _finished_earlier(folder: Path, identifier: str, config: IngestConfig) -> Recording | None:
    """Return the recording if an interrupted ingest finished it with the same options, and kept frames of it."""
    path = recording_folder(folder, identifier) / DESCRIPTION_NAME
    if not path.exists():
        return None
    recording = serialization.load(Recording, serialization.read_json(path, "shards"), path)
    return recording if recording.options == recording_options(config) and recording.frames_kept else None


def _remove_recordings(folder: Path, identifiers: set[str]) -> None:
    """Delete the shards and the other files of these recordings."""
    any_identifier = "|".join(identifiers)
    pattern = re.compile(recording_files(f"({any_identifier})"))
    remove_files(folder, filter(pattern.fullmatch, SHARDS.own_files(folder)))


def _why_unusable(recording: Recording) -> str:
    """Return the line that tells the user why no frame of a recording was kept."""
    dropped = recording.frames_dropped
    if sum(dropped.values()) < MIN_SPAN_FRAMES or set(dropped) == {"short"}:
        needed = f"{MIN_SPAN_FRAMES} frames, {recording.gap:.2g} s apart"
        return f"{recording.name}: is too short to train on (it needs {needed})"
    commonest_first = sorted(dropped.items(), key=lambda item: -item[1])
    counts = ", ".join(f"{count} {reason}" for reason, count in commonest_first)
    return f"{recording.name}: shows no driving to learn from (frames dropped: {counts})"
