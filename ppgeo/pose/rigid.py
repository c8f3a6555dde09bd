"""Rigid motion. A motion (..., 6) is an axis-angle rotation in radians, then a translation."""

import torch
from kornia.geometry.conversions import axis_angle_to_rotation_matrix
from torch import Tensor


def to_matrix(motion: Tensor) -> Tensor:
    """`b_from_a` (..., 6) to [R | t] (..., 3, 4), which takes points in camera a to camera b."""
    rotation = axis_angle_to_rotation_matrix(motion[..., :3].reshape(-1, 3)).view(*motion.shape[:-1], 3, 3)
    return torch.cat([rotation, motion[..., 3:, None]], -1)


def invert(motion: Tensor) -> Tensor:
    """`b_from_a` (..., 6) to `a_from_b` (..., 6)."""
    translation = (to_matrix(motion)[..., :3] * motion[..., 3:, None]).sum(-2)
    return -torch.cat([motion[..., :3], translation], -1)


def mirror(motion: Tensor) -> Tensor:
    """The motion (..., 6) as horizontally flipped frames show it."""
    rx, ry, rz, tx, ty, tz = motion.unbind(-1)
    return torch.stack([rx, -ry, -rz, -tx, ty, tz], -1)
