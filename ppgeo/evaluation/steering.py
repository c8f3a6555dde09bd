"""How well a policy steers, beside a predictor that never looks at the road."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ppgeo.core.serialization import Json
from ppgeo.datasets.logs.drive import Drive
from ppgeo.evaluation.prediction import checked_interval
from ppgeo.evaluation.robustness import attention_stability, disturbances, spread_sample
from ppgeo.finetune.data.frames import labelled_rows, load_frames
from ppgeo.finetune.data.overlap import drives_showing
from ppgeo.finetune.data.windows import is_consecutive
from ppgeo.finetune.inference import DatasetPredictor
from ppgeo.finetune.metrics import error_metrics
from ppgeo.imaging.arrays import Array
from ppgeo.policy.runner import TorchRunner
from ppgeo.runtime.spec import PolicySpec
from ppgeo.viz.curves import save_steering

DROPPED_SHARES = (0.25, 0.5)


def mean_change(values: Array, joined: Array) -> float:
    """For `values` (N,) in time order; `joined` (N - 1,) is false across a gap."""
    return float(np.abs(np.diff(values))[joined].sum() / max(1, joined.sum()))


def steering_figures(predicted: Array, true: Array, joined: Array, spec: PolicySpec, tolerance: float) -> Json:
    turning = np.abs(true - spec.straight) > spec.spread[0] / 2
    figures: Json = {
        "within_tolerance": float((np.abs(predicted - true) <= tolerance).mean()),
        "smoothness": mean_change(predicted, joined),
    }
    return error_metrics(predicted, true) | figures | _rmse_apart(predicted, true, turning, ("turns", "straights"))


def _rmse_apart(predicted: Array, true: Array, chosen: Array, names: tuple[str, str]) -> Json:
    parts = zip(names, (chosen, ~chosen), strict=True)
    return {f"rmse_{name}": error_metrics(predicted[p], true[p])["rmse"] if p.any() else None for name, p in parts}


def score_policy(
    runner: TorchRunner, drives: Sequence[Drive], tolerance: float | None = None, plot: Path | None = None
) -> Json:
    """`plot` is a PNG file in which to draw the steering against the driver's."""
    spec = runner.spec
    for drive in drives:
        runner.check_shape(drive.footage.size, drive.name)
    outputs = [name for name in spec.outputs if all(name in drive.labels for drive in drives)]
    frames = load_frames(drives, spec.framing, outputs, list(spec.state), depth=bool(spec.sensor_size))
    checked_interval(spec, frames.interval, drives[0].name)
    rows, reader = labelled_rows(frames), DatasetPredictor(runner.policy, frames)
    (predicted, *thinned), true = reader.predict_dropping(rows, [0, *DROPPED_SHARES]), frames.labels[rows]
    joined, tolerance = is_consecutive(frames, rows), tolerance or spec.spread[0] / 4
    if plot:
        save_steering({"driver": true[:, 0], "policy": predicted[:, 0]}, frames.times[rows], joined, plot)
    is_same_file = any(drive.footage.fingerprint() in spec.drives for drive in drives)
    result: Json = {
        "task": "steering",
        "frames": len(rows),
        "seen_in_training": is_same_file or bool(drives_showing(frames, [spec.footage_samples])),
        "tolerance": tolerance,
        "driver_smoothness": mean_change(true[:, 0], joined),
        "steering": steering_figures(predicted[:, 0], true[:, 0], joined, spec, tolerance),
        "constant": steering_figures(np.full(len(rows), spec.mean[0]), true[:, 0], joined, spec, tolerance),
    }
    for column, name in enumerate(outputs[1:], 1):
        own = spec.outputs.index(name)
        constant = error_metrics(np.array(spec.mean[own]), true[:, column])
        result[name] = error_metrics(predicted[:, own], true[:, column]) | {
            f"constant_{k}": v for k, v in constant.items()
        }
    if spec.novelty:
        novel = predicted[:, -1] > 1
        apart = _rmse_apart(predicted[:, 0], true[:, 0], novel, ("novel", "familiar"))
        result["novelty"] = {"novel_share": float(novel.mean())} | apart
    result["rmse_with_dropped_frames"] = {
        f"{share:.0%}": error_metrics(held[:, 0], true[:, 0])["rmse"]
        for share, held in zip(DROPPED_SHARES, thinned, strict=True)
    }
    few = spread_sample(reader, rows)
    result["rmse_when_disturbed"] = {
        name: error_metrics(reader.predict(few, disturb)[:, 0], frames.labels[few, 0])["rmse"]
        for name, disturb in disturbances(spec.horizon).items()
    }
    return result | {"attention_ssim_under_noise": attention_stability(reader, rows), "skipped": frames.skipped}
