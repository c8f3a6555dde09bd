"""Many recordings into one shards folder: in parallel, resumably, and adding to what is there."""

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
from ppgeo.ingestion.copies import superseded
from ppgeo.ingestion.recording import RECORD_NAME, ingest_recording

log = logging.getLogger(__name__)

REPORT_NAME = "report.html"
ALREADY_THERE = "its footage is already there, in"


@dataclass(frozen=True)
class Ingested:
    manifest: Manifest
    added: int
    usable: int
    """Of the recordings given, those that are now in the folder."""
    unusable: list[Recording]
    """Readable, but with no frame worth keeping."""
    problems: list[str]
    """A line for each source that gave nothing."""


def fill_folder(recordings: list[Footage], folder: Path, config: IngestConfig) -> Ingested:
    size = parse_size(config.size)
    if not (folder / MANIFEST_NAME).exists():
        Manifest(size, config.fps, []).write(folder)
    manifest = Manifest.read(folder)
    require(
        (manifest.size, manifest.fps) == (size, config.fps),
        f"{folder}: was made with --size {manifest.size[0]}x{manifest.size[1]} and "
        f"{f'--fps {manifest.fps:g}' if manifest.fps else 'no --fps'}; use the same, another folder, or --overwrite",
    )
    known = {recording.id: recording for recording in manifest.recordings}
    wanted, unreadable = dict[str, Footage](), list[str]()
    for footage in recordings:
        try:  # Copies of one file share a fingerprint, so they cannot end up on both sides of the split.
            wanted.setdefault(footage.fingerprint(), footage)
        except OSError as error:
            unreadable.append(f"{footage.name}: {first_line(error)}")
    options = {"crop": config.crop, "camera": config.camera}
    for identifier in wanted.keys() & known.keys():
        require(
            not any(options.values()) or known[identifier].options == options,
            f"{wanted[identifier].name}: is already in {folder} with another --crop or --camera; pass --overwrite",
        )
    stop = threading.Event()

    def on_progress() -> None:
        if stop.is_set():
            raise InterruptedError
        bar.update(0)

    def work(identifier: str) -> Recording | str:
        record = recording_folder(folder, identifier) / RECORD_NAME
        try:
            if record.exists():
                done = serialization.load(Recording, serialization.read_json(record, "shards"), record)
                if done.options == options and done.frames_kept:
                    return done
            return ingest_recording(wanted[identifier], identifier, folder, config, on_progress)
        except UserError as error:
            return str(error)
        finally:
            bar.update()

    pending = [identifier for identifier in wanted if identifier not in known]
    workers = config.workers or min(8, os.cpu_count() or 1)
    with counter("ingest", total=len(pending), unit="recording") as bar, ThreadPoolExecutor(workers) as pool:
        try:
            results = list(pool.map(work, pending))
        finally:
            stop.set()
    read = [result for result in results if isinstance(result, Recording)]
    usable, unusable = [r for r in read if r.frames_kept], [r for r in read if not r.frames_kept]
    repeats = superseded(manifest.recordings, usable, folder)
    dropped = {recording.id for recording, _ in repeats}
    kept = [recording for recording in manifest.recordings if recording.id not in dropped]
    added = [recording for recording in usable if recording.id not in dropped]
    manifest = replace(manifest, recordings=kept).extended(added, folder)
    manifest.write(folder)
    problems = unreadable + [result for result in results if isinstance(result, str)]
    problems += [_why_unusable(recording) for recording in unusable]
    for recording, other in repeats:
        if recording.id in known:
            log.info("%s: takes the place of the %s that was ingested before", other.name, recording.name)
        else:
            problems.append(f"{recording.name}: {ALREADY_THERE} {other.name}")
    if dropped:
        pattern = re.compile(recording_files(f"({'|'.join(dropped)})"))
        remove_files(folder, filter(pattern.fullmatch, SHARDS.own_files(folder)))
    return Ingested(manifest, len(added), len(usable) + len(wanted) - len(pending), unusable, problems)


def _why_unusable(recording: Recording) -> str:
    dropped = recording.frames_dropped
    if sum(dropped.values()) < MIN_SPAN_FRAMES or set(dropped) == {"short"}:
        needed = f"{MIN_SPAN_FRAMES} frames, {recording.gap:.2g} s apart"
        return f"{recording.name}: is too short to train on (it needs {needed})"
    counts = ", ".join(f"{count} {reason}" for reason, count in sorted(dropped.items(), key=lambda item: -item[1]))
    return f"{recording.name}: shows no driving to learn from (frames dropped: {counts})"
