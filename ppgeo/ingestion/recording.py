"""Ingests one recording: calibrates it, finds its clean driving, and writes that as shards.

Calibration, tracking and writing each need the frames. So the footage is decoded once, into a temporary file, and
each step reads from there.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ppgeo.core import serialization
from ppgeo.core.files import atomic
from ppgeo.datasets.analysis.calibration import CALIBRATION_FPS, Calibration, calibrate, known_camera, working_width
from ppgeo.datasets.analysis.curation import FrameStatus
from ppgeo.datasets.analysis.tracks import MAX_TRACKS
from ppgeo.datasets.footage.base import Footage, Frame
from ppgeo.datasets.footage.buffer import DiskBuffer, FrameBuffer
from ppgeo.datasets.shards.index import INDEX_NAME, INDEX_ROW
from ppgeo.datasets.shards.manifest import MASK_NAME, Recording, recording_folder
from ppgeo.datasets.shards.writer import write_shards
from ppgeo.imaging import images, signatures
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Framing, parse_crop, parse_size
from ppgeo.ingestion.config import IngestConfig
from ppgeo.ingestion.series import FrameSeries, track_series

DESCRIPTION_NAME = "recording.json"
"""The `Recording` itself. It is written last, so it marks the recording's other files as complete."""
SIGNATURES_NAME = "signatures.npy"
"""The signature of each decoded frame, by which copies of the footage are found."""
TIMELINE_NAME = "timeline.npy"
"""A record of `TIMELINE_ROW` for each sampled frame, kept or not, in time order."""
PREVIEW_NAME = "frames.jpg"
"""`PREVIEW_FRAMES` uncropped frames side by side, for the report."""
PREVIEW_FRAMES = 6
TIMELINE_ROW = np.dtype([("time", "<f8"), ("verdict", "u1")])
"""A frame's time in seconds, and its `FrameStatus`."""
TURN_RADIANS_PER_SECOND = math.radians(3)
"""A faster yaw than this counts as a turn."""
_NO_TRACKS = -1
"""Stands for the entry in the track buffer of a span's last frame, which starts no pair."""


def ingest_recording(
    footage: Footage, identifier: str, folder: Path, config: IngestConfig, on_progress: Callable[[], None]
) -> Recording:
    """Write the shards and the other files of one recording, and return its description.

    Args:
        footage: The recording's frames.
        identifier: Its fingerprint, which names its files.
        folder: The shards folder. Its manifest is left as it is.
        config: The user's options.
        on_progress: Is called often. It may show progress, and may raise to stop the work.
    """
    size = parse_size(config.size)
    given_crop = parse_crop(config.crop, footage.size, footage.name) if config.crop else None
    given_camera = known_camera(footage, config.camera)

    def decode_frames() -> Iterator[Frame]:
        for frame in footage.frames(_decoding_fps(config.fps), working_width(size, given_crop)):
            on_progress()
            yield frame

    with FrameBuffer(folder) as buffer, DiskBuffer(folder) as track_buffer:
        calibration = calibrate(buffer.fill(decode_frames()), given_crop, given_camera)
        crop = given_crop or calibration.framing(footage.size, size).crop
        crop = crop.snapped(buffer.size)
        framing = Framing(footage.size, crop, size)
        camera = calibration.camera.cropped(crop)
        travel = calibration.travel.cropped(crop)
        mask = crop.cut(calibration.mask)

        gap, series_frames = _choose_series(buffer, calibration, config.fps)
        all_series = [
            track_series(frames, buffer, track_buffer, crop, camera, travel, mask, footage.hole_times(), on_progress)
            for frames in series_frames
        ]
        index, kept_frames, tracks_entries = _build_index(all_series, buffer)

        def load_frame(row: int) -> tuple[Image, Array]:
            on_progress()
            return framing.apply(buffer.image(kept_frames[row])), _read_tracks(track_buffer, tracks_entries[row])

        shards = write_shards(folder, identifier, index, load_frame)
        timeline = _build_timeline(all_series, buffer)
        preview = _build_preview(buffer, kept_frames)

    recording = Recording(
        id=identifier,
        name=footage.name,
        framing=framing,
        camera=camera,
        travel=travel,
        focal_source="stated" if given_camera and not config.camera else calibration.focal_source,
        gap=gap,
        backwards=calibration.backwards,
        shards=shards,
        frames_kept=len(index),
        frames_dropped=_count_dropped(timeline, footage.damaged),
        turn_share=_turn_fraction(index, camera, gap),
        options=recording_options(config),
        footage_samples=signatures.to_text(signatures.pick_samples(buffer.signatures)),
    )
    destination = recording_folder(folder, identifier)
    _save_array(destination / INDEX_NAME, index)
    _save_array(destination / TIMELINE_NAME, timeline)
    _save_array(destination / SIGNATURES_NAME, buffer.signatures)
    images.save(destination / MASK_NAME, images.resize_mask(mask, size))
    images.save(destination / PREVIEW_NAME, preview)
    serialization.write_json(destination / DESCRIPTION_NAME, "shards", asdict(recording))  # Must come last.
    return recording


