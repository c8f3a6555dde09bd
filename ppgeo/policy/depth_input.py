"""Depth as a policy's input: at half the size of its images, from a sensor or from stage 1's network."""

from dataclasses import asdict

import numpy as np
from torch import Tensor
from torch.nn import functional

from ppgeo.core.serialization import Json
from ppgeo.depth.network import DepthNet, to_depth
from ppgeo.imaging.arrays import Array, Size
from ppgeo.imaging.framing import Framing

SENSOR = "sensor"
"""As `--depth`, in place of a SOURCE."""


def depth_size(framing: Framing) -> Size:
    return framing.size[0] // 2, framing.size[1] // 2


def sensor_lines(framing: Framing, sensor_size: Size) -> tuple[Array, Array]:
    """The rows and columns to take from a sensor that has the camera's view. Averaging would smear its holes."""
    crop = framing.crop
    rows, columns = (
        ((start + (np.arange(count) + 0.5) / count * extent) * side).astype(np.int64)
        for start, extent, count, side in zip(
            (crop.top, crop.left), (crop.height, crop.width), depth_size(framing), sensor_size, strict=True
        )
    )
    return rows, columns


def frame_reading(framing: Framing, reading: Array | None) -> Array:
    """A sensor's image (h, w), or none at all, to float32 (1, H / 2, W / 2)."""
    if reading is None:
        return np.zeros((1, *depth_size(framing)), np.float32)
    picked = reading[np.ix_(*sensor_lines(framing, (reading.shape[0], reading.shape[1])))]
    return np.asarray(np.nan_to_num(picked[None].astype(np.float32), posinf=0))


def predict_depth(network: DepthNet, images: Tensor) -> Tensor:
    return to_depth(functional.avg_pool2d(network(images)[0], 2))


def describe_network(network: DepthNet) -> Json:
    return {"kind": "geometry", "encoder": asdict(network.encoder.spec), "guided_depth": network.guided}
