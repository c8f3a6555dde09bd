"""Motion solved from tracks, which is far more exact than a briefly trained pose network's.

The tracks alone give the rotation and the direction of travel. With a depth map they also give
the distance, in that map's scale.
"""

import torch
from torch import Tensor

from ppgeo.pose.projection import sample
from ppgeo.pose.rigid import invert, to_matrix


def motion_from_tracks(
    track_motion: Tensor,
    tracks: Tensor,
    confidence: Tensor,
    inverse_depth: Tensor,
    camera: Tensor,
    units: Tensor,
    fallback: Tensor,
) -> Tensor:
    """Return `next_from_current` (B, P, 6) in view units, for the P pairs of each of B clips.

    The target frame is the first of the last pair. If P is 2, the pair before it is solved backwards from it.

    Args:
        track_motion: Rotation and direction of travel as the tracks give them, (B, P, 5).
        tracks: (B, P, N, 4).
        confidence: In the tracks, from 0 to 1, (B, P).
        inverse_depth: Of the target frames, (B, 1, H, W). It sets the scale of the translation.
        camera: (B, 4).
        units: `view_units` of the camera, broadcastable to (B, P, 6).
        fallback: The pose network's motion in view units, (B, P, 6), for pairs with few tracks.
    """
    unit_steps = unit_motion(track_motion) / units
    motions = [*invert(unit_steps[:, :-1]).unbind(1), unit_steps[:, -1]]
    matches = [*tracks[:, :-1].roll(2, -1).unbind(1), tracks[:, -1]]
    distances = [
        solve_distance(motion, match, inverse_depth, camera) for motion, match in zip(motions, matches, strict=True)
    ]
    return guided_motion(track_motion, torch.stack(distances, 1), confidence, fallback)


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
