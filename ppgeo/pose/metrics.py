"""Odometry against true poses. A step (4, 4) is `current_from_next`."""

from itertools import accumulate

import cv2
import numpy as np

from ppgeo.datasets.analysis.epipolar import rotation_matrices
from ppgeo.imaging.arrays import Array

SNIPPET_FRAMES = 5


def to_steps(motions: Array) -> Array:
    """(N, 6) to (N, 4, 4)."""
    steps = np.tile(np.eye(4), (len(motions), 1, 1))
    steps[:, :3, :3], steps[:, :3, 3] = rotation_matrices(motions[:, :3]), motions[:, 3:]
    return steps


def positions(steps: Array) -> Array:
    """(N + 1, 3), starting at the origin."""
    return np.array([pose[:3, 3] for pose in accumulate(steps, np.matmul, initial=np.eye(4))])


def snippet_ate(predicted: Array, true: Array) -> float:
    """The 5-frame error of Zhou et al. (2017), exactly as Monodepth2 reports it, so that figures compare:
    inverted steps are chained, each snippet is scaled alone, and its error norm is divided by its length."""
    errors = []
    for start in range(len(true)):
        ours, theirs = (
            positions(np.linalg.inv(steps[start : start + SNIPPET_FRAMES - 1])) for steps in (predicted, true)
        )
        scale = (ours * theirs).sum() / max((ours**2).sum(), 1e-18)
        errors.append(np.linalg.norm(scale * ours - theirs) / len(theirs))
    return float(np.mean(errors))


def align(path: Array, onto: Array) -> Array:
    """`path` (N, 3) after the similarity that fits it best `onto` another (Umeyama, 1991)."""
    centred, goal = path - path.mean(axis=0), onto - onto.mean(axis=0)
    left, strengths, right = np.linalg.svd(goal.T @ centred)
    signs = np.array([1, 1, np.linalg.det(left @ right)])
    scale = (strengths * signs).sum() / max((centred**2).sum(), 1e-18)
    return np.asarray(scale * centred @ (left * signs @ right).T + onto.mean(axis=0))


def odometry_metrics(predicted: Array, true: Array) -> dict[str, float | None]:
    """For steps (N, 4, 4). Lengths are in the truth's metres."""
    route, yaw, true_yaw = positions(true), _axis_angles(predicted)[:, 1], _axis_angles(true)[:, 1]
    varies = np.ptp(yaw) > 0 and np.ptp(true_yaw) > 0
    return {
        "ate_5_frames": snippet_ate(predicted, true),
        "ate": float(np.sqrt(((align(positions(predicted), route) - route) ** 2).sum(axis=1).mean())),
        "rotation_error_degrees": float(
            np.degrees(np.linalg.norm(_axis_angles(np.linalg.inv(true) @ predicted), axis=1).mean())
        ),
        "yaw_correlation": float(np.corrcoef(yaw, true_yaw)[0, 1]) if varies else None,
        "yaw_slope": float(np.polyfit(true_yaw, yaw, 1)[0]) if varies else None,
    }


def _axis_angles(steps: Array) -> Array:
    return np.array([cv2.Rodrigues(step[:3, :3])[0][:, 0] for step in steps])
