"""Imitating the driver, as a task for the training loop."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from ppgeo.core.hardware import to_float
from ppgeo.core.serialization import Json
from ppgeo.encoders.augment import chance
from ppgeo.finetune.data.augment import MAX_SHIFT, SIDE_CAMERA_SHIFT, augment_clips, corrected, move_camera
from ppgeo.policy.model import Policy
from ppgeo.training.sampler import Batch
from ppgeo.training.task import Metrics, Task

OTHER_OUTPUTS_WEIGHT = 0.3
"""Speed and pedals are hard to see in one frame, and must not drown out the steering."""


def max_shift(positive_left: bool | None) -> float:
    """Without the steering's sign a shift cannot be corrected, so none is made."""
    return 0.0 if positive_left is None else MAX_SHIFT


class PolicyTask(Task):
    """A batch is B windows of T frames, and each of its tensors is (B, T, ...).

    It has `labels`, `state`, `side`, `counted` and perhaps `depth`; and either `images`, or a frozen encoder's
    `features` with the `shift` and `flipped` of their views.
    """

    model: Policy

    def __init__(self, model: Policy, squared: bool, flips: bool = True) -> None:
        super().__init__()
        self.model, self.squared, self.flips = model, squared, flips

    def forward(self, batch: Batch) -> tuple[Tensor, Metrics]:
        policy, spec, counted = self.model, self.model.spec, batch["counted"]
        features, shift, flipped = self._look(batch)
        features, memory = features.unflatten(0, counted.shape), None
        if self.training and policy.head.hidden_size:
            # On the road the memory is rarely empty, so half the windows start with that left by another.
            with torch.no_grad():
                left = policy.run_head(features, batch["state"])[1]
            memory = left.roll(1, 0) * chance(len(left), 0.5, left.device)[:, None]
        predicted = policy.run_head(features, batch["state"], memory)[0].flatten(0, 1)
        leftwards = spec.spread[0] * (1 if spec.positive_left else -1)
        offset = shift + SIDE_CAMERA_SHIFT * batch["side"].flatten()
        error = predicted - corrected(batch["labels"].flatten(0, 1), offset, flipped, spec.straight, leftwards)
        weight = counted.view(-1, 1).float()
        scaled = error * torch.where(policy.spread > 0, 1 / policy.spread, 0)  # A constant has nothing to learn.
        losses = (scaled.abs() ** (2 if self.squared else 1) * weight).mean(0)
        steering = (error * weight)[:, 0].detach()
        metrics = {"mae": steering.abs().mean(), "mse": steering.square().mean(), "counted": weight.mean()}
        return losses[0] + OTHER_OUTPUTS_WEIGHT * losses[1:].sum(), metrics

    def _look(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The head's features for all B * T frames, and the shift and flip of each."""
        spec, (count, steps) = self.model.spec, batch["counted"].shape
        if "features" in batch:
            shift, flipped = batch["shift"].flatten(), batch["flipped"].flatten()
        else:
            clips = to_float(batch["images"])
            shift = clips.new_zeros(count, steps)
            flipped = chance(count, 0.5 * (self.training and self.flips), clips.device).repeat_interleave(steps)
            if self.training:
                clips, shift = augment_clips(clips, spec.horizon, max_shift(spec.positive_left))
            shift, images = shift.flatten(), _flip(clips.flatten(0, 1), flipped)
        depth = batch["depth"].flatten(0, 1) if "depth" in batch else None
        if depth is not None and self.training:
            depth = _flip(move_camera(depth, shift, spec.horizon), flipped)
        if "features" in batch:
            return self.model.fuse_cached(batch["features"].flatten(0, 1), depth), shift, flipped
        return self.model.encode(images, depth).features, shift, flipped

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        loss, mae, mse = (means[name] / means["counted"] for name in ("loss", "mae", "mse"))
        return {"loss": loss, "steering_mae": mae, "steering_rmse": mse**0.5}

    def parameter_groups(self) -> list[dict[str, Any]]:
        factors, groups = self.model.head.lr_factors(), defaultdict(list)
        for parameter in (parameter for parameter in self.parameters() if parameter.requires_grad):
            groups[factors.get(parameter, 1.0)].append(parameter)
        return [{"params": parameters, "lr_factor": factor} for factor, parameters in groups.items()]

    def describe(self) -> Json:
        return self.model.describe()


def _flip(images: Tensor, flipped: Tensor) -> Tensor:
    return torch.where(flipped[:, None, None, None], images.flip(3), images)
