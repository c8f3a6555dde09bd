"""Scores a policy's commands against the driver's, beside a constant that always gives the training labels' mean."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ppgeo.core.serialization import Json
from ppgeo.datasets.logs.drive import Drive
from ppgeo.evaluation.prediction import checked_interval
from ppgeo.evaluation.robustness import attention_stability, rmse_when_disturbed
from ppgeo.finetune.data.frames import LabelledFrames, labelled_rows, load_frames
from ppgeo.finetune.data.overlap import drives_showing
from ppgeo.finetune.data.windows import is_consecutive
from ppgeo.finetune.inference import DatasetPredictor
from ppgeo.finetune.metrics import error_metrics
from ppgeo.imaging.arrays import Array
from ppgeo.policy.runner import TorchRunner
from ppgeo.runtime.spec import PolicySpec
from ppgeo.viz.curves import save_steering

DROPPED_FRACTIONS = (0.25, 0.5)
"""The policy is also scored with these fractions of the frames lost at random, holding its last command."""


def score_policy(
    runner: TorchRunner,
    drives: Sequence[Drive],
    tolerance: float | None = None,
    plot: Path | None = None,
    time_offset: float | None = None,
) -> Json:
    """Run a policy over labelled drives, and return its metrics in the log's units.

    Args:
        runner: The policy.
        drives: The labelled drives.
        tolerance: The largest steering error that counts as correct. Default: a quarter of the training labels' std.
        plot: A PNG file in which to draw the policy's steering over the driver's.
        time_offset: Seconds to add to the labels' times. Default: measured from the picture.
    """
    spec = runner.spec
    tolerance = tolerance or spec.spread[0] / 4
    for drive in drives:
        runner.check_shape(drive.footage.size, drive.name)
    outputs = [name for name in spec.outputs if all(name in drive.labels for drive in drives)]
    frames = load_frames(
        drives, spec.framing, outputs, list(spec.state), depth=bool(spec.sensor_size), time_offset=time_offset
    )
    checked_interval(spec, frames.interval, drives[0].name)

    rows = labelled_rows(frames)
    predictor = DatasetPredictor(runner.policy, frames)
    predicted, *predicted_with_drops = predictor.predict_dropping(rows, [0, *DROPPED_FRACTIONS])
    labels = frames.labels[rows]
    steering = predicted[:, 0]
    true_steering = labels[:, 0]
    joined = is_consecutive(frames, rows)
    if plot:
        save_steering({"driver": true_steering, "policy": steering}, frames.times[rows], joined, plot)

    result: Json = {
        "task": "steering",
        "frames": len(rows),
        "seen_in_training": _was_trained_on(spec, drives, frames),
        "tolerance": tolerance,
        "driver_smoothness": mean_change(true_steering, joined),
        "steering": steering_metrics(steering, true_steering, joined, spec, tolerance),
        "constant": steering_metrics(np.full(len(rows), spec.mean[0]), true_steering, joined, spec, tolerance),
    }
    for label_column, name in enumerate(outputs[1:], start=1):
        output_column = spec.outputs.index(name)
        result[name] = _output_metrics(predicted[:, output_column], labels[:, label_column], spec.mean[output_column])
    if spec.novelty:
        result["novelty"] = _novelty_metrics(steering, true_steering, novelty=predicted[:, -1])
    result["rmse_with_dropped_frames"] = {
        f"{fraction:.0%}": error_metrics(commands[:, 0], true_steering)["rmse"]
        for fraction, commands in zip(DROPPED_FRACTIONS, predicted_with_drops, strict=True)
    }
    result["rmse_when_disturbed"] = rmse_when_disturbed(predictor, rows)
    result["attention_ssim_under_noise"] = attention_stability(predictor, rows)
    result["skipped"] = frames.skipped
    result["alignment"] = frames.alignment
    return result


def steering_metrics(predicted: Array, true: Array, joined: Array, spec: PolicySpec, tolerance: float) -> Json:
    """Return the errors and the smoothness of one series of steering commands.

    Args:
        predicted: One command per frame, in time order, shape (N,).
        true: The driver's steering, shape (N,).
        joined: False where a gap separates two frames, shape (N - 1,).
        spec: The policy's. A turn is steering more than half its training labels' std away from straight.
        tolerance: The largest error that counts as correct.
    """
    is_turn = np.abs(true - spec.straight) > spec.spread[0] / 2
    return {
        **error_metrics(predicted, true),
        "within_tolerance": float((np.abs(predicted - true) <= tolerance).mean()),
        "smoothness": mean_change(predicted, joined),
        "rmse_turns": _rmse_where(is_turn, predicted, true),
        "rmse_straights": _rmse_where(~is_turn, predicted, true),
    }


def mean_change(values: Array, joined: Array) -> float:
    """Return the mean absolute change between consecutive frames.

    Args:
        values: One value per frame, in time order, shape (N,).
        joined: False where a gap separates two frames, shape (N - 1,).

    Example:
        >>> mean_change(np.array([0.0, 1.0, 5.0]), np.array([True, False]))
        1.0
    """
    changes = np.abs(np.diff(values))[joined]
    return float(changes.sum() / max(1, joined.sum()))


def _was_trained_on(spec: PolicySpec, drives: Sequence[Drive], frames: LabelledFrames) -> bool:
    """Return whether the policy was trained on some of this footage, in the same file or in a copy."""
    is_same_file = any(drive.footage.fingerprint() in spec.drives for drive in drives)
    return is_same_file or bool(drives_showing(frames, [spec.footage_samples]))


def _output_metrics(predicted: Array, true: Array, training_mean: float) -> Json:
    """Return the errors of an output other than the steering, beside those of a constant."""
    constant = error_metrics(np.array(training_mean), true)
    return error_metrics(predicted, true) | {f"constant_{name}": error for name, error in constant.items()}


def _novelty_metrics(steering: Array, true_steering: Array, novelty: Array) -> Json:
    """Return how many frames the policy finds unlike its training frames, and its error on those and on the rest."""
    is_novel = novelty > 1
    return {
        "novel_share": float(is_novel.mean()),
        "rmse_novel": _rmse_where(is_novel, steering, true_steering),
        "rmse_familiar": _rmse_where(~is_novel, steering, true_steering),
    }


def _rmse_where(mask: Array, predicted: Array, true: Array) -> float | None:
    return error_metrics(predicted[mask], true[mask])["rmse"] if mask.any() else None
