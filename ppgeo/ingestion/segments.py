"""Tracks a recording at its frame gap and finds the spans of clean driving in it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ppgeo.datasets.analysis.curation import PAIR_STATISTICS, FrameStatus, classify_pairs
from ppgeo.datasets.analysis.pairs import measure_pairs
from ppgeo.datasets.analysis.tracks import tracking_image
from ppgeo.datasets.footage.buffer import DiskBuffer, FrameBuffer
from ppgeo.datasets.shards.manifest import MIN_SPAN_FRAMES
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Box
from ppgeo.imaging.images import resize
from ppgeo.imaging.travel_point import TravelPoint

TRACKABLE_INLIERS = 20
TRACKABLE_GAP_SECONDS = 0.45
_CHUNK = 64


@dataclass(frozen=True)
class Segment:
    """Frames one gap apart, in the order that drives forwards. Pair i joins frames i and i + 1."""

    frames: Array
    """(N,) places in the frame spool."""
    evidence: Array
    """(N - 1,) EVIDENCE."""
    first_tracks: int
    """The place of pair 0 in the track spool."""
    spans: list[range]
    verdicts: Array
    """(N,) Verdict for each frame."""


def follow(
    frames: Array,
    buffer: FrameBuffer,
    tracks: DiskBuffer,
    crop: Box,
    camera: Camera,
    travel: TravelPoint,
    mask: Image,
    on_progress: Callable[[], None],
) -> Segment:
    """Tracks and judges `frames`; appends to `tracks` those that fit the static scene. `mask` is cropped."""
    first_tracks, found = len(tracks), [np.empty(0, PAIR_STATISTICS)]
    for start in range(0, len(frames) - 1, _CHUNK):
        on_progress()
        grays = [tracking_image(crop.cut(buffer.image(i))) for i in frames[start : start + _CHUNK + 1]]
        matches, motion, statistics = measure_pairs(grays[:-1], grays[1:], mask, camera, travel)
        found.append(statistics)
        found[-1]["alike"] = _likeness(grays)
        for pair in motion.static(matches):
            tracks.append(pair.tobytes())
    evidence = np.concatenate(found)
    spans, verdicts = _find_spans(evidence, buffer.times[frames], buffer.blank[frames])
    return Segment(frames, evidence, first_tracks, spans, verdicts)


def _likeness(grays: list[Image]) -> Array:
    thumbnails = np.stack([resize(gray, (8, 16)).ravel() for gray in grays]).astype(float)
    thumbnails -= thumbnails.mean(axis=1, keepdims=True)
    thumbnails /= np.linalg.norm(thumbnails, axis=1, keepdims=True) + 1e-6
    return np.asarray((thumbnails[:-1] * thumbnails[1:]).sum(axis=1))


def _find_spans(evidence: Array, times: Array, blank: Array) -> tuple[list[range], Array]:
    if not len(evidence):
        return [], np.where(blank, FrameStatus.BLANK, FrameStatus.SHORT)
    seconds, shown = np.abs(np.diff(times)), ~(blank[:-1] | blank[1:])
    gap = np.median(seconds)
    trackable = (
        gap < TRACKABLE_GAP_SECONDS or not shown.any() or np.median(evidence["inliers"][shown]) >= TRACKABLE_INLIERS
    )
    pairs = classify_pairs(evidence, bool(trackable))
    pairs[(pairs == FrameStatus.KEPT) & (seconds > 2.1 * gap)] = FrameStatus.CUT
    pairs[~shown] = FrameStatus.CUT
    edges = np.flatnonzero(np.diff(pairs == FrameStatus.KEPT, prepend=False, append=False))
    spans = [range(start, stop + 1) for start, stop in edges.reshape(-1, 2) if stop + 1 - start >= MIN_SPAN_FRAMES]
    verdicts = np.append(pairs, pairs[-1])
    verdicts[verdicts == FrameStatus.KEPT] = FrameStatus.SHORT
    for span in spans:
        verdicts[span] = FrameStatus.KEPT
    verdicts[blank] = FrameStatus.BLANK
    return spans, verdicts
