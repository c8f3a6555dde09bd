"""Predict depth for the frames of a recording, in relative units or in metres.

The network's depth has an unknown scale. If the camera's height above the road is known, that fixes it: each road
pixel implies a camera height in the network's units, and the depth is scaled so that this matches the true height.
"""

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

BATCH_FRAMES = 32
"""Frames that go through the network together."""
SCALE_WINDOW_FRAMES = 15
"""The scale in metres is a median over this many recent frames, as a car ahead may hide the road for a moment."""
LANE_HALF_WIDTH = 0.8
"""How far to each side of the vehicle's path the ground is taken to be road, in camera heights."""


class DepthPredictor:
    """A depth network, set up for one recording. Give it the frames in time order.

    Args:
        network: The depth network.
        view: The recording with its crop, camera and ego mask.
        camera_height: Metres above the road. With it depth is in metres; without, it is relative.
        scale_window: How many recent frames the scale in metres is a median over.
    """

    def __init__(
        self,
        network: DepthNet,
        view: FramedFootage,
        camera_height: float | None = None,
        scale_window: int = SCALE_WINDOW_FRAMES,
    ) -> None:
        require_camera_height(camera_height)
        self.network = InferenceModel(network)
        self.view = view
        self.camera_height = camera_height
        self._recent_heights: deque[float] = deque(maxlen=scale_window)
        self._drop_per_depth = _drop_per_depth(view)
        self._road = _road_mask(view, self._drop_per_depth)
        require(
            camera_height is None or self._road.any(),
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
        """Load the depth network of `source`, and frame `footage` like the footage that it was trained on.

        `crop`, `camera` and `camera_height` are the options of `ppgeo depth`.
        """
        model = read_model(source, "geometry")
        network = DepthNet.from_model(model)
        view = frame_for_model(footage, model, crop, camera)
        return cls(network, view, camera_height)

    @property
    def unit(self) -> str:
        """The unit of the predicted depth: "metres" or "relative"."""
        return "metres" if self.camera_height else "relative"

    def __call__(self, inputs: Image, masked: bool = True) -> Array:
        """Return the depth along the optical axis, as float32 of shape (B, H, W).

        Args:
            inputs: Frames after `view.framing.apply`, uint8 RGB, shape (B, H, W, 3).
            masked: Give NaN where the ego mask covers the frame, as on a bonnet or a timestamp.
        """
        images = to_float(torch.from_numpy(inputs).to(self.network.device))
        disparity = self.network(images)[0]
        depths: Array = to_depth(disparity)[:, 0].cpu().numpy()
        if self.camera_height:
            for depth in depths:
                implied_heights = (depth * self._drop_per_depth)[self._road]
                self._recent_heights.append(float(np.median(implied_heights)))
                depth *= self.camera_height / np.median(self._recent_heights)
        return np.where(self.view.mask, depths, np.float32("nan")) if masked else depths


def require_camera_height(camera_height: float | None) -> None:
    """Raise `UserError` unless `camera_height` is None or a plausible number of metres."""
    require(
        camera_height is None or 0 < camera_height < 100,
        f"--camera-height {camera_height}: must be metres above the road",
    )


def _drop_per_depth(view: FramedFootage) -> Array:
    """Return how far the ray of each row falls towards the road for each unit of depth, shape (H, 1)."""
    height = view.framing.size[0]
    pitch = math.atan(view.travel.heading(view.camera)[1])
    rows = (np.arange(height) + 0.5) / height
    below_horizon = (rows - view.horizon) / view.camera.fy
    return below_horizon[:, None] * math.cos(pitch)


def _road_mask(view: FramedFootage, drop_per_depth: Array) -> Array:
    """Return a mask (H, W) of the pixels most likely to show the road: the nearest part of the vehicle's own lane."""
    width = view.framing.size[1]
    columns = (np.arange(width) + 0.5) / width
    sideways_per_depth = np.abs(columns - view.travel.column) / view.camera.fx
    lane = view.mask & (sideways_per_depth < LANE_HALF_WIDTH * drop_per_depth)
    steepest_drop = (drop_per_depth * lane).max()
    return np.asarray(lane & (drop_per_depth > 0.5 * steepest_drop))
