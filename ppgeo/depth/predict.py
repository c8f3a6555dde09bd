"""Depth for the frames of a recording."""

import math
from collections import deque
from typing import Self

import numpy as np
import torch

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.hardware import to_float
from ppgeo.datasets.analysis.framed_footage import FramedFootage, frame_for_model
from ppgeo.datasets.footage.base import Footage
from ppgeo.depth.network import DepthNet, to_depth
from ppgeo.encoders.inference import InferenceModel
from ppgeo.encoders.weights import read_model
from ppgeo.imaging.arrays import Array, Image

SCALE_MEMORY_FRAMES = 15


class DepthPredictor:
    """Takes a recording's frames in order. Depth is in metres if `camera_height` is given, else relative."""

    def __init__(self, network: DepthNet, view: FramedFootage, camera_height: float | None = None) -> None:
        require(
            camera_height is None or 0 < camera_height < 100,
            f"--camera-height {camera_height}: must be metres above the road",
        )
        self.run, self.view, self.camera_height = InferenceModel(network), view, camera_height
        self.heights: deque[float] = deque(maxlen=SCALE_MEMORY_FRAMES)
        self.road, self.drop = _road_ahead(view)
        require(
            camera_height is None or self.road.any(),
            f"{view.footage.name}: no road is visible below the horizon, so the camera's height cannot fix the scale",
        )

    @classmethod
    def load(
        cls,
        source: StrPath,
        footage: Footage,
        crop: str | None = None,
        camera: str | None = None,
        camera_height: float | None = None,
    ) -> Self:
        model = read_model(source, "geometry")
        return cls(DepthNet.from_model(model), frame_for_model(footage, model, crop, camera), camera_height)

    @property
    def unit(self) -> str:
        return "metres" if self.camera_height else "relative"

    def __call__(self, inputs: Image, masked: bool = True) -> Array:
        """Framed images (B, H, W, 3) to depth along the optical axis (B, H, W); NaN on fixtures if `masked`."""
        disparity = self.run(to_float(torch.from_numpy(inputs).to(self.run.device)))[0]
        depths: Array = to_depth(disparity)[:, 0].cpu().numpy()
        if self.camera_height:
            for depth in depths:
                # A lead car hides the road for a moment; the median over recent frames does not mind.
                self.heights.append(float(np.median((depth * self.drop)[self.road])))
                depth *= self.camera_height / np.median(self.heights)
        return np.where(self.view.mask, depths, np.float32("nan")) if masked else depths


def _road_ahead(view: FramedFootage) -> tuple[Array, Array]:
    """Pixels (H, W) most likely to show the road, and how far each row's ray falls for a unit of depth (H, 1)."""
    height, width = view.framing.size
    pitch = math.atan(view.travel.heading(view.camera)[1])
    drop = (((np.arange(height) + 0.5) / height - view.horizon) / view.camera.fy)[:, None] * math.cos(pitch)
    aside = np.abs((np.arange(width) + 0.5) / width - view.travel.column) / view.camera.fx
    lane = view.mask & (aside < 0.8 * drop)
    return lane & (drop > 0.5 * (drop * lane).max()), drop
