"""The `evaluate` command: scores steering, depth or odometry, depending on the model and the data's ground truth."""

from pathlib import Path

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath, existing_path
from ppgeo.core.options import checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.serialization import Json
from ppgeo.datasets.ground_truth import find_depth_maps, find_poses, read_kitti_split
from ppgeo.datasets.logs.combine import in_policy_unit
from ppgeo.datasets.logs.find import read_drives
from ppgeo.encoders.weights import read_model
from ppgeo.evaluation.config import EvaluateConfig
from ppgeo.evaluation.depth import score_depth
from ppgeo.evaluation.odometry import score_odometry
from ppgeo.evaluation.steering import score_policy
from ppgeo.policy.runner import TorchRunner


@checked
def evaluate(
    source: StrPath, data: StrPath, config: EvaluateConfig = EvaluateConfig(), overwrite: bool = False
) -> Json:
    """Score a policy's steering, or a pretraining run's depth and odometry.

    Args:
        source: A policy, or a pretraining run.
        data: For a policy, labelled drives. Otherwise a folder of frames with depth maps, a `poses.txt`, or both.
        config: The options.
        overwrite: Replace the file `config.plot` if it exists.

    Returns:
        The model's metrics, beside those of trivial baselines such as a constant.
    """
    data_path = existing_path(data)
    if config.plot is None:
        return _evaluate(source, data_path, config, None)
    with output_file(config.plot, (".png",), [source, data_path, config.split], overwrite) as plot:
        return _evaluate(source, data_path, config, plot) | {"plot": str(config.plot)}


def _evaluate(source: StrPath, data: Path, config: EvaluateConfig, plot: Path | None) -> Json:
    model = read_model(source)
    if model.description.get("kind") != "policy":
        return _evaluate_geometry(source, data, config, plot)
    runner = TorchRunner.from_model(model)
    drives = read_drives(
        data, config.columns, for_training=False, state=list(runner.spec.state), exclude=config.exclude
    )
    drives = [in_policy_unit(drive, runner.spec.steering_unit) for drive in drives]
    return score_policy(runner, drives, config.tolerance, plot, config.time_offset)


def _evaluate_geometry(source: StrPath, folder: Path, config: EvaluateConfig, plot: Path | None) -> Json:
    depth_truths = read_kitti_split(folder, config.split) if config.split else find_depth_maps(folder)
    poses_file = find_poses(folder)
    require(
        depth_truths or poses_file,
        f"{folder}: has no 16-bit depth maps and no poses.txt; for steering, {source} must be a fine-tuned policy",
    )
    require(
        poses_file or not plot, f"--plot: {folder} has no poses.txt, so there is no route to draw; see `ppgeo depth`"
    )
    result: Json = {}
    if depth_truths:
        result |= score_depth(source, depth_truths, config)
    if poses_file:
        result |= score_odometry(source, folder, poses_file, config, plot)
    return result
