"""Joins the motion solved from tracks with the pose network's.

Tracks fix the rotation and the direction of travel far better than a briefly trained network
can, but say nothing of the distance, which has to share its scale with the depth.
"""

import torch
from torch import Tensor


def solved_motion(guide: Tensor, predicted: Tensor) -> Tensor:
    """The `guide` (..., 5) of `PairMotion` as a motion (..., 6) as long as the `predicted` one, in view units."""
    forward = predicted[..., 5:]
    return torch.cat([guide[..., :3], guide[..., 3:] * forward, forward], -1)


def guided_motion(guide: Tensor, confidence: Tensor, predicted: Tensor) -> Tensor:
    """The solved motion, giving way to the `predicted` one as the `confidence` (...) in the tracks runs out."""
    return torch.lerp(predicted, solved_motion(guide, predicted), (3 * confidence[..., None]).clamp(max=1))


def mirror_guide(guide: Tensor) -> Tensor:
    rx, ry, rz, x, y = guide.unbind(-1)
    return torch.stack([rx, -ry, -rz, -x, y], -1)
