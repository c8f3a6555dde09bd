"""Other views of a labelled frame, and the steering that they call for."""

import torch
from torch import Tensor

from ppgeo.core.hardware import float32
from ppgeo.encoders.augment import photometric_augment, uniform
from ppgeo.pose.projection import pixel_centres, sample

MAX_SHIFT = 0.1
"""How far the road slides at the bottom of the frame, in image widths: about a third of a metre for a car."""
SIDE_CAMERA_SHIFT = 0.3
CORRECTION = 2.5
"""Steering back to the lane, in spreads of the labels for each image width of shift."""


def move_camera(images: Tensor, shift: Tensor, horizon: float, tilt: float = 0.0) -> Tensor:
    """`images` (B, C, H, W) as seen from `shift` (B,) further right, taking all below the `horizon` for flat road.

    `tilt` turns the camera down, by that share of the image's height.
    """
    with float32(images.device):
        x, y = pixel_centres(images.shape[2:], images.device)
        x = x + shift[:, None, None] * (y - horizon).clamp(min=0) / max(1 - horizon, 0.2)
        return sample(images, x, (y + tilt).expand_as(x))


def augment_clips(clips: Tensor, horizon: float, max_shift: float) -> tuple[Tensor, Tensor]:
    """Random lighting and a sideways shift for each of `clips` (B, T, 3, H, W). Returns them, and the shifts (B, T)."""
    shift = uniform(len(clips), -max_shift, max_shift, clips.device)[:, None].expand(clips.shape[:2])
    moved = move_camera(clips.flatten(0, 1), shift.flatten(), horizon).unflatten(0, clips.shape[:2])
    return photometric_augment(moved, gray_chance=0.0, strength=0.4), shift


def corrected(labels: Tensor, shift: Tensor, flipped: Tensor, straight: float, leftwards: float) -> Tensor:
    """`labels` (B, outputs) for views shifted right by `shift` (B,) and then `flipped` (B,).

    `leftwards` is one spread of the steering, with the sign of a left turn.
    """
    steering = labels[:, 0] + CORRECTION * leftwards * shift
    return torch.cat([torch.where(flipped, 2 * straight - steering, steering)[:, None], labels[:, 1:]], 1)
