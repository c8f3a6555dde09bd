"""Behaviour cloning: the loss and metrics with which a policy learns to give the driver's commands."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ppgeo.core.hardware import to_float
from ppgeo.core.serialization import Json
from ppgeo.encoders.augment import chance
from ppgeo.finetune.data.augment import SIDE_CAMERA_SHIFT, augment_clips, correct_labels, max_shift_for, move_camera
from ppgeo.policy.model import Policy
from ppgeo.training.sampler import Batch
from ppgeo.training.task import Metrics, Task

OTHER_OUTPUTS_WEIGHT = 0.3
"""The loss weight of speed and pedals. They are hard to see in one frame, and must not drown out the steering."""


class _EncodedBatch(NamedTuple):
    """The head's input for all B * T frames of a batch, and how each frame was augmented."""

    features: Tensor
    """Shape (B * T, F)."""
    shift: Tensor
    """How far the camera was moved to the right, in image widths, shape (B * T,)."""
    flipped: Tensor
    """Whether the frame was then mirrored, shape (B * T,)."""


class PolicyTask(Task):
    """Trains a policy to predict the labels of augmented frames.

    A batch is B windows of T consecutive frames, and each of its tensors has the shape (B, T, ...). T is 1 unless the
    head is recurrent. The keys are:

    - `labels` and `state`: the driver's commands and the vehicle's state, in the log's units.
    - `side`: 0 for the main camera, -1 and 1 for cameras to its left and right.
    - `stopped`: True where the vehicle stands or reverses. Such a frame teaches the pedals, but not the steering.
    - `counted`: False for the padding at the end of a short window.
    - `depth`, if the policy reads it.
    - Either uint8 `images`, which are augmented here; or a frozen encoder's cached `features`, with the `shift` and
      `flipped` that say how their images were augmented.

    Args:
        model: The policy to train.
        squared_loss: Use the squared error instead of the absolute error.
        flips: Mirror half of the windows of images.
    """

    model: Policy

    def __init__(self, model: Policy, squared_loss: bool, flips: bool = True) -> None:
        super().__init__()
        self.model = model
        self.squared_loss = squared_loss
        self.flips = flips

    def forward(self, batch: Batch) -> tuple[Tensor, Metrics]:
        """Return the loss and the steering metrics, as means in which padding counts as zero."""
        policy = self.model
        encoded = self._encode_cached(batch) if "features" in batch else self._encode_images(batch)
        features = encoded.features.unflatten(0, batch["counted"].shape)
        hidden_state = self._initial_hidden_state(features, batch["state"])
        commands, _ = policy.run_head(features, batch["state"], hidden_state)
        error = commands.flatten(0, 1) - self._targets(batch, encoded)
        is_steering = torch.arange(error.shape[1], device=error.device) == 0
        error = error.masked_fill(batch["stopped"].view(-1, 1) & is_steering, 0)

        weight = batch["counted"].view(-1, 1).float()
        inverse_std = torch.where(policy.spread > 0, 1 / policy.spread, 0)  # A constant output has nothing to learn.
        exponent = 2 if self.squared_loss else 1
        loss_per_output = ((error * inverse_std).abs() ** exponent * weight).mean(0)
        loss = loss_per_output[0] + OTHER_OUTPUTS_WEIGHT * loss_per_output[1:].sum()

        steering_error = (error * weight)[:, 0].detach()
        metrics = {"mae": steering_error.abs().mean(), "mse": steering_error.square().mean(), "counted": weight.mean()}
        return loss, metrics

    def _encode_cached(self, batch: Batch) -> _EncodedBatch:
        shift = batch["shift"].flatten()
        flipped = batch["flipped"].flatten()
        depth = self._matching_depth(batch, shift, flipped)
        return _EncodedBatch(self.model.fuse_cached(batch["features"].flatten(0, 1), depth), shift, flipped)

    def _encode_images(self, batch: Batch) -> _EncodedBatch:
        spec = self.model.spec
        window_count, window_length = batch["counted"].shape
        clips = to_float(batch["images"])
        flip_chance = 0.5 if self.training and self.flips else 0.0
        flipped = chance(window_count, flip_chance, clips.device).repeat_interleave(window_length)
        if self.training:
            clips, shift = augment_clips(clips, spec.horizon, max_shift_for(spec.positive_left))
        else:
            shift = clips.new_zeros(window_count, window_length)
        shift = shift.flatten()
        images = _flip(clips.flatten(0, 1), flipped)
        depth = self._matching_depth(batch, shift, flipped)
        return _EncodedBatch(self.model.encode(images, depth).features, shift, flipped)

    def _matching_depth(self, batch: Batch, shift: Tensor, flipped: Tensor) -> Tensor | None:
        """Return the batch's depth maps, shifted and mirrored as their images were."""
        if "depth" not in batch:
            return None
        depth = batch["depth"].flatten(0, 1)
        if not self.training:
            return depth
        return _flip(move_camera(depth, shift, self.model.spec.horizon), flipped)

    def _initial_hidden_state(self, features: Tensor, state: Tensor) -> Tensor | None:
        """Return the hidden state that each window starts with, or None for zeros.

        On the road the hidden state is rarely zero, so in training half of the windows start with the one that
        another window ended with.
        """
        if not (self.training and self.model.head.hidden_size):
            return None
        with torch.no_grad():
            _, final_state = self.model.run_head(features, state)
        inherits = chance(len(final_state), 0.5, final_state.device)
        return final_state.roll(1, 0) * inherits[:, None]

    def _targets(self, batch: Batch, encoded: _EncodedBatch) -> Tensor:
        """Return the labels (B * T, outputs), with the steering corrected for shifts, side cameras and flips."""
        spec = self.model.spec
        left_turn = spec.spread[0] if spec.positive_left else -spec.spread[0]
        shift = encoded.shift + SIDE_CAMERA_SHIFT * batch["side"].flatten()
        return correct_labels(batch["labels"].flatten(0, 1), shift, encoded.flipped, spec.straight, left_turn)

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """Return the loss and the steering errors to report, as means over the frames that are not padding."""
        counted_fraction = means["counted"]
        return {
            "loss": means["loss"] / counted_fraction,
            "steering_mae": means["mae"] / counted_fraction,
            "steering_rmse": (means["mse"] / counted_fraction) ** 0.5,
        }

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Group the trainable parameters by the factor that the head puts on their learning rate."""
        lr_factors = self.model.head.lr_factors()
        groups = defaultdict(list)
        for parameter in self.parameters():
            if parameter.requires_grad:
                groups[lr_factors.get(parameter, 1.0)].append(parameter)
        return [{"params": parameters, "lr_factor": factor} for factor, parameters in groups.items()]

    def describe(self) -> Json:
        """Return the description that is stored with the weights, from which the policy can be built again."""
        return self.model.describe()


def _flip(images: Tensor, flipped: Tensor) -> Tensor:
    """Mirror those of `images` (N, C, H, W) for which `flipped` (N,) is true."""
    return torch.where(flipped[:, None, None, None], images.flip(3), images)
