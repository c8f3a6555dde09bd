"""Augments labelled frames, and corrects their steering labels to match.

A driver rarely leaves the lane, so a log shows little of how to get back. Shifting a frame as if the vehicle had
drifted sideways, and adding the steering that would undo the drift, teaches that.
"""

import torch
from torch import Tensor

from ppgeo.core.hardware import float32
from ppgeo.encoders.augment import photometric_augment, uniform
from ppgeo.pose.projection import pixel_centres, sample

MAX_SHIFT = 0.1
"""How far the road slides at the bottom of the frame, in image widths: about a third of a metre for a car."""
SIDE_CAMERA_SHIFT = 0.3
"""The shift that a camera to the left or right of the main one counts as, in image widths."""
STEERING_PER_SHIFT = 2.5
"""The steering that leads back to the lane, in standard deviations of the labels per image width of shift."""


def max_shift_for(positive_left: bool | None) -> float:
    """Return the largest shift to augment with. It is zero if the steering's sign, needed to correct it, is unknown."""
    return 0.0 if positive_left is None else MAX_SHIFT


def move_camera(images: Tensor, shift: Tensor, horizon: float, tilt: float = 0.0) -> Tensor:
    """Warp images as if the camera had moved sideways, taking everything below the horizon for flat road.

    Args:
        images: Images or depth maps, shape (B, C, H, W).
        shift: The move to the right, as the image widths by which the bottom row slides left, shape (B,).
        horizon: The horizon's distance from the top, as a fraction of the height.
        tilt: Also turns the camera down, by this fraction of the height.
    """
    with float32(images.device):
        x, y = pixel_centres(images.shape[2:], images.device)
        below_horizon = (y - horizon).clamp(min=0)
        road_height = max(1 - horizon, 0.2)
        x = x + shift[:, None, None] * below_horizon / road_height
        return sample(images, x, (y + tilt).expand_as(x))


def augment_clips(clips: Tensor, horizon: float, max_shift: float) -> tuple[Tensor, Tensor]:
    """Give each clip random lighting and a random sideways shift, the same for all of its frames.

    Args:
        clips: RGB in 0..1, shape (B, T, 3, H, W).
        horizon: The horizon's distance from the top, as a fraction of the height.
        max_shift: The largest shift either way, in image widths.

    Returns:
        The augmented clips, and each frame's shift to the right, shape (B, T).
    """
    shift_per_clip = uniform(len(clips), -max_shift, max_shift, clips.device)
    shift = shift_per_clip[:, None].expand(clips.shape[:2])
    moved = move_camera(clips.flatten(0, 1), shift.flatten(), horizon).unflatten(0, clips.shape[:2])
    return photometric_augment(moved, gray_chance=0.0, strength=0.4), shift


def correct_labels(labels: Tensor, shift: Tensor, flipped: Tensor, straight: float, left_turn: float) -> Tensor:
    """Return the labels for frames that were shifted and then perhaps mirrored. Only the steering changes.

    Args:
        labels: In the log's units with the steering first, shape (B, outputs).
        shift: How far the camera was moved to the right, in image widths, shape (B,).
        flipped: Whether the frame was mirrored, shape (B,).
        straight: The steering value that goes straight on. A flip mirrors the steering about it.
        left_turn: The steering's standard deviation, with the sign of a turn to the left.

    Example:
        >>> labels = torch.zeros(2, 1)
        >>> correct_labels(labels, torch.tensor([0.1, 0.1]), torch.tensor([False, True]), 0.0, left_turn=1.0).tolist()
        [[0.25], [-0.25]]
    """
    steering = labels[:, 0] + STEERING_PER_SHIFT * left_turn * shift
    steering = torch.where(flipped, 2 * straight - steering, steering)
    return torch.cat([steering[:, None], labels[:, 1:]], 1)
