"""One recording, from footage to shards. The footage is decoded once."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ppgeo.core import serialization
from ppgeo.core.files import atomic
from ppgeo.datasets.analysis.calibration import SURVEY_FPS, survey, working_width
from ppgeo.datasets.analysis.curation import Verdict
from ppgeo.datasets.analysis.tracks import MAX_TRACKS
from ppgeo.datasets.footage.base import Footage, Frame
from ppgeo.datasets.footage.buffer import FrameSpool, Spool
from ppgeo.datasets.shards.index import INDEX, INDEX_NAME
from ppgeo.datasets.shards.manifest import Recording, recording_folder
from ppgeo.datasets.shards.writer import write_shards
from ppgeo.imaging import images, signatures
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.camera import parse_camera
from ppgeo.imaging.framing import Framing, parse_crop, parse_size
from ppgeo.ingestion.config import IngestConfig
from ppgeo.ingestion.segments import Chain, follow

RECORD_NAME = "recording.json"
SIGNATURES_NAME = "signatures.npy"
TURN_RADIANS_PER_SECOND = math.radians(3)
SHEET_FRAMES = 6
TIMELINE = np.dtype([("time", "<f8"), ("verdict", "u1")])


def ingest_recording(
    footage: Footage, identifier: str, folder: Path, config: IngestConfig, pulse: Callable[[], None]
) -> Recording:
    """`pulse` is called often; it shows progress, and raises to stop."""
    size = parse_size(config.size)
    crop = parse_crop(config.crop, footage.size, footage.name) if config.crop else None
    calibration = parse_camera(config.camera, footage.size, footage.name) if config.camera else None
    # A low --fps is still surveyed at the usual rate, where tracking works.
    fps = config.fps * max(1, round(SURVEY_FPS / config.fps)) if config.fps else SURVEY_FPS
    width = working_width(size, crop)

    def decoded() -> Iterator[Frame]:
        for frame in footage.frames(fps, width):
            pulse()
            yield frame

    with FrameSpool(folder) as spool, Spool(folder) as tracks:
        seen = survey(spool.fill(decoded()), crop, calibration)
        crop = (crop or seen.framing(footage.size, size).crop).snapped(spool.size)
        framing, camera, mask = Framing(footage.size, crop, size), seen.camera.cropped(crop), crop.cut(seen.mask)
        travel = seen.travel.cropped(crop)
        stride = max(1, round((1 / config.fps if config.fps else seen.gap) / spool.interval))
        # A second chain, half a gap later, doubles what small footage has to show.
        phases = sorted({0, 0 if config.fps else stride // 2})
        order = np.arange(len(spool))[:: -1 if seen.backwards else 1]
        chains = [follow(order[phase::stride], spool, tracks, crop, camera, travel, mask, pulse) for phase in phases]
        index, sources = _index(chains, spool)

        def sample(row: int) -> tuple[Image, Array]:
            pulse()
            frame, pair = sources[row]
            matches = np.frombuffer(tracks[pair], np.float32) if pair >= 0 else np.full(4 * MAX_TRACKS, np.nan, "f4")
            return framing.apply(spool.image(frame)), matches.reshape(-1, 4)

        shards = write_shards(folder, identifier, index, sample)
        timeline = _timeline(chains, spool)
        shown = sources[:, 0] if len(sources) else np.arange(len(spool))
        sheet = [spool.image(i) for i in np.sort(shown)[np.linspace(0, len(shown) - 1, SHEET_FRAMES).astype(int)]]
        gap = stride * spool.interval

    dropped = Counter(Verdict(verdict).name.lower() for verdict in timeline["verdict"].tolist() if verdict)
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
        footage_samples=signatures.to_text(signatures.pick_samples(spool.signatures)),
    )
    place = recording_folder(folder, identifier)
    for name, array in ((INDEX_NAME, index), ("timeline.npy", timeline), (SIGNATURES_NAME, spool.signatures)):
        with atomic(place / name) as partial:
            np.save(partial, array)
    images.save(place / "mask.png", images.resize_mask(mask, size))
    images.save(place / "frames.jpg", np.hstack(sheet))
    serialization.write_json(place / RECORD_NAME, "shards", asdict(recording))  # Last: it marks the rest as whole.
    return recording


def _index(chains: list[Chain], spool: FrameSpool) -> tuple[Array, Array]:
    """INDEX rows (N,) for the kept frames, and (N, 2) their places in the two spools (-1: no tracks)."""
    indices, sources = [np.empty(0, INDEX)], [np.empty((0, 2), int)]
    for chain in chains:
        for span in chain.spans:
            rows, pairs = np.zeros(len(span), INDEX), np.array(span[:-1])
            rows["time"], rows["span"] = spool.times[chain.frames[span]], len(indices) - 1
            for name in ("guide", "confidence"):
                rows[name][:-1] = chain.evidence[name][pairs]
            indices.append(rows)
            sources.append(np.column_stack([chain.frames[span], np.append(chain.first_tracks + pairs, -1)]))
    return np.concatenate(indices), np.concatenate(sources)


def _timeline(chains: list[Chain], spool: FrameSpool) -> Array:
    # A picture that stays the same for over a second is a standstill rather than a repeated frame.
    before = np.searchsorted(spool.times, spool.repeat_times, "right") - 1
    frozen = np.bincount(before, minlength=len(spool))[before] >= SURVEY_FPS
    times = [*(spool.times[chain.frames] for chain in chains), spool.repeat_times]
    verdicts = [*(chain.verdicts for chain in chains), np.where(frozen, Verdict.PARKED, Verdict.DUPLICATE)]
    timeline = np.empty(sum(map(len, times)), TIMELINE)
    timeline["time"], timeline["verdict"] = np.concatenate(times), np.concatenate(verdicts)
    return np.sort(timeline, order="time")
