"""Measures how a policy copes when its camera is moved, or its images are too dark, too bright or noisy."""

import math
from collections.abc import Callable

import numpy as np
import torch
from kornia.metrics import ssim
from torch import Tensor

from ppgeo.finetune.data.augment import move_camera
from ppgeo.finetune.data.windows import WINDOW_FRAMES
from ppgeo.finetune.inference import DatasetPredictor, Disturbance
from ppgeo.finetune.metrics import error_metrics
from ppgeo.imaging.arrays import Array
from ppgeo.policy.explain import explain

ROBUSTNESS_FRAMES = 200
"""About how many frames each disturbance is scored on, at most."""
ATTENTION_FRAMES = 24
"""The most frames whose saliency maps are compared."""
ATTENTION_NOISE_STDS = (0.1, 0.2, 0.3)
"""The standard deviations of the noise under which they are compared, for images in 0..1."""
_SSIM_WINDOW = 11
"""The side of SSIM's window, in pixels."""


def rmse_when_disturbed(predictor: DatasetPredictor, rows: Array) -> dict[str, float]:
    """Return the steering RMSE under each disturbance, on a subsample of `rows`."""
    window_length = WINDOW_FRAMES if predictor.policy.head.hidden_size else 1
    rows = subsample_windows(rows, window_length)
    true = predictor.frames.labels[rows, 0]
    rmse = {}
    for name, disturbance in disturbances(predictor.policy.spec.horizon).items():
        steering = predictor.predict(rows, disturbance)[:, 0]
        rmse[name] = error_metrics(steering, true)["rmse"]
    return rmse


def subsample_windows(rows: Array, window_length: int) -> Array:
    """Return about `ROBUSTNESS_FRAMES` of `rows` or fewer, in evenly spaced windows of consecutive rows.

    Example:
        >>> subsample_windows(np.arange(600), window_length=2)[:6].tolist()
        [0, 1, 6, 7, 12, 13]
    """
    stride = math.ceil(len(rows) / ROBUSTNESS_FRAMES)
    window_index = np.arange(len(rows)) // window_length
    return np.asarray(rows[window_index % stride == 0])


def disturbances(horizon: float) -> dict[str, Disturbance]:
    """Return the disturbances by name, for images whose horizon is this fraction of their height from the top."""
    return {
        "undisturbed": _on_images_only(lambda images: images),
        "shift_left": _camera_move(horizon, shift=-0.1),
        "shift_right": _camera_move(horizon, shift=0.1),
        "tilt_up": _camera_move(horizon, tilt=-0.08),
        "tilt_down": _camera_move(horizon, tilt=0.08),
        "darker": _on_images_only(lambda images: images * 0.4),
        "brighter": _on_images_only(lambda images: (images * 1.8).clamp(max=1)),
        "light_noise": _on_images_only(_gaussian_noise(0.03)),
        "heavy_noise": _on_images_only(_gaussian_noise(0.1)),
    }


def attention_stability(predictor: DatasetPredictor, rows: Array) -> dict[str, float]:
    """Return how little noise changes which pixels the policy attends to, for each standard deviation of the noise.

    Each value is the SSIM of the VisualBackProp saliency maps with and without the noise: 1 means unchanged.
    """
    stride = math.ceil(len(rows) / ATTENTION_FRAMES)
    rows = rows[::stride]
    images, depth = predictor.inputs(rows)
    state = torch.as_tensor(predictor.frames.state[rows], device=predictor.device)

    def saliency(images: Tensor) -> Tensor:
        _, _, heat_maps = explain(predictor.policy, (images, state, depth), method="visual-backprop")
        return torch.from_numpy(heat_maps)[:, None]

    clean = saliency(images)
    window = min(_SSIM_WINDOW, 2 * min(clean.shape[2:]) - 1)
    stability = {}
    for std in ATTENTION_NOISE_STDS:
        add_noise = _gaussian_noise(std)
        noisy = saliency(add_noise(images))
        stability[f"{std:g}"] = float(ssim(clean, noisy, window).mean())
    return stability


def _camera_move(horizon: float, shift: float = 0.0, tilt: float = 0.0) -> Disturbance:
    """Return a disturbance that warps the images and their depth alike. See `move_camera` for the units."""

    def move(images: Tensor) -> Tensor:
        return move_camera(images, images.new_full((len(images),), shift), horizon, tilt)

    return lambda images, depth: (move(images), None if depth is None else move(depth))


def _on_images_only(change: Callable[[Tensor], Tensor]) -> Disturbance:
    return lambda images, depth: (change(images), depth)


def _gaussian_noise(std: float) -> Callable[[Tensor], Tensor]:
    """Return a function that adds seeded noise to images in 0..1."""
    generator = torch.Generator().manual_seed(0)

    def add_noise(images: Tensor) -> Tensor:
        noise = torch.randn(images.shape, generator=generator).to(images.device)
        return (images + std * noise).clamp(0, 1)

    return add_noise
