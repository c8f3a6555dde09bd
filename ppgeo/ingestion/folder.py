"""Ingests many recordings into one shards folder, in parallel, adding to what is already there.

The recordings enter the manifest only at the end. Until then each finished one has its own description on disk, so an
interrupted ingest continues without reading it again.
"""

import logging
import os
import re
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.outputs.folder import remove_files
from ppgeo.core.outputs.layouts import SHARDS, recording_files
from ppgeo.core.progress import counter
from ppgeo.datasets.discover import Archive
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.shards.manifest import MANIFEST_NAME, MIN_SPAN_FRAMES, Manifest, Recording, recording_folder
from ppgeo.imaging.framing import parse_size
from ppgeo.ingestion.config import IngestConfig
from ppgeo.ingestion.copies import find_superseded
from ppgeo.ingestion.recording import DESCRIPTION_NAME, ingest_recording, recording_options
from ppgeo.ingestion.sources import ALREADY_THERE, Sources, nothing_found

log = logging.getLogger(__name__)

REPORT_NAME = "report.html"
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
    assumed_fps: dict[str, float]
    """By name, the frame rate that was assumed for each recording that was read and states none."""


def fill_folder(sources: Sources, folder: Path, config: IngestConfig) -> IngestResult:
    """Ingest those of `sources` that the shards `folder` does not hold yet, and update its manifest.

    A source that fails does not stop the others; it gets a line in the result's `problems`.
    """
    manifest = _open_manifest(folder, config)
    existing = {recording.id: recording for recording in manifest.recordings}
    selection = _Selection(existing, folder, config)
    # A list, so that wrong options are refused before any work. Archives are unpacked only as their turn comes.
    pending = list(selection.new(sources.footage))
    pending_in_archives = selection.new(_unpack_in_turn(sources.archives))
    total = None if sources.archives else len(pending)
    results, assumed_fps = _ingest_in_parallel(chain(pending, pending_in_archives), total, folder, config)

    problems = sources.problems + selection.problems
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

    usable_count = len(usable) + len(selection.seen_ids & existing.keys())
    return IngestResult(manifest, len(added), usable_count, unusable, problems, assumed_fps)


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


def _unpack_in_turn(archives: list[Archive]) -> Iterator[Footage | UserError]:
    """Yield the recordings of one archive after another, and an error for each that has none."""
    for archive in archives:
        is_empty = True
        for found in archive.recordings():
            is_empty = False
            yield found
        if is_empty:
            yield nothing_found(archive.path)


class _Selection:
    """Picks the sources that still have to be ingested, given the `existing` recordings of `folder` by their ids."""

    def __init__(self, existing: dict[str, Recording], folder: Path, config: IngestConfig) -> None:
        self._existing = existing
        self._folder = folder
        self._options = recording_options(config)
        self.seen_ids: set[str] = set()
        """The fingerprints of all sources so far."""
        self.problems: list[str] = []
        """A line for each source so far that cannot be read."""

    def new(self, sources: Iterable[Footage | UserError]) -> Iterator[tuple[str, Footage]]:
        """Yield the fingerprint and the footage of each source that is neither in the folder nor seen before."""
        for source in sources:
            if isinstance(source, UserError):
                self.problems.append(str(source))
                continue
            try:
                identifier = source.fingerprint()
            except OSError as error:
                self.problems.append(f"{source.name}: {first_line(error)}")
                continue
            # Copies of one file have the same fingerprint, so they cannot end up on both sides of the split.
            if identifier in self.seen_ids:
                continue
            self.seen_ids.add(identifier)
            if identifier in self._existing:
                self._require_same_options(self._existing[identifier], source.name)
            else:
                yield identifier, source

    def _require_same_options(self, recording: Recording, name: str) -> None:
        """Refuse a `--crop` or `--camera` that differs from the one with which a source was ingested before."""
        require(
            not any(self._options.values()) or recording.options == self._options,
            f"{name}: is already in {self._folder} with another --crop or --camera; pass --overwrite",
        )


def _ingest_in_parallel(
    pending: Iterable[tuple[str, Footage]], total: int | None, folder: Path, config: IngestConfig
) -> tuple[list[Recording | str], dict[str, float]]:
    """Ingest the sources of `pending`, taking the next one only when a worker is free for the one before.

    Args:
        pending: The id and the footage of each source.
        total: How many there are, if that is known.
        folder: The shards folder.
        config: The user's options.

    Returns:
        For each source, in order, its description or why it failed; and `IngestResult.assumed_fps`.
    """
    stop = threading.Event()
    assumed_fps: dict[str, float] = {}

    def on_progress() -> None:
        if stop.is_set():
            raise InterruptedError
        bar.update(0)  # Keeps the bar's clock running.

    def ingest_one(identifier: str, footage: Footage) -> Recording | str:
        try:
            finished = _finished_earlier(folder, identifier, config)
            recording = finished or ingest_recording(footage, identifier, folder, config, on_progress)
            if fps := footage.assumed_fps():
                assumed_fps[footage.name] = fps
            return recording
        except UserError as error:
            return str(error)
        finally:
            bar.update()

    workers = config.workers or min(_MAX_DEFAULT_WORKERS, os.cpu_count() or 1)
    jobs: list[Future[Recording | str]] = []
    running: set[Future[Recording | str]] = set()
    with counter("ingest", total=total, unit="recording") as bar, ThreadPoolExecutor(workers) as pool:
        try:
            # Not `pool.map`: it would unpack every archive at once or, with a buffer, idle behind one long recording.
            for identifier, footage in pending:
                if len(running) == workers:
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    for job in done:
                        job.result()  # Raises an unexpected error now, not after all other sources.
                jobs.append(pool.submit(ingest_one, identifier, footage))
                running.add(jobs[-1])
            results = [job.result() for job in jobs]
        finally:
            stop.set()  # After Ctrl-C or an error, this ends the threads that are still at work.
    return results, dict(sorted(assumed_fps.items()))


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
