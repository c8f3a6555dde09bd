"""Depth for frames that are already in memory, as in a notebook."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.options import NumbersText, checked
from ppgeo.datasets.analysis.framed_footage import frame_for_model
from ppgeo.datasets.footage.base import Footage, Frame
from ppgeo.depth.network import DepthNet
from ppgeo.depth.predict import BATCH_FRAMES, DepthPredictor, require_camera_height
from ppgeo.encoders.weights import read_model
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.images import check_size, image_size, resize, shrunk_size, to_rgb


class DepthEstimator:
    """A function from frames to depth. Each frame's depth depends on that frame alone.

    Frames of the training footage's shape are cropped as it was. Others are cropped around their middle row.
    """

    def __init__(self, source: StrPath, camera_height: float | None, crop: str | None, camera: str | None) -> None:
        require_camera_height(camera_height)
        self._model = read_model(source, "geometry")
        self._network = DepthNet.from_model(self._model)
        self._camera_height = camera_height
        self._crop = crop
        self._camera = camera
        self._predictor: DepthPredictor | None = None

    def __call__(self, frames: Image) -> Array:
        """Return the depth along the optical axis.

        Args:
            frames: uint8: one RGB frame (H, W, 3), one gray frame (H, W), or N RGB frames (N, H, W, 3).

        Returns:
            float32 of shape (H, W), or (N, H, W) for N frames. It is NaN outside the crop.
        """
        frames = np.asarray(frames)
        is_gray_or_rgb = frames.ndim == 2 or (frames.ndim in (3, 4) and frames.shape[-1] == 3)
        require(
            frames.dtype == np.uint8 and is_gray_or_rgb and frames.size,
            f"frames: must be uint8 (H, W, 3), (H, W) or (N, H, W, 3), not {frames.dtype} {frames.shape}",
        )
        if frames.ndim < 4:
            return np.asarray(self(to_rgb(np.ascontiguousarray(frames))[None])[0])

        size = image_size(frames[0])
        predictor = self._predictor_for(size)
        framing = predictor.view.framing
        depths = np.empty(frames.shape[:3], np.float32)
        for start in range(0, len(frames), BATCH_FRAMES):
            inputs = np.stack([framing.apply(frame) for frame in frames[start : start + BATCH_FRAMES]])
            for index, depth in enumerate(predictor(inputs), start):
                depths[index] = framing.restore(depth, size)
        return depths

    def _predictor_for(self, size: Size) -> DepthPredictor:
        if self._predictor is None or self._predictor.view.framing.frame_size != size:
            check_size(size, "frames")
            view = frame_for_model(_BlankFrame(size), self._model, self._crop, self._camera)
            self._predictor = DepthPredictor(self._network, view, self._camera_height, scale_window=1)
        return self._predictor


class _BlankFrame(Footage):
    """One gray frame. Framing by it uses only the frames' size, so that no frame affects those that come later."""

    def __init__(self, size: Size) -> None:
        super().__init__(Path(), "frames")
        self._image = np.full((*size, 3), 128, np.uint8)

    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]:
        yield Frame(0.0, resize(self._image, shrunk_size(image_size(self._image), width)))


@checked
def load_depth(
    source: StrPath,
    camera_height: float | None = None,
    crop: NumbersText | None = None,
    camera: NumbersText | None = None,
) -> DepthEstimator:
    """Load a depth network as a function from an array of frames to an array of depths.

    Args:
        source: A pretraining run folder, an exported depth model, or another project's checkpoint.
        camera_height: Metres above the road. With it depth is in metres; without, it is relative.
        crop: What to cut from the top, bottom, left and right. Default: framed like the training footage.
        camera: fx, fy, cx and cy in pixels of the raw frames. Default: those of the training footage.
    """
    return DepthEstimator(source, camera_height, crop, camera)
