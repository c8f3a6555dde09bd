"""Scores a model against whichever truth the data holds."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, existing_path
from ppgeo.core.options import checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.progress import progress
from ppgeo.core.serialization import Json
from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.footage.sequence import read_image
from ppgeo.datasets.ground_truth import DepthTruth, find_depth_maps, find_poses, read_kitti_split, read_poses
from ppgeo.datasets.logs.find import read_drives
from ppgeo.depth.metrics import depth_metrics, scored_pixels
from ppgeo.depth.predict import DepthPredictor
from ppgeo.encoders.weights import read_model
from ppgeo.evaluation.config import EvaluateConfig
from ppgeo.evaluation.steering import score_policy
from ppgeo.imaging.images import image_size
from ppgeo.policy.model import Policy
from ppgeo.policy.runner import TorchRunner
from ppgeo.pose.metrics import align, odometry_metrics, positions, to_steps
from ppgeo.pose.odometry import estimate_motion
from ppgeo.viz.curves import save_routes


@checked
def evaluate(
    source: StrPath, data: StrPath, config: EvaluateConfig = EvaluateConfig(), overwrite: bool = False
) -> Json:
    """Steering for a policy; depth or odometry for a geometry model. Trivial baselines stand beside each."""
    folder = existing_path(data)
    if config.plot is None:
        return _evaluate(source, folder, config, None)
    with output_file(config.plot, (".png",), [source, folder, config.split], overwrite) as plot:
        return _evaluate(source, folder, config, plot) | {"plot": str(config.plot)}


def _evaluate(source: StrPath, folder: Path, config: EvaluateConfig, plot: Path | None) -> Json:
    model = read_model(source)
    if model.description.get("kind") == "policy":
        runner = TorchRunner(Policy.from_model(model))
        drives = read_drives(folder, config.columns, for_training=False, state=list(runner.spec.state))
        return score_policy(runner, drives, config.tolerance, plot)
    truths = read_kitti_split(folder, config.split) if config.split else find_depth_maps(folder)
    poses = find_poses(folder)
    require(
        truths or poses,
        f"{folder}: has no 16-bit depth maps and no poses.txt; for steering, {source} must be a fine-tuned policy",
    )
    require(poses or not plot, f"--plot: {folder} has no poses.txt, so there is no route to draw; see `ppgeo depth`")
    result = _score_depth(source, truths, config) if truths else {}
    return result | (_score_odometry(source, folder, poses, config, plot) if poses else {})


def _score_depth(source: StrPath, truths: list[DepthTruth], config: EvaluateConfig) -> Json:
    scores, scales, covered = defaultdict(list), [], []
    for truth in truths:
        predictor = DepthPredictor.load(source, truth.footage, camera=config.camera, camera_height=config.camera_height)
        framing = predictor.view.framing
        for image_file, truth_file in progress(truth.pairs, "depth"):
            if (image := read_image(image_file)) is None:
                raise UserError(f"{image_file}: is not a readable image")
            true = truth.read(truth_file)
            depth = 1 / framing.restore(1 / predictor(framing.apply(image)[None], masked=False)[0], image_size(true))
            wanted = scored_pixels(true)
            scored = wanted & np.isfinite(depth)
            if not scored.any():
                continue
            # A level road, as seen by a camera whose horizon is known.
            below = (np.nonzero(scored)[0] + 0.5) / len(true) - (
                framing.crop.top + predictor.view.horizon * framing.crop.height
            )
            for name, guess in (
                ("depth", depth[scored]),
                ("constant", np.ones(len(below))),
                ("flat_road", 1 / np.maximum(below, 0.1)),
            ):
                scores[name].append(depth_metrics(guess, true[scored]))
            scales.append(np.median(depth[scored]) / np.median(true[scored]))
            covered.append(scored.sum() / wanted.sum())
    require(scales, f"{truths[0].pairs[0][1].parent}: has no depth within 80 m inside the scored region")
    result: Json = {"images": len(scales), "share_of_truth_scored": float(np.mean(covered))}
    result |= {
        name: {key: float(np.mean([row[key] for row in rows])) for key in rows[0]} for name, rows in scores.items()
    }
    return result | ({"predicted_over_true_scale": float(np.median(scales))} if config.camera_height else {})


def _score_odometry(source: StrPath, folder: Path, poses_file: Path, config: EvaluateConfig, plot: Path | None) -> Json:
    poses = read_poses(poses_file)
    model, footage = read_model(source, "geometry"), open_footage(folder)
    odometry = estimate_motion(model, footage, camera=config.camera)
    require(len(poses) == len(odometry.times), f"{poses_file}: has {len(poses)} poses for {len(odometry.times)} frames")
    true = np.linalg.inv(poses[:-1]) @ poses[1:]
    guesses = {
        "odometry": odometry.motions,
        "network_only": estimate_motion(model, footage, camera=config.camera, network_only=True).motions,
        "straight_ahead": np.tile(np.eye(6)[5], (len(true), 1)),
    }
    if plot:
        route = positions(true)
        save_routes({"true": route, "predicted": align(positions(to_steps(odometry.motions)), route)}, plot)
    framing = odometry.view.framing
    focal = odometry.view.camera.uncropped(framing.crop).fx * framing.frame_size[1]
    return {"frames": len(poses), "focal_length_px": focal} | {
        name: odometry_metrics(to_steps(motions), true) for name, motions in guesses.items()
    }
