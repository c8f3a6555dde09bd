"""What a policy does when its camera is moved, or its pictures are spoilt."""

from collections.abc import Callable

import numpy as np
import torch
from kornia.metrics import ssim
from torch import Tensor

from ppgeo.finetune.data.augment import move_camera
from ppgeo.finetune.data.windows import WINDOW_FRAMES
from ppgeo.finetune.inference import DatasetPredictor, Disturbance
from ppgeo.imaging.arrays import Array
from ppgeo.policy.explain import explain

ROBUSTNESS_FRAMES, ATTENTION_FRAMES = 200, 24
ATTENTION_NOISE = (0.1, 0.2, 0.3)


def spread_sample(reader: DatasetPredictor, rows: Array) -> Array:
    """Some of `rows`, from all over: singly, or in windows for a head with a memory."""
    length = WINDOW_FRAMES if reader.policy.head.hidden_size else 1
    return np.asarray(rows[np.arange(len(rows)) // length % -(-len(rows) // ROBUSTNESS_FRAMES) == 0])


def disturbances(horizon: float) -> dict[str, Disturbance]:
    def moved(shift: float, tilt: float) -> Disturbance:
        def move(images: Tensor) -> Tensor:
            return move_camera(images, images.new_full((len(images),), shift), horizon, tilt)

        return lambda images, depth: (move(images), None if depth is None else move(depth))

    def spoilt(change: Callable[[Tensor], Tensor]) -> Disturbance:
        return lambda images, depth: (change(images), depth)

    return {
        "undisturbed": spoilt(lambda images: images),
        "shift_left": moved(-0.1, 0),
        "shift_right": moved(0.1, 0),
        "tilt_up": moved(0, -0.08),
        "tilt_down": moved(0, 0.08),
        "darker": spoilt(lambda images: images * 0.4),
        "brighter": spoilt(lambda images: (images * 1.8).clamp(max=1)),
        "light_noise": spoilt(_noise(0.03)),
        "heavy_noise": spoilt(_noise(0.1)),
    }


def attention_stability(reader: DatasetPredictor, rows: Array) -> dict[str, float]:
    """The SSIM of VisualBackProp's maps with and without Gaussian noise, by its deviation."""
    rows = rows[:: -(-len(rows) // ATTENTION_FRAMES)]
    (images, depth), state = reader.inputs(rows), torch.as_tensor(reader.frames.state[rows], device=reader.device)

    def heat(shown: Tensor) -> Tensor:
        return torch.from_numpy(explain(reader.policy, (shown, state, depth), method="visual-backprop")[2])[:, None]

    clean = heat(images)
    window = min(11, 2 * min(clean.shape[2:]) - 1)
    return {f"{level:g}": float(ssim(clean, heat(_noise(level)(images)), window).mean()) for level in ATTENTION_NOISE}


def _noise(deviation: float) -> Callable[[Tensor], Tensor]:
    random = torch.Generator().manual_seed(0)
    return lambda images: (images + deviation * torch.randn(images.shape, generator=random).to(images.device)).clamp(
        0, 1
    )
