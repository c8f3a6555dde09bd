"""Depth and odometry for any footage."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ppgeo.core.files import StrPath, atomic
from ppgeo.core.options import NumbersText, checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.progress import counter
from ppgeo.core.serialization import Json
from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.buffer import DiskBuffer
from ppgeo.datasets.footage.writer import write_video
from ppgeo.depth.predict import DepthPredictor
from ppgeo.imaging import images
from ppgeo.imaging.arrays import Array
from ppgeo.viz.depth import DepthColourScale

PREVIEW_WIDTH = 640
PICTURE_ROWS = 6


@checked
def predict_depth(
    source: StrPath,
    frames: StrPath,
    out: StrPath,
    crop: NumbersText | None = None,
    camera: NumbersText | None = None,
    camera_height: float | None = None,
    overwrite: bool = False,
) -> Json:
    """Writes a preview (`.png`, `.mp4`) or the depth itself (`.npz`)."""
    footage = open_footage(frames)
    writers = {".png": _write_picture, ".mp4": _write_movie, ".npz": _write_arrays}
    with output_file(out, writers, [source, frames, *footage.files()], overwrite) as path:
        predictor = DepthPredictor.load(source, footage, crop, camera, camera_height)
        count = writers[path.suffix.lower()](predictor, path)
    return {"out": str(out), "frames": count, "unit": predictor.unit}


def _depths(predictor: DepthPredictor, width: int | None = None) -> Iterator[tuple[Frame, Array]]:
    with counter("depth", unit=" frames") as bar:
        for frames, inputs in predictor.view.batches(32, width):
            yield from zip(frames, predictor(inputs), strict=True)
            bar.update(len(frames))


def _write_picture(predictor: DepthPredictor, path: Path) -> int:
    """A few frames from all over the recording."""
    kept, stride, framing = [], 1, predictor.view.framing
    for number, frame in enumerate(predictor.view.frames(max(PREVIEW_WIDTH, framing.size[1]))):
        if number % stride == 0:
            kept.append(frame.image)
        if len(kept) == 4 * PICTURE_ROWS:
            kept, stride = kept[::2], 2 * stride
    shown = [kept[i] for i in np.linspace(0, len(kept) - 1, min(len(kept), PICTURE_ROWS)).astype(int)]
    depths = predictor(np.stack([framing.apply(image) for image in shown]))
    rows = [DepthColourScale().beside(image, framing, depth) for image, depth in zip(shown, depths, strict=True)]
    images.save(path, np.vstack(rows))
    return len(rows)


def _write_movie(predictor: DepthPredictor, path: Path) -> int:
    colours, framing = DepthColourScale(), predictor.view.framing
    depths = _depths(predictor, max(PREVIEW_WIDTH, framing.size[1]))
    return write_video(path, (Frame(time, colours.beside(image, framing, depth)) for (time, image), depth in depths))


def _write_arrays(predictor: DepthPredictor, path: Path) -> int:
    """An array's header states its length, so the small maps wait on disk until that is known."""
    framing, times = predictor.view.framing, []
    with atomic(path) as partial, DiskBuffer(path.parent) as maps, zipfile.ZipFile(partial, "w") as archive:
        for frame, depth in _depths(predictor):
            times.append(frame.time)
            maps.append(depth.tobytes())
        for name, value in (("time", times), ("unit", predictor.unit)):
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, value)
        with archive.open("depth.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(times), *framing.frame_size)}
            np.lib.format.write_array_header_1_0(member, header)
            for index in range(len(maps)):
                member.write(
                    framing.restore(
                        np.frombuffer(maps[index], "f4").reshape(framing.size), framing.frame_size
                    ).data.cast("B")
                )
    return len(times)
