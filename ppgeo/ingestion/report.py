"""What ingest kept of each recording, and how it framed it."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ppgeo.core.errors import UserError
from ppgeo.datasets.analysis.curation import FrameStatus
from ppgeo.datasets.footage.sequence import read_image
from ppgeo.datasets.shards.manifest import Recording
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import image_size, resize, shrunk_size
from ppgeo.ingestion.recording import SHEET_FRAMES
from ppgeo.viz.pages import embed_image, write_page

COLOURS = {
    "kept": "#3a9d5d",
    "parked": "#e8a33d",
    "panning": "#8e6bbf",
    "handheld": "#d27ab8",
    "reversing": "#4a90d9",
    "blank": "#222",
    "duplicate": "#b5b5b5",
    "cut": "#d9453d",
    "short": "#a67c52",
    "damaged": "#7a1f1a",
}
TIMELINE_CELLS = 600


def write_ingest_report(path: Path, recordings: Sequence[Recording], problems: Sequence[str]) -> None:
    folder = path.parent
    entries = (
        (r, _runs(np.load(r.file(folder, "timeline.npy")), r.gap), embed_image(_sheet(r, folder))) for r in recordings
    )
    write_page(path, "ingest.html", entries=entries, problems=problems, colours=COLOURS)


def _runs(timeline: Array, gap: float) -> list[tuple[float, float, str]]:
    """Start, end and verdict. A cell of a long recording shows its commonest reason for dropping, if it has one."""
    cells = np.array_split(timeline, min(len(timeline), TIMELINE_CELLS))
    verdicts = [int(np.bincount(cell["verdict"], cell["verdict"] > 0).argmax()) for cell in cells]
    starts = [i for i, verdict in enumerate(verdicts) if i == 0 or verdict != verdicts[i - 1]]
    times = [*(float(cells[i]["time"][0]) for i in starts), float(timeline["time"][-1]) + gap]
    return [(times[n], times[n + 1], FrameStatus(verdicts[i]).name.lower()) for n, i in enumerate(starts)]


def _sheet(recording: Recording, folder: Path) -> Image:
    strip, mask = (read_image(recording.file(folder, name)) for name in ("frames.jpg", "mask.png"))
    if strip is None or mask is None:
        raise UserError(f"{recording.file(folder, '')}: its pictures are damaged; ingest again with --overwrite")
    frames = [np.array(resize(frame, shrunk_size(image_size(frame), 320))) for frame in np.hsplit(strip, SHEET_FRAMES)]
    for frame in frames:
        inside = recording.framing.crop.cut(frame)
        masked = resize(mask, image_size(inside))[..., 0] < 128
        inside[masked] = inside[masked] // 2 + np.array([127, 0, 0], np.uint8)
        horizon_row = np.clip(int(recording.travel.horizon * len(inside)), 0, len(inside) - 1)
        inside[horizon_row] = (255, 220, 0)
        rows, columns = recording.framing.crop.slices(image_size(frame))
        cv2.rectangle(frame, (columns.start, rows.start), (columns.stop - 1, rows.stop - 1), (0, 255, 80), 2)
    return np.vstack([np.hstack(frames[: SHEET_FRAMES // 2]), np.hstack(frames[SHEET_FRAMES // 2 :])])
