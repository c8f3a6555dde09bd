"""How well a policy steers, beside a predictor that never looks at the road."""

from collections.abc import Sequence

import numpy as np

from ppgeo.datasets.arrays import Array
from ppgeo.datasets.logs.drive import Drive
from ppgeo.finetune.driver import TorchDriver
from ppgeo.finetune.frames import labelled_rows, load_frames
from ppgeo.finetune.prediction import checked_interval
from ppgeo.finetune.reading import Reader
from ppgeo.finetune.robustness import attention_stability, disturbances, spread_sample
from ppgeo.finetune.spec import PolicySpec
from ppgeo.finetune.windows import follows
from ppgeo.stored import Json

DROPPED_SHARES = (0.25, 0.5)


def error_figures(predicted: Array, true: Array) -> dict[str, float]:
    return {"mae": float(np.abs(predicted - true).mean()), "rmse": float(np.sqrt(np.mean((predicted - true) ** 2)))}


def mean_change(values: Array, joined: Array) -> float:
    """For `values` (N,) in time order; `joined` (N - 1,) is false across a gap."""
    return float(np.abs(np.diff(values))[joined].sum() / max(1, joined.sum()))


def steering_figures(predicted: Array, true: Array, joined: Array, spec: PolicySpec, tolerance: float) -> Json:
    turning = np.abs(true - spec.straight) > spec.spread[0] / 2
    figures: Json = {
        "within_tolerance": float((np.abs(predicted - true) <= tolerance).mean()),
        "smoothness": mean_change(predicted, joined),
    }
    return error_figures(predicted, true) | figures | _rmse_apart(predicted, true, turning, ("turns", "straights"))


def _rmse_apart(predicted: Array, true: Array, chosen: Array, names: tuple[str, str]) -> Json:
    parts = zip(names, (chosen, ~chosen), strict=True)
    return {f"rmse_{name}": error_figures(predicted[p], true[p])["rmse"] if p.any() else None for name, p in parts}


def score_policy(driver: TorchDriver, drives: Sequence[Drive], tolerance: float | None = None) -> Json:
    spec = driver.spec
    for drive in drives:
        driver.check_shape(drive.footage.size, drive.name)
    outputs = [name for name in spec.outputs if all(name in drive.labels for drive in drives)]
    frames = load_frames(drives, spec.framing, outputs, list(spec.state), depth=bool(spec.sensor_size))
    checked_interval(spec, frames.interval, drives[0].name)
    rows, reader = labelled_rows(frames), Reader(driver.policy, frames)
    (predicted, *thinned), true = reader.predict_dropping(rows, [0, *DROPPED_SHARES]), frames.labels[rows]
    joined, tolerance = follows(frames, rows), tolerance or spec.spread[0] / 4
    result: Json = {
        "task": "steering",
        "frames": len(rows),
        "seen_in_training": any(drive.footage.fingerprint() in spec.drives for drive in drives),
        "tolerance": tolerance,
        "driver_smoothness": mean_change(true[:, 0], joined),
        "steering": steering_figures(predicted[:, 0], true[:, 0], joined, spec, tolerance),
        "constant": steering_figures(np.full(len(rows), spec.mean[0]), true[:, 0], joined, spec, tolerance),
    }
    for column, name in enumerate(outputs[1:], 1):
        own = spec.outputs.index(name)
        constant = error_figures(np.array(spec.mean[own]), true[:, column])
        result[name] = error_figures(predicted[:, own], true[:, column]) | {
            f"constant_{k}": v for k, v in constant.items()
        }
    if spec.novelty:
        novel = predicted[:, -1] > 1
        apart = _rmse_apart(predicted[:, 0], true[:, 0], novel, ("novel", "familiar"))
        result["novelty"] = {"novel_share": float(novel.mean())} | apart
    result["rmse_with_dropped_frames"] = {
        f"{share:.0%}": error_figures(held[:, 0], true[:, 0])["rmse"]
        for share, held in zip(DROPPED_SHARES, thinned, strict=True)
    }
    few = spread_sample(reader, rows)
    result["rmse_when_disturbed"] = {
        name: error_figures(reader.predict(few, disturb)[:, 0], frames.labels[few, 0])["rmse"]
        for name, disturb in disturbances(spec.horizon).items()
    }
    return result | {"attention_ssim_under_noise": attention_stability(reader, rows), "skipped": frames.skipped}
