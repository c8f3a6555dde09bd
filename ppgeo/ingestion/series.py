"""Tracks a series of a recording's frames, and finds the spans of clean driving in it.

A series is every n-th frame of the whole recording, so that its frames lie one frame gap apart. Each pair of
neighbours in it is tracked and classified. A span is an unbroken run of frames whose pairs all show driving, and only
spans that are long enough for a training clip are kept.
"""

from collections.abc import Callable, Sequence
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

TRACKABLE_GAP_SECONDS = 0.45
"""Tracking is expected to work at any shorter frame gap."""
TRACKABLE_INLIERS = 20
"""At a longer gap, it counts as working if the median pair has this many inliers."""
_MAX_GAPS_IN_A_PAIR = 2.1
"""If two neighbouring frames lie further apart than this many usual gaps, time has jumped."""
_MAX_GAPS_ACROSS_A_HOLE = 1.4
"""The same where frames are known to be missing. Elsewhere, uneven sampling alone can double a gap."""
_PAIRS_PER_BATCH = 64
_THUMBNAIL_SIZE = (8, 16)


@dataclass(frozen=True)
class FrameSeries:
    """N frames one gap apart, in the order in which the vehicle drives forwards. Pair i joins frames i and i + 1."""

    frames: Array
    """(N,) their numbers in the frame buffer."""
    statistics: Array
    """(N - 1,) a record of `PAIR_STATISTICS` for each pair."""
    first_tracks_entry: int
    """The entry of the track buffer that holds the tracks of pair 0. Those of the other pairs follow it."""
    spans: list[range]
    """The runs of frames to keep, as positions in `frames`."""
    statuses: Array
    """(N,) the `FrameStatus` of each frame."""


def track_series(
    frames: Array,
    buffer: FrameBuffer,
    track_buffer: DiskBuffer,
    crop: Box,
    camera: Camera,
    travel: TravelPoint,
    mask: Image,
    hole_times: Sequence[float],
    on_progress: Callable[[], None],
) -> FrameSeries:
    """Track each of `frames` into the next, and decide which to keep.

    Args:
        frames: (N,) numbers of frames in `buffer`.
        buffer: The recording's uncropped frames.
        track_buffer: Gets an entry for each pair: the bytes of those of its tracks that fit the static scene.
        crop: The part of the frames to track in.
        camera: Of the cropped frames.
        travel: In the cropped frames.
        mask: The ego mask of the cropped frames.
        hole_times: As `Footage.hole_times` returns them.
        on_progress: Is called before each batch of pairs.
    """
    first_tracks_entry = len(track_buffer)
    batches = [np.empty(0, PAIR_STATISTICS)]
    for start in range(0, len(frames) - 1, _PAIRS_PER_BATCH):
        on_progress()
        batch_frames = frames[start : start + _PAIRS_PER_BATCH + 1]
        images = [tracking_image(crop.cut(buffer.image(frame))) for frame in batch_frames]
        tracks, motion, statistics = measure_pairs(images[:-1], images[1:], mask, camera, travel)
        statistics["similarity"] = _neighbour_similarity(images)
        batches.append(statistics)
        for pair_tracks in motion.static(tracks):
            track_buffer.append(pair_tracks.tobytes())

    statistics = np.concatenate(batches)
    spans, statuses = _find_spans(statistics, buffer.times[frames], buffer.blank[frames], hole_times)
    return FrameSeries(frames, statistics, first_tracks_entry, spans, statuses)


def _neighbour_similarity(images: list[Image]) -> Array:
    """Return the correlation (N - 1,) of the thumbnail of each of N gray images with that of the next."""
    thumbnails = np.stack([resize(image, _THUMBNAIL_SIZE).ravel() for image in images]).astype(float)
    thumbnails -= thumbnails.mean(axis=1, keepdims=True)
    thumbnails /= np.linalg.norm(thumbnails, axis=1, keepdims=True) + 1e-6
    return np.asarray((thumbnails[:-1] * thumbnails[1:]).sum(axis=1))


def _find_spans(
    statistics: Array, times: Array, blank: Array, hole_times: Sequence[float]
) -> tuple[list[range], Array]:
    """Return the spans to keep and each frame's status (N,), from the frames' `times` and whether they are `blank`."""
    if not len(statistics):
        return [], np.where(blank, FrameStatus.BLANK, FrameStatus.SHORT)
    pair_statuses = _pair_statuses(statistics, times, blank, hole_times)

    boundaries = np.flatnonzero(np.diff(pair_statuses == FrameStatus.KEPT, prepend=False, append=False))
    # A run of good pairs has one frame more than it has pairs.
    runs = [range(start, stop + 1) for start, stop in boundaries.reshape(-1, 2)]
    spans = [run for run in runs if len(run) >= MIN_SPAN_FRAMES]

    # A frame takes the status of the pair that it starts, but only those in a span are kept.
    statuses = np.append(pair_statuses, pair_statuses[-1])
    statuses[statuses == FrameStatus.KEPT] = FrameStatus.SHORT
    for span in spans:
        statuses[span] = FrameStatus.KEPT
    statuses[blank] = FrameStatus.BLANK
    return spans, statuses


def _pair_statuses(statistics: Array, times: Array, blank: Array, hole_times: Sequence[float]) -> Array:
    """Return each pair's status (N - 1,) by `classify_pairs`, with cuts added at jumps in time and at blank frames."""
    seconds = np.abs(np.diff(times))
    usual_gap = np.median(seconds)
    has_blank = blank[:-1] | blank[1:]
    trackable = (
        usual_gap < TRACKABLE_GAP_SECONDS
        or has_blank.all()
        or np.median(statistics["inliers"][~has_blank]) >= TRACKABLE_INLIERS
    )
    statuses = classify_pairs(statistics, bool(trackable))
    has_hole = np.diff(np.searchsorted(hole_times, times)) != 0
    time_jumps = seconds > np.where(has_hole, _MAX_GAPS_ACROSS_A_HOLE, _MAX_GAPS_IN_A_PAIR) * usual_gap
    statuses[(statuses == FrameStatus.KEPT) & time_jumps] = FrameStatus.CUT
    statuses[has_blank] = FrameStatus.CUT
    return statuses
