"""Scores the estimated motion of the camera against true poses."""

from pathlib import Path

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.serialization import Json
from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.ground_truth import read_poses
from ppgeo.encoders.weights import read_model
from ppgeo.evaluation.config import EvaluateConfig
from ppgeo.pose.metrics import align, odometry_metrics, positions, to_steps
from ppgeo.pose.odometry import estimate_motion
from ppgeo.viz.curves import save_routes

_STRAIGHT_AHEAD = (0.0, 0.0, 0.0, 0.0, 0.0, 1.0)
"""A motion, as a rotation vector and a translation: no turn, and one unit along the optical axis."""


def score_odometry(source: StrPath, folder: Path, poses_file: Path, config: EvaluateConfig, plot: Path | None) -> Json:
    """Return the odometry metrics of a model, of its pose network alone, and of always driving straight ahead.

    Args:
        source: A pretraining run.
        folder: Holds the frames.
        poses_file: Has the true camera-to-world matrix of each frame.
        config: The options.
        plot: A PNG file in which to draw the true and the estimated route.
    """
    poses = read_poses(poses_file)
    model = read_model(source, "geometry")
    footage = open_footage(folder)
    odometry = estimate_motion(model, footage, camera=config.camera)
    require(len(poses) == len(odometry.times), f"{poses_file}: has {len(poses)} poses for {len(odometry.times)} frames")
    true_steps = np.linalg.inv(poses[:-1]) @ poses[1:]
    estimates = {
        "odometry": odometry.motions,
        "network_only": estimate_motion(model, footage, camera=config.camera, network_only=True).motions,
        "straight_ahead": np.tile(_STRAIGHT_AHEAD, (len(true_steps), 1)),
    }
    if plot:
        true_route = positions(true_steps)
        predicted_route = align(positions(to_steps(odometry.motions)), true_route)
        save_routes({"true": true_route, "predicted": predicted_route}, plot)

    framing = odometry.view.framing
    _, frame_width = framing.frame_size
    focal_length = odometry.view.camera.uncropped(framing.crop).fx * frame_width
    result: Json = {"frames": len(poses), "focal_length_px": focal_length}
    for name, motions in estimates.items():
        result[name] = odometry_metrics(to_steps(motions), true_steps)
    return result
