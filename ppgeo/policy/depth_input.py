"""Prepares a policy's depth input, from a depth sensor or from the depth network of pretraining stage 1.

Either way, the depth image covers the same crop as the policy's images, at half their height and width.
"""

from dataclasses import asdict

import numpy as np
from torch import Tensor
from torch.nn import functional

from ppgeo.core.serialization import Json
from ppgeo.depth.network import DepthNet, to_depth
from ppgeo.imaging.arrays import Array, Size
from ppgeo.imaging.framing import Framing

SENSOR = "sensor"
"""The value of `--depth` that takes depth from the logs. Any other value names a model that predicts it."""


def depth_size(framing: Framing) -> Size:
    """Return the height and width of the depth input for images that are cropped and resized by `framing`."""
    height, width = framing.size
    return height // 2, width // 2


def sensor_sample_indices(framing: Framing, sensor_size: Size) -> tuple[Array, Array]:
    """Return the rows and the columns of a sensor's image that make up the depth input.

    The sensor must have the camera's view. The nearest pixel is taken, as averaging would smear the image's holes.
    """
    crop = framing.crop
    height, width = depth_size(framing)
    sensor_height, sensor_width = sensor_size
    rows = _nearest_indices(crop.top, crop.height, height, sensor_height)
    columns = _nearest_indices(crop.left, crop.width, width, sensor_width)
    return rows, columns


def _nearest_indices(start: float, extent: float, count: int, length: int) -> Array:
    """Return `count` evenly spaced indices on an axis of `length` pixels. `start` and `extent` are fractions of it."""
    centres = start + (np.arange(count) + 0.5) / count * extent
    return (centres * length).astype(np.int64)


def frame_reading(framing: Framing, reading: Array | None) -> Array:
    """Crop and resize a depth sensor's image to the policy's depth input.

    Args:
        framing: The policy's crop, and the size (H, W) of its images.
        reading: The sensor's image (h, w), or None if it gave none for this frame.

    Returns:
        float32 depth in the sensor's units, shape (1, H / 2, W / 2), with 0 where there is no reading.
    """
    if reading is None:
        return np.zeros((1, *depth_size(framing)), np.float32)
    rows, columns = sensor_sample_indices(framing, (reading.shape[0], reading.shape[1]))
    depth = reading[np.ix_(rows, columns)].astype(np.float32)
    return np.asarray(np.nan_to_num(depth[None], posinf=0))


def predict_depth(network: DepthNet, images: Tensor) -> Tensor:
    """Return the relative depth (B, 1, H / 2, W / 2) of RGB `images` (B, 3, H, W) in 0..1."""
    disparity = network(images)[0]
    return to_depth(functional.avg_pool2d(disparity, 2))


def describe_network(network: DepthNet) -> Json:
    """Return the description from which a stored policy rebuilds its depth network."""
    return {"kind": "geometry", "encoder": asdict(network.encoder.spec), "guided_depth": network.guided}
