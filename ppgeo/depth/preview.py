"""The work of `ppgeo depth`: write the depth of any footage as a picture, a video or NumPy arrays."""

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
from ppgeo.depth.predict import BATCH_FRAMES, DepthPredictor
from ppgeo.imaging import images
from ppgeo.imaging.arrays import Array, Image
from ppgeo.viz.depth import DepthColourScale

PREVIEW_WIDTH = 640
"""The width in pixels that frames are shrunk to for a preview, unless the network's input is wider."""
PICTURE_ROWS = 6
"""The most frames that a `.png` preview shows."""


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
    """Predict the depth of some footage, and write it to a file.

    Args:
        source: A pretraining run folder, an exported depth model, or another project's checkpoint.
        frames: A video, an image or a folder of images.
        out: A `.png` or `.mp4` for a preview, or an `.npz` for the arrays `depth` (N, H, W), `time` and `unit`.
        crop: What to cut from the top, bottom, left and right. Default: framed like the training footage.
        camera: fx, fy, cx and cy in pixels of the raw frames. Default: estimated.
        camera_height: Metres above the road. With it depth is in metres; without, it is relative.
        overwrite: Replace `out` if it exists.

    Returns:
        The path `out`, the number of `frames` in it, and the depth's `unit`.
    """
    footage = open_footage(frames)
    writers = {".png": _write_picture, ".mp4": _write_movie, ".npz": _write_arrays}
    with output_file(out, writers, [source, frames, *footage.files()], overwrite) as path:
        predictor = DepthPredictor.load(source, footage, crop, camera, camera_height)
        write = writers[path.suffix.lower()]
        frame_count = write(predictor, path)
    return {"out": str(out), "frames": frame_count, "unit": predictor.unit}


def _frames_with_depth(predictor: DepthPredictor, width: int | None = None) -> Iterator[tuple[Frame, Array]]:
    """Yield each frame, at most `width` pixels wide, with the depth of its crop at the network's size."""
    with counter("depth", unit=" frames") as bar:
        for frames, inputs in predictor.view.batches(BATCH_FRAMES, width):
            yield from zip(frames, predictor(inputs), strict=True)
            bar.update(len(frames))


def _preview_width(predictor: DepthPredictor) -> int:
    return max(PREVIEW_WIDTH, predictor.view.framing.size[1])


def _evenly_spaced(frames: Iterator[Frame], count: int) -> list[Image]:
    """Pick up to `count` images from all over a stream of unknown length, holding only a few in memory."""
    kept = []
    stride = 1
    for number, frame in enumerate(frames):
        if number % stride == 0:
            kept.append(frame.image)
        if len(kept) == 4 * count:
            kept = kept[::2]
            stride *= 2
    picked = np.linspace(0, len(kept) - 1, min(len(kept), count)).astype(int)
    return [kept[index] for index in picked]


def _write_picture(predictor: DepthPredictor, path: Path) -> int:
    """Write a few frames from all over the recording, each beside its depth. Return how many."""
    framing = predictor.view.framing
    shown = _evenly_spaced(predictor.view.frames(_preview_width(predictor)), PICTURE_ROWS)
    depths = predictor(np.stack([framing.apply(image) for image in shown]))
    rows = [DepthColourScale().beside(image, framing, depth) for image, depth in zip(shown, depths, strict=True)]
    images.save(path, np.vstack(rows))
    return len(rows)


def _write_movie(predictor: DepthPredictor, path: Path) -> int:
    """Write a video of each frame beside its depth. Return the number of frames."""
    colours = DepthColourScale()
    framing = predictor.view.framing
    previews = (
        Frame(frame.time, colours.beside(frame.image, framing, depth))
        for frame, depth in _frames_with_depth(predictor, _preview_width(predictor))
    )
    return write_video(path, previews)


def _write_arrays(predictor: DepthPredictor, path: Path) -> int:
    """Write an `.npz` with the depth at the raw frames' size, one frame at a time. Return the number of frames."""
    framing = predictor.view.framing
    times = []
    with atomic(path) as partial, DiskBuffer(path.parent) as small_maps, zipfile.ZipFile(partial, "w") as archive:
        # An array's header states its length, so the network's small maps wait on disk until that is known.
        for frame, depth in _frames_with_depth(predictor):
            times.append(frame.time)
            small_maps.append(depth.tobytes())
        for name, value in (("time", times), ("unit", predictor.unit)):
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, value)
        with archive.open("depth.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(times), *framing.frame_size)}
            np.lib.format.write_array_header_1_0(member, header)
            for index in range(len(small_maps)):
                small_map = np.frombuffer(small_maps[index], "f4").reshape(framing.size)
                full_map = framing.restore(small_map, framing.frame_size)
                member.write(full_map.data.cast("B"))
    return len(times)
