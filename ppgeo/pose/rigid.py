"""Rigid motions as tensors.

A motion has the shape (..., 6): an axis-angle rotation in radians, then a translation. The camera's axes are
x right, y down and z forward. A motion named `b_from_a` takes points from camera a's coordinates to camera b's.
"""

import torch
from kornia.geometry.conversions import axis_angle_to_rotation_matrix
from torch import Tensor


def to_matrix(motion: Tensor) -> Tensor:
    """Convert motions (..., 6) to matrices [R | t] of shape (..., 3, 4)."""
    axis_angles = motion[..., :3].reshape(-1, 3)
    rotation = axis_angle_to_rotation_matrix(axis_angles).view(*motion.shape[:-1], 3, 3)
    translation = motion[..., 3:, None]
    return torch.cat([rotation, translation], -1)


def invert(motion: Tensor) -> Tensor:
    """Return `a_from_b` (..., 6) for the motion `b_from_a` (..., 6).

    Example:
        >>> invert(torch.tensor([0.0, 0.0, 0.0, 1.0, 2.0, 3.0]))[3:]
        tensor([-1., -2., -3.])
    """
    rotation = to_matrix(motion)[..., :3]
    rotated_back = (rotation * motion[..., 3:, None]).sum(-2)  # R^T t
    return -torch.cat([motion[..., :3], rotated_back], -1)


def mirror(motion: Tensor) -> Tensor:
    """Return the motion (..., 6) as horizontally flipped frames show it.

    Example:
        >>> mirror(torch.tensor([1, 2, 3, 4, 5, 6]))
        tensor([ 1, -2, -3, -4,  5,  6])
    """
    rx, ry, rz, tx, ty, tz = motion.unbind(-1)
    return torch.stack([rx, -ry, -rz, -tx, ty, tz], -1)
