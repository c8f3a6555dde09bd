"""Writes the ingest report: an HTML page that shows what was kept of each recording, and how it was cropped."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ppgeo.core.errors import UserError
from ppgeo.datasets.analysis.curation import FrameStatus
from ppgeo.datasets.footage.sequence import read_image
from ppgeo.datasets.shards.manifest import MASK_NAME, Recording
from ppgeo.imaging.arrays import Image
from ppgeo.imaging.images import image_size, resize, shrunk_size
from ppgeo.ingestion.recording import PREVIEW_FRAMES, PREVIEW_NAME, TIMELINE_NAME
from ppgeo.viz.pages import embed_image, write_page

STATUS_COLOURS = {
    "kept": "#3a9d5d",
    "parked": "#e8a33d",
    "panning": "#8e6bbf",
    "zooming": "#3fb8af",
    "handheld": "#d27ab8",
    "reversing": "#4a90d9",
    "blank": "#222",
    "duplicate": "#b5b5b5",
    "cut": "#d9453d",
    "short": "#a67c52",
    "damaged": "#7a1f1a",
}
"""The colour on the timeline for kept frames, and for each reason for dropping a frame."""
TIMELINE_CELLS = 600
"""The most parts that a recording's timeline is divided into."""
_PREVIEW_WIDTH = 320
"""Of each frame on the page, in pixels."""
_HALF_RED = np.array([127, 0, 0], np.uint8)
_YELLOW = (255, 220, 0)
_GREEN = (0, 255, 80)


class _Interval(NamedTuple):
    """A part of a timeline that has one colour. Its times are in seconds."""

    start: float
    end: float
    status: str


def write_ingest_report(path: Path, recordings: Sequence[Recording], problems: Sequence[str]) -> None:
    """Write the report.

    Args:
        path: The HTML file. It must lie in the shards folder, from which the timelines and the pictures are read.
        recordings: Those to show.
        problems: A line for each source that was skipped.
    """
    folder = path.parent
    entries = (
        (recording, _timeline_intervals(recording, folder), embed_image(_sheet(recording, folder)))
        for recording in recordings
    )
    write_page(path, "ingest.html", entries=entries, problems=problems, colours=STATUS_COLOURS)


def _timeline_intervals(recording: Recording, folder: Path) -> list[_Interval]:
    """Divide the recording's timeline into cells, and merge neighbouring cells that have the same status."""
    timeline = np.load(recording.file(folder, TIMELINE_NAME))
    starts: list[float] = []
    statuses: list[str] = []
    for cell in np.array_split(timeline, min(len(timeline), TIMELINE_CELLS)):
        # A cell of a long recording holds many frames. It shows their commonest reason for dropping, if there is one.
        is_dropped = cell["verdict"] != FrameStatus.KEPT
        commonest = int(np.bincount(cell["verdict"], weights=is_dropped).argmax())
        status = FrameStatus(commonest).name.lower()
        if not statuses or status != statuses[-1]:
            starts.append(float(cell["time"][0]))
            statuses.append(status)
    ends = [*starts[1:], float(timeline["time"][-1]) + recording.gap]
    return [_Interval(*fields) for fields in zip(starts, ends, statuses, strict=True)]


def _sheet(recording: Recording, folder: Path) -> Image:
    """Return the recording's preview frames in two rows, with the ego mask, the horizon and the crop drawn on them."""
    preview = read_image(recording.file(folder, PREVIEW_NAME))
    mask = read_image(recording.file(folder, MASK_NAME))
    if preview is None or mask is None:
        raise UserError(f"{recording.file(folder, '')}: its pictures are damaged; ingest again with --overwrite")
    frames = [_annotate(frame, mask, recording) for frame in np.hsplit(preview, PREVIEW_FRAMES)]
    columns = PREVIEW_FRAMES // 2
    return np.vstack([np.hstack(frames[:columns]), np.hstack(frames[columns:])])


def _annotate(frame: Image, mask: Image, recording: Recording) -> Image:
    """Return a small copy of an uncropped frame, with the mask in red, the horizon in yellow and the crop in green."""
    frame = np.array(resize(frame, shrunk_size(image_size(frame), _PREVIEW_WIDTH)))
    crop = recording.framing.crop
    inside = crop.cut(frame)  # A view, so drawing on it draws on the frame.

    masked = resize(mask, image_size(inside))[..., 0] < 128
    inside[masked] = inside[masked] // 2 + _HALF_RED
    horizon_row = np.clip(int(recording.travel.horizon * len(inside)), 0, len(inside) - 1)
    inside[horizon_row] = _YELLOW
    rows, columns = crop.slices(image_size(frame))
    cv2.rectangle(frame, (columns.start, rows.start), (columns.stop - 1, rows.stop - 1), _GREEN, thickness=2)
    return frame
