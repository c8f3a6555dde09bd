"""The camera's motion solved from corner tracks, which is far more exact than a briefly trained pose network's.

A track is one corner seen in two frames: x and y in the first, then x and y in the second, or NaN if unused.
Tracks alone give the `track_motion` (..., 5): the rotation, then x/z and y/z of the direction of travel, in view
units (see `projection.view_units`). With a depth map they also give the distance travelled, in that map's scale.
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
    """Solve the full motion of the P consecutive frame pairs of each of B clips.

    Depth is known for one frame of a clip, the target, which is the first frame of the last pair.
    If P is 2, the pair before it is solved backwards from the target.

    Args:
        track_motion: Rotation and direction of travel as the tracks give them, shape (B, P, 5).
        tracks: Shape (B, P, N, 4).
        confidence: How far each pair's tracks can be trusted, from 0 to 1, shape (B, P).
        inverse_depth: Of the target frames, shape (B, 1, H, W). It sets the scale of the translation.
        camera: Shape (B, 4).
        units: `view_units` of the camera, broadcastable to (B, P, 6).
        fallback: The pose network's motion in view units, for pairs with few tracks, shape (B, P, 6).

    Returns:
        `next_from_current` in view units, shape (B, P, 6).
    """
    unit_steps = unit_motion(track_motion) / units
    # Reverse the pair before the target, so that every motion and every track starts in the target.
    steps_from_target = [*invert(unit_steps[:, :-1]).unbind(1), unit_steps[:, -1]]
    tracks_from_target = [*reverse_tracks(tracks[:, :-1]).unbind(1), tracks[:, -1]]
    distances = [
        solve_distance(step, pair_tracks, inverse_depth, camera)
        for step, pair_tracks in zip(steps_from_target, tracks_from_target, strict=True)
    ]
    distance = torch.stack(distances, 1)
    rotation, direction = unit_motion(track_motion).chunk(2, -1)
    solved = torch.cat([rotation, direction * distance[..., None]], -1)
    return torch.lerp(fallback, solved, solved_fraction(confidence)[..., None])


def unit_motion(track_motion: Tensor) -> Tensor:
    """Expand a `track_motion` (..., 5) to `next_from_current` (..., 6) in view units, for one unit driven forwards.

    Example:
        >>> unit_motion(torch.tensor([1, 2, 3, 4, 5]))
        tensor([ 1,  2,  3, -4, -5, -1])
    """
    rotation = track_motion[..., :3]
    direction_xy = track_motion[..., 3:]
    direction_z = torch.ones_like(track_motion[..., :1])
    # The scene moves against the direction of travel.
    return torch.cat([rotation, -direction_xy, -direction_z], -1)


def reverse_tracks(tracks: Tensor) -> Tensor:
    """Swap the two ends of `tracks` (..., 4), so that they lead from the second frame to the first."""
    return tracks.roll(2, -1)


def solve_distance(source_from_target: Tensor, tracks: Tensor, inverse_depth: Tensor, camera: Tensor) -> Tensor:
    """Return the factor on a motion's translation that best explains the tracks, by least squares.

    Args:
        source_from_target: A motion whose translation has the right direction but any length, shape (B, 6).
        tracks: From the target frame to the source frame, shape (B, N, 4).
        inverse_depth: Of the target frame, shape (B, 1, H, W).
        camera: Shape (B, 4).

    Returns:
        The factor, shape (B,). It is zero for a pair without tracks.
    """
    valid = tracks[..., 0].isfinite()
    tracks = tracks.nan_to_num(0.5)
    target_points, source_points = tracks.chunk(2, -1)
    target_rays = _to_rays(target_points, camera)
    source_rays = _to_rays(source_points, camera)
    matrix = to_matrix(source_from_target)[:, None]
    rotated_rays = (matrix[..., :2] * target_rays[:, :, None]).sum(-1) + matrix[..., 2]

    # For a static point, parallax = distance * inverse depth * unit_parallax.
    unit_parallax = matrix[..., :2, 3] - source_rays * matrix[..., 2:, 3]
    parallax = source_rays * rotated_rays[..., 2:] - rotated_rays[..., :2]
    point_inverse_depth = sample(inverse_depth, tracks[:, None, :, 0], tracks[:, None, :, 1])[:, 0, 0]
    observed = ((unit_parallax * parallax).sum(-1) * valid).sum(1)
    expected_per_unit = (unit_parallax.square().sum(-1) * point_inverse_depth * valid).sum(1)
    return observed / (expected_per_unit + 1e-6)


def _to_rays(points: Tensor, camera: Tensor) -> Tensor:
    """Convert image points (B, N, 2) to x/z and y/z of their rays."""
    return (points - camera[:, None, 2:]) / camera[:, None, :2]


def solved_fraction(confidence: Tensor) -> Tensor:
    """Return the weight in 0..1 of the solved motion, given the tracks' confidence. The pose network has the rest.

    Example:
        >>> solved_fraction(torch.tensor([0.0, 0.25, 0.5]))
        tensor([0.0000, 0.7500, 1.0000])
    """
    return (3 * confidence).clamp(max=1)


def mirror_track_motion(track_motion: Tensor) -> Tensor:
    """Return the `track_motion` (..., 5) as horizontally flipped frames show it."""
    rx, ry, rz, x, y = track_motion.unbind(-1)
    return torch.stack([rx, -ry, -rz, -x, y], -1)