def recording_options(config: IngestConfig) -> dict[str, str | None]:
    """Return the options that may differ between the recordings of a folder, as `Recording.options` stores them."""
    return {"crop": config.crop, "camera": config.camera}


def _decoding_fps(kept_fps: float | None) -> float:
    """Return the multiple of the user's `--fps` that is nearest to the calibration rate, where tracking works."""
    if not kept_fps:
        return CALIBRATION_FPS
    return kept_fps * max(1, round(CALIBRATION_FPS / kept_fps))


def _choose_series(buffer: FrameBuffer, calibration: Calibration, kept_fps: float | None) -> tuple[float, list[Array]]:
    """Return the frame gap in seconds, and the frame numbers of each series of frames that lie that far apart."""
    wanted_gap = 1 / kept_fps if kept_fps else calibration.gap
    stride = max(1, round(wanted_gap / buffer.interval))
    frames = np.arange(len(buffer))
    if calibration.backwards:
        frames = frames[::-1]
    series_frames = [frames[::stride]]
    if not kept_fps and stride > 1:
        # A second series, half a gap later, doubles the training data that short footage gives.
        series_frames.append(frames[stride // 2 :: stride])
    return stride * buffer.interval, series_frames


def _build_index(all_series: list[FrameSeries], buffer: FrameBuffer) -> tuple[Array, Array, Array]:
    """List the N frames to keep, one span after another.

    Returns:
        Their records of `INDEX_ROW` (N,), still without their locations in the shards; their numbers in the frame
        buffer (N,); and the entries of the track buffer (N,) that hold their tracks.
    """
    index_parts = [np.empty(0, INDEX_ROW)]
    frame_parts = [np.empty(0, int)]
    entry_parts = [np.empty(0, int)]
    spans = [(series, span) for series in all_series for span in series.spans]
    for span_number, (series, span) in enumerate(spans):
        frames = series.frames[span]
        pairs = np.array(span[:-1])
        rows = np.zeros(len(span), INDEX_ROW)
        rows["time"] = buffer.times[frames]
        rows["span"] = span_number
        rows["guide"][:-1] = series.statistics["track_motion"][pairs]
        rows["confidence"][:-1] = series.statistics["confidence"][pairs]
        index_parts.append(rows)
        frame_parts.append(frames)
        entry_parts.append(np.append(series.first_tracks_entry + pairs, _NO_TRACKS))
    return np.concatenate(index_parts), np.concatenate(frame_parts), np.concatenate(entry_parts)


def _read_tracks(track_buffer: DiskBuffer, entry: int) -> Array:
    if entry == _NO_TRACKS:
        return np.full((MAX_TRACKS, 4), np.nan, np.float32)
    return np.frombuffer(track_buffer[entry], np.float32).reshape(-1, 4)


def _build_timeline(all_series: list[FrameSeries], buffer: FrameBuffer) -> Array:
    """Return records of `TIMELINE_ROW` for the frames of all series, and for the repeats that the buffer left out."""
    times = [buffer.times[series.frames] for series in all_series] + [buffer.repeat_times]
    statuses = [series.statuses for series in all_series] + [_statuses_of_repeats(buffer)]
    timeline = np.empty(sum(map(len, times)), TIMELINE_ROW)
    timeline["time"] = np.concatenate(times)
    timeline["verdict"] = np.concatenate(statuses)
    return np.sort(timeline, order="time")


def _statuses_of_repeats(buffer: FrameBuffer) -> Array:
    """Return the status of each frame that repeats the one before it."""
    originals = np.searchsorted(buffer.times, buffer.repeat_times, "right") - 1
    repeat_counts = np.bincount(originals, minlength=len(buffer))
    # A picture that stays the same for over a second is a standstill rather than a repeated frame.
    is_standstill = repeat_counts[originals] >= CALIBRATION_FPS
    return np.where(is_standstill, FrameStatus.PARKED, FrameStatus.DUPLICATE)


def _build_preview(buffer: FrameBuffer, kept_frames: Array) -> Image:
    """Return `PREVIEW_FRAMES` of the kept frames side by side, or of all frames if none was kept."""
    frames = np.sort(kept_frames) if len(kept_frames) else np.arange(len(buffer))
    positions = np.linspace(0, len(frames) - 1, PREVIEW_FRAMES).astype(int)
    return np.hstack([buffer.image(frame) for frame in frames[positions]])


def _count_dropped(timeline: Array, damaged_frames: int) -> dict[str, int]:
    """Return the number of dropped frames for each reason that occurs."""
    statuses = map(FrameStatus, timeline["verdict"].tolist())
    dropped = Counter(status.name.lower() for status in statuses if status != FrameStatus.KEPT)
    if damaged_frames:
        dropped["damaged"] = damaged_frames
    return dict(dropped)


def _turn_fraction(index: Array, camera: Camera, gap: float) -> float:
    """Return the fraction of the frames of `index` in which the vehicle turns."""
    # The index holds the yaw as a shift of the image, in widths.
    yaw_radians = np.abs(index["guide"][:, 1]) / camera.fx
    turning = yaw_radians > TURN_RADIANS_PER_SECOND * gap
    return float(turning.sum() / max(1, len(index)))


def _save_array(path: Path, array: Array) -> None:
    with atomic(path) as partial:
        np.save(partial, array)
