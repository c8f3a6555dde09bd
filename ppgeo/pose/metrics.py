"""Score predicted odometry against true camera poses.

A "step" is the camera's motion from one frame to the next, as the homogeneous matrix `current_from_next` (4, 4).
"""

from itertools import accumulate

import cv2
import numpy as np

from ppgeo.datasets.analysis.epipolar import rotation_matrices
from ppgeo.imaging.arrays import Array

SNIPPET_FRAMES = 5
"""The length of the short trajectories that `snippet_ate` scores."""


def to_steps(motions: Array) -> Array:
    """Convert motions (N, 6), each an axis-angle rotation and a translation, to steps (N, 4, 4)."""
    steps = np.tile(np.eye(4), (len(motions), 1, 1))
    steps[:, :3, :3] = rotation_matrices(motions[:, :3])
    steps[:, :3, 3] = motions[:, 3:]
    return steps


def positions(steps: Array) -> Array:
    """Chain steps (N, 4, 4) into the camera's positions (N + 1, 3), starting at the origin.

    Example:
        >>> forwards = np.array([[0.0, 0, 0, 0, 0, 1]] * 2)
        >>> positions(to_steps(forwards))[:, 2].tolist()
        [0.0, 1.0, 2.0]
    """
    poses = accumulate(steps, np.matmul, initial=np.eye(4))
    return np.array([pose[:3, 3] for pose in poses])


def snippet_ate(predicted: Array, true: Array) -> float:
    """Return the absolute trajectory error over 5-frame snippets (Zhou et al., 2017) of steps (N, 4, 4).

    It is computed exactly as Monodepth2 does, so that results can be compared: inverted steps are chained,
    each snippet is scaled on its own, and the norm of its error is divided by its number of frames.
    """
    errors = []
    for start in range(len(true)):
        snippet = slice(start, start + SNIPPET_FRAMES - 1)
        predicted_path = positions(np.linalg.inv(predicted[snippet]))
        true_path = positions(np.linalg.inv(true[snippet]))
        scale = (predicted_path * true_path).sum() / max((predicted_path**2).sum(), 1e-18)
        errors.append(np.linalg.norm(scale * predicted_path - true_path) / len(true_path))
    return float(np.mean(errors))


def align(path: Array, onto: Array) -> Array:
    """Rotate, scale and shift `path` (N, 3) so that it best fits the path `onto` (N, 3) (Umeyama, 1991)."""
    centred_path = path - path.mean(axis=0)
    centred_target = onto - onto.mean(axis=0)
    left, singular_values, right = np.linalg.svd(centred_target.T @ centred_path)
    signs = np.array([1, 1, np.linalg.det(left @ right)])  # Rules out a reflection.
    rotation = left * signs @ right
    scale = (singular_values * signs).sum() / max((centred_path**2).sum(), 1e-18)
    return np.asarray(scale * centred_path @ rotation.T + onto.mean(axis=0))


def odometry_metrics(predicted: Array, true: Array) -> dict[str, float | None]:
    """Compare predicted steps with true ones, both of shape (N, 4, 4). The prediction's scale does not matter.

    Returns:
        ate_5_frames: See `snippet_ate`. In the truth's metres.
        ate: The RMS distance between the two whole paths after `align`, in the truth's metres.
        rotation_error_degrees: The mean angle between a predicted step and the true one.
        yaw_correlation: Between the predicted and the true yaw; None if either is constant.
        yaw_slope: Of the predicted against the true yaw, ideally 1; None if either is constant.
    """
    true_path = positions(true)
    aligned_path = align(positions(predicted), true_path)
    squared_distances = ((aligned_path - true_path) ** 2).sum(axis=1)
    rotation_errors = np.linalg.norm(_axis_angles(np.linalg.inv(true) @ predicted), axis=1)
    yaw = _axis_angles(predicted)[:, 1]
    true_yaw = _axis_angles(true)[:, 1]
    yaw_varies = np.ptp(yaw) > 0 and np.ptp(true_yaw) > 0
    return {
        "ate_5_frames": snippet_ate(predicted, true),
        "ate": float(np.sqrt(squared_distances.mean())),
        "rotation_error_degrees": float(np.degrees(rotation_errors.mean())),
        "yaw_correlation": float(np.corrcoef(yaw, true_yaw)[0, 1]) if yaw_varies else None,
        "yaw_slope": float(np.polyfit(true_yaw, yaw, 1)[0]) if yaw_varies else None,
    }


def _axis_angles(steps: Array) -> Array:
    """Return the rotations of steps (N, 4, 4) as axis-angle vectors (N, 3)."""
    return np.array([cv2.Rodrigues(step[:3, :3])[0][:, 0] for step in steps])
