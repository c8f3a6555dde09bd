"""Imitating the driver, as a task for the training loop."""

import torch
from torch import Tensor

from ppgeo.encoders.augment import chance
from ppgeo.finetune.augment import MAX_SHIFT, SIDE_CAMERA_SHIFT, corrected, vary
from ppgeo.finetune.policy import Policy
from ppgeo.hardware import to_float
from ppgeo.stored import Json
from ppgeo.training.order import Batch
from ppgeo.training.task import Metrics, Task

OTHER_OUTPUTS_WEIGHT = 0.3
"""Speed and pedals are hard to see in one frame, and must not drown out the steering."""


def max_shift(positive_left: bool | None) -> float:
    """Without the steering's sign a shift cannot be corrected, so none is made."""
    return 0.0 if positive_left is None else MAX_SHIFT


class PolicyTask(Task):
    """A batch has `labels` and `side`, and either `images` or a frozen encoder's `features`, `shift` and `flipped`."""

    model: Policy

    def __init__(self, model: Policy, squared: bool) -> None:
        super().__init__()
        self.model, self.squared = model, squared

    def forward(self, batch: Batch) -> tuple[Tensor, Metrics]:
        spec = self.model.spec
        if "features" in batch:
            predicted, shift, flipped = self.model.commands(batch["features"]), batch["shift"], batch["flipped"]
        else:
            images = to_float(batch["images"])
            shift, flipped = images.new_zeros(len(images)), chance(len(images), 0.5 * self.training, images.device)
            if self.training:
                images, shift = vary(images, spec.horizon, max_shift(spec.positive_left))
                images = torch.where(flipped[:, None, None, None], images.flip(3), images)
            predicted = self.model(images)
        leftwards = spec.spread[0] * (1 if spec.positive_left else -1)
        error = predicted - corrected(
            batch["labels"], shift + SIDE_CAMERA_SHIFT * batch["side"], flipped, spec.straight, leftwards
        )
        losses = ((error / self.model.spread).abs() ** (2 if self.squared else 1)).mean(0)
        steering = error[:, 0].detach()
        return losses[0] + OTHER_OUTPUTS_WEIGHT * losses[1:].sum(), {
            "mae": steering.abs().mean(),
            "mse": steering.square().mean(),
        }

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        return {"loss": means["loss"], "steering_mae": means["mae"], "steering_rmse": means["mse"] ** 0.5}

    def describe(self) -> Json:
        return self.model.describe()
