"""One recording, from footage to shards. The footage is decoded once."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ppgeo.core import serialization
from ppgeo.core.files import atomic
from ppgeo.datasets.analysis.calibration import CALIBRATION_FPS, calibrate, working_width
from ppgeo.datasets.analysis.curation import FrameStatus
from ppgeo.datasets.analysis.tracks import MAX_TRACKS
from ppgeo.datasets.footage.base import Footage, Frame
from ppgeo.datasets.footage.buffer import DiskBuffer, FrameBuffer
from ppgeo.datasets.shards.index import INDEX, INDEX_NAME
from ppgeo.datasets.shards.manifest import Recording, recording_folder
from ppgeo.datasets.shards.writer import write_shards
from ppgeo.imaging import images, signatures
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.camera import parse_camera
from ppgeo.imaging.framing import Framing, parse_crop, parse_size
from ppgeo.ingestion.config import IngestConfig
from ppgeo.ingestion.segments import Segment, follow

RECORD_NAME = "recording.json"
SIGNATURES_NAME = "signatures.npy"
TURN_RADIANS_PER_SECOND = math.radians(3)
SHEET_FRAMES = 6
TIMELINE = np.dtype([("time", "<f8"), ("verdict", "u1")])


def ingest_recording(
    footage: Footage, identifier: str, folder: Path, config: IngestConfig, on_progress: Callable[[], None]
) -> Recording:
    """`on_progress` is called often; it shows progress, and raises to stop."""
    size = parse_size(config.size)
    crop = parse_crop(config.crop, footage.size, footage.name) if config.crop else None
    calibration = parse_camera(config.camera, footage.size, footage.name) if config.camera else None
    # A low --fps is still surveyed at the usual rate, where tracking works.
    fps = config.fps * max(1, round(CALIBRATION_FPS / config.fps)) if config.fps else CALIBRATION_FPS
    width = working_width(size, crop)

    def decoded() -> Iterator[Frame]:
        for frame in footage.frames(fps, width):
            on_progress()
            yield frame

    with FrameBuffer(folder) as buffer, DiskBuffer(folder) as tracks:
        seen = calibrate(buffer.fill(decoded()), crop, calibration)
        crop = (crop or seen.framing(footage.size, size).crop).snapped(buffer.size)
        framing, camera, mask = Framing(footage.size, crop, size), seen.camera.cropped(crop), crop.cut(seen.mask)
        travel = seen.travel.cropped(crop)
        stride = max(1, round((1 / config.fps if config.fps else seen.gap) / buffer.interval))
        # A second chain, half a gap later, doubles what small footage has to show.
        phases = sorted({0, 0 if config.fps else stride // 2})
        order = np.arange(len(buffer))[:: -1 if seen.backwards else 1]
        chains = [
            follow(order[phase::stride], buffer, tracks, crop, camera, travel, mask, on_progress) for phase in phases
        ]
        index, sources = _index(chains, buffer)

        def sample(row: int) -> tuple[Image, Array]:
            on_progress()
            frame, pair = sources[row]
            matches = np.frombuffer(tracks[pair], np.float32) if pair >= 0 else np.full(4 * MAX_TRACKS, np.nan, "f4")
            return framing.apply(buffer.image(frame)), matches.reshape(-1, 4)

        shards = write_shards(folder, identifier, index, sample)
        timeline = _timeline(chains, buffer)
        shown = sources[:, 0] if len(sources) else np.arange(len(buffer))
        sheet = [buffer.image(i) for i in np.sort(shown)[np.linspace(0, len(shown) - 1, SHEET_FRAMES).astype(int)]]
        gap = stride * buffer.interval

    dropped = Counter(FrameStatus(verdict).name.lower() for verdict in timeline["verdict"].tolist() if verdict)
    turning = np.abs(index["guide"][:, 1]) / camera.fx > TURN_RADIANS_PER_SECOND * gap
    recording = Recording(
        id=identifier,
        name=footage.name,
        framing=framing,
        camera=camera,
        travel=travel,
        focal_source=seen.focal_source,
        gap=gap,
        backwards=seen.backwards,
        shards=shards,
        frames_kept=len(index),
        frames_dropped=dict(dropped + Counter(damaged=footage.damaged)),
        turn_share=float(turning.sum() / max(1, len(index))),
        options={"crop": config.crop, "camera": config.camera},
        footage_samples=signatures.to_text(signatures.pick_samples(buffer.signatures)),
    )
    place = recording_folder(folder, identifier)
    for name, array in ((INDEX_NAME, index), ("timeline.npy", timeline), (SIGNATURES_NAME, buffer.signatures)):
        with atomic(place / name) as partial:
            np.save(partial, array)
    images.save(place / "mask.png", images.resize_mask(mask, size))
    images.save(place / "frames.jpg", np.hstack(sheet))
    serialization.write_json(place / RECORD_NAME, "shards", asdict(recording))  # Last: it marks the rest as whole.
    return recording


def _index(chains: list[Segment], buffer: FrameBuffer) -> tuple[Array, Array]:
    """INDEX rows (N,) for the kept frames, and (N, 2) their places in the two spools (-1: no tracks)."""
    indices, sources = [np.empty(0, INDEX)], [np.empty((0, 2), int)]
    for chain in chains:
        for span in chain.spans:
            rows, pairs = np.zeros(len(span), INDEX), np.array(span[:-1])
            rows["time"], rows["span"] = buffer.times[chain.frames[span]], len(indices) - 1
            for name in ("guide", "confidence"):
                rows[name][:-1] = chain.evidence[name][pairs]
            indices.append(rows)
            sources.append(np.column_stack([chain.frames[span], np.append(chain.first_tracks + pairs, -1)]))
    return np.concatenate(indices), np.concatenate(sources)


def _timeline(chains: list[Segment], buffer: FrameBuffer) -> Array:
    # A picture that stays the same for over a second is a standstill rather than a repeated frame.
    before = np.searchsorted(buffer.times, buffer.repeat_times, "right") - 1
    frozen = np.bincount(before, minlength=len(buffer))[before] >= CALIBRATION_FPS
    times = [*(buffer.times[chain.frames] for chain in chains), buffer.repeat_times]
    verdicts = [*(chain.verdicts for chain in chains), np.where(frozen, FrameStatus.PARKED, FrameStatus.DUPLICATE)]
    timeline = np.empty(sum(map(len, times)), TIMELINE)
    timeline["time"], timeline["verdict"] = np.concatenate(times), np.concatenate(verdicts)
    return np.sort(timeline, order="time")
