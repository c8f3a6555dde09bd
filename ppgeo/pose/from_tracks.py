"""Motion solved from tracks, which is far more exact than a briefly trained pose network's.

The tracks alone give the rotation and the direction of travel. With a depth map they also give
the distance, in that map's scale.
"""

import torch
from torch import Tensor

from ppgeo.pose.projection import sample
from ppgeo.pose.rigid import to_matrix


def unit_motion(guide: Tensor) -> Tensor:
    """The `guide` (..., 5) of `PairMotion` as `next_from_current` (..., 6) in view units, one unit forwards."""
    return torch.cat([guide[..., :3], -guide[..., 3:], -torch.ones_like(guide[..., :1])], -1)


def solve_distance(source_from_target: Tensor, tracks: Tensor, inverse_depth: Tensor, camera: Tensor) -> Tensor:
    """The factor (B,) on the translation of `source_from_target` (B, 6) that best explains `tracks` (B, N, 4).

    Tracks start in the target, whose `inverse_depth` is (B, 1, H, W). Zero where there are none.
    """
    valid, tracks = tracks[..., 0].isfinite(), tracks.nan_to_num(0.5)
    first, second = ((points - camera[:, None, 2:]) / camera[:, None, :2] for points in tracks.chunk(2, -1))
    matrix = to_matrix(source_from_target)[:, None]
    turned = (matrix[..., :2] * first[:, :, None]).sum(-1) + matrix[..., 2]
    # For a static point, parallax = distance * inverse depth * lever.
    lever, parallax = matrix[..., :2, 3] - second * matrix[..., 2:, 3], second * turned[..., 2:] - turned[..., :2]
    nearness = sample(inverse_depth, tracks[:, None, :, 0], tracks[:, None, :, 1])[:, 0, 0]
    return ((lever * parallax).sum(-1) * valid).sum(1) / ((lever.square().sum(-1) * nearness * valid).sum(1) + 1e-6)


def guided_motion(guide: Tensor, distance: Tensor, confidence: Tensor, predicted: Tensor) -> Tensor:
    """The solved motion (..., 6) in view units, giving way to the `predicted` one as `confidence` (...) runs out."""
    rotation, direction = unit_motion(guide).chunk(2, -1)
    solved = torch.cat([rotation, direction * distance[..., None]], -1)
    return torch.lerp(predicted, solved, solved_fraction(confidence)[..., None])


def solved_fraction(confidence: Tensor) -> Tensor:
    """Returns the weight (...) in 0..1 of the solved motion. The pose network's has the rest."""
    return (3 * confidence).clamp(max=1)


def mirror_track_motion(guide: Tensor) -> Tensor:
    rx, ry, rz, x, y = guide.unbind(-1)
    return torch.stack([rx, -ry, -rz, -x, y], -1)
