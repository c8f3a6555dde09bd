"""Geometric augmentations of the guided recipe, which keep the networks from memorising a small dataset.

Those that change the apparent motion also return the motion that they add, as `next_from_current` in view units
(see `pose.projection.view_units`), so that it can be taken out of the prediction again.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ppgeo.core.hardware import float32
from ppgeo.depth.network import inverse_depth
from ppgeo.encoders.augment import uniform
from ppgeo.pose.projection import pixel_centres, sample
from ppgeo.training.sampler import Batch

MAX_PAN_X = 0.03
"""How far `pan_second_frames` shifts sideways at most, in image widths."""
MAX_PAN_Y = 0.008
"""How far it shifts up or down at most, also in image widths."""
BEND_YAW_STD = 0.17
"""The std of the yaw that `bend_road` adds, in view units for each unit driven. So it is small at a high frame rate."""
BEND_LENGTH = 30
"""How far ahead the bend reaches, in multiples of the distance driven in one pair. Beyond it the road is straight."""
MAX_JITTER_ZOOM = 0.1
"""How far `jitter_mount` zooms in or out at most, as a fraction of the image."""
MAX_JITTER_X = 0.02
"""How far it shifts sideways at most, in image widths."""
MAX_JITTER_Y = 0.06
"""How far it shifts up or down at most, in image heights."""


def pan_second_frames(pairs: Tensor) -> Tensor:
    """Shift the second frame of each pair at random, in place, as a small turn of the camera would.

    On little footage the pose network would otherwise memorise how the road curves, and never compare the two frames.

    Args:
        pairs: Two frames stacked along the channels, shape (B, 6, H, W).

    Returns:
        The added motion, shape (B, 6).
    """
    height, width = pairs.shape[2:]
    right = uniform(len(pairs), -MAX_PAN_X, MAX_PAN_X, pairs.device)
    down = uniform(len(pairs), -MAX_PAN_Y, MAX_PAN_Y, pairs.device)
    x, y = pixel_centres((height, width), pairs.device)
    with float32(pairs.device):
        source_x = x - right[:, None, None]
        source_y = y - down[:, None, None] * width / height
        pairs[:, 3:] = sample(pairs[:, 3:], *torch.broadcast_tensors(source_x, source_y))
    pitch_and_yaw = torch.stack([-down, right], 1)
    return functional.pad(pitch_and_yaw, (0, 4))


def bend_road(images: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Curve the road left or right at random, by shifting each pixel sideways the more, the farther away it is.

    On little footage the encoder would otherwise recognise each turn by its scenery.

    Args:
        images: The target frames, shape (B, 3, H, W).
        batch: Supplies the teacher's `disparity` and `motion` for them.

    Returns:
        The new frames, and the motion (B, 1, 6) that following the curve adds.
    """
    size = images.shape[2:]
    with float32(images.device):
        forward_translation = batch["motion"][:, -1, 5, None, None]
        distance = forward_translation.abs().clamp(min=0.02)
        yaw = BEND_YAW_STD * distance * torch.randn_like(distance)
        coarse_inverse_depth = functional.avg_pool2d(inverse_depth(batch["disparity"]), 8)
        smooth_inverse_depth = functional.interpolate(coarse_inverse_depth, size, mode="bilinear")[:, 0]
        # On an arc, a point that is n pairs of driving ahead is seen at half the yaw of n pairs.
        inverse_pairs_ahead = smooth_inverse_depth * distance + 1 / BEND_LENGTH
        x, y = pixel_centres(size, images.device)
        source_x = x + 0.5 * yaw / inverse_pairs_ahead
        bent = sample(images, source_x, y.expand_as(source_x))
        added_motion = functional.pad(yaw, (1, 4))  # Only ry.
        return bent, added_motion


def jitter_mount(images: Tensor) -> Tensor:
    """Zoom and shift frames (B, 3, H, W) a little, as if the camera were mounted differently.

    This adds no motion: the road ahead curves the same way, wherever the camera sits.
    """

    def draw(limit: float) -> Tensor:
        return uniform(len(images), -limit, limit, images.device)[:, None, None]

    zoom = draw(MAX_JITTER_ZOOM)
    right = draw(MAX_JITTER_X)
    down = draw(MAX_JITTER_Y)
    x, y = pixel_centres(images.shape[2:], images.device)
    with float32(images.device):
        source_x = x + zoom * (x - 0.5) + right
        source_y = y + zoom * (y - 0.5) + down
        return sample(images, *torch.broadcast_tensors(source_x, source_y))
