"""How well a policy steers, beside a predictor that never looks at the road."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ppgeo.datasets.arrays import Array
from ppgeo.datasets.logs.drive import Drive
from ppgeo.finetune.augment import move_camera
from ppgeo.finetune.driver import BATCH, TorchDriver
from ppgeo.finetune.frames import LabelledFrames, labelled_rows, load_frames
from ppgeo.finetune.policy import PolicySpec
from ppgeo.progress import progress
from ppgeo.stored import Json

ROBUSTNESS_FRAMES = 200
Disturbance = Callable[[Tensor], Tensor]


def error_figures(predicted: Array, true: Array) -> dict[str, float]:
    return {"mae": float(np.abs(predicted - true).mean()), "rmse": float(np.sqrt(np.mean((predicted - true) ** 2)))}


def steering_figures(predicted: Array, true: Array, follows: Array, spec: PolicySpec, tolerance: float) -> Json:
    """For values (N,) in time order; `follows` (N - 1,) is false across a break."""
    turning = np.abs(true - spec.straight) > spec.spread[0] / 2
    figures: Json = error_figures(predicted, true) | {
        "within_tolerance": float((np.abs(predicted - true) <= tolerance).mean())
    }
    figures["smoothness"] = _mean_change(predicted, follows)
    for name, part in (("turns", turning), ("straights", ~turning)):
        figures[f"rmse_{name}"] = error_figures(predicted[part], true[part])["rmse"] if part.any() else None
    return figures


def predict_rows(
    driver: TorchDriver, frames: LabelledFrames, rows: Array, disturb: Disturbance = lambda images: images
) -> Array:
    batches = progress(range(0, len(rows), BATCH), "predict", leave=False)
    return np.concatenate(
        [driver.run_framed(disturb(driver.to_input(frames.images[rows[i : i + BATCH]]))) for i in batches]
    )


def score_policy(driver: TorchDriver, drives: Sequence[Drive], tolerance: float | None = None) -> Json:
    spec = driver.spec
    for drive in drives:
        driver.check_shape(drive.footage.size, drive.name)
    outputs = [name for name in spec.outputs if all(name in drive.labels for drive in drives)]
    frames = load_frames(drives, spec.framing, outputs)
    rows = labelled_rows(frames)
    predicted, true = predict_rows(driver, frames, rows), frames.labels[rows]
    follows = (np.diff(rows) == 1) & (np.diff(frames.drive[rows]) == 0) & (np.diff(frames.times[rows]) < 1)
    tolerance = tolerance or spec.spread[0] / 4
    result: Json = {
        "task": "steering",
        "frames": len(rows),
        "seen_in_training": any(drive.footage.fingerprint() in spec.drives for drive in drives),
        "tolerance": tolerance,
        "driver_smoothness": _mean_change(true[:, 0], follows),
        "steering": steering_figures(predicted[:, 0], true[:, 0], follows, spec, tolerance),
        "constant": steering_figures(np.full(len(rows), spec.mean[0]), true[:, 0], follows, spec, tolerance),
    }
    for column, name in enumerate(outputs[1:], 1):
        own = spec.outputs.index(name)
        constant = error_figures(np.array(spec.mean[own]), true[:, column])
        result[name] = error_figures(predicted[:, own], true[:, column]) | {
            f"constant_{k}": v for k, v in constant.items()
        }
    few = rows[:: -(-len(rows) // ROBUSTNESS_FRAMES)]
    result["rmse_when_disturbed"] = {
        name: error_figures(predict_rows(driver, frames, few, disturb)[:, 0], frames.labels[few, 0])["rmse"]
        for name, disturb in _disturbances(spec.horizon).items()
    }
    return result | {"skipped": frames.skipped}


def _mean_change(values: Array, follows: Array) -> float:
    return float(np.abs(np.diff(values))[follows].sum() / max(1, follows.sum()))


def _disturbances(horizon: float) -> dict[str, Disturbance]:
    random = torch.Generator().manual_seed(0)

    def moved(shift: float, tilt: float) -> Disturbance:
        return lambda images: move_camera(images, images.new_full((len(images),), shift), horizon, tilt)

    def noisy(deviation: float) -> Disturbance:
        return lambda images: (
            images + deviation * torch.randn(images.shape, generator=random).to(images.device)
        ).clamp(0, 1)

    return {
        "undisturbed": lambda images: images,
        "shift_left": moved(-0.1, 0),
        "shift_right": moved(0.1, 0),
        "tilt_up": moved(0, -0.08),
        "tilt_down": moved(0, 0.08),
        "darker": lambda images: images * 0.4,
        "brighter": lambda images: (images * 1.8).clamp(max=1),
        "light_noise": noisy(0.03),
        "heavy_noise": noisy(0.1),
    }
