"""The training task of stage 2 (Wu et al., ICLR 2023): an encoder learns to predict the coming motion from one frame.

To do so it must read the road as a driver does. Depth and camera come from the frozen stage-1 model, the teacher.
"""

import torch
from torch import Tensor

from ppgeo.core.hardware import float32, to_float
from ppgeo.core.serialization import Json
from ppgeo.encoders.augment import photometric_augment
from ppgeo.encoders.export import describe
from ppgeo.pose.network import MotionNet, motion_error
from ppgeo.pose.projection import view_units
from ppgeo.pretrain.health import summarise_yaw, yaw_moments
from ppgeo.pretrain.losses.clip import clip_loss, summarise_losses
from ppgeo.pretrain.recipes import Recipe
from ppgeo.pretrain.tasks.augment import bend_road, jitter_mount
from ppgeo.pretrain.tasks.flips import random_flip
from ppgeo.pretrain.tasks.teacher import Teacher
from ppgeo.training.sampler import Batch
from ppgeo.training.task import Metrics, Task


class MotionTask(Task):
    """The losses and metrics of stage 2.

    Args:
        model: The single-frame network to train.
        teacher: Supplies stage 1's depth, motion and camera for each clip.
        recipe: Which losses and augmentations to use.
        gap: The network predicts the motion during this many seconds, which is then scaled to each pair's true
            duration. A single frame cannot show how much later the next one was taken.
        grayscale: The probability that a training clip is converted to grayscale.
    """

    model: MotionNet

    def __init__(self, model: MotionNet, teacher: Teacher, recipe: Recipe, gap: float, grayscale: float) -> None:
        super().__init__()
        self.model = model
        self.teacher = teacher
        self.recipe = recipe
        self.gap = gap
        self.grayscale = grayscale

    def forward(self, batch: Batch) -> tuple[Tensor, Metrics]:
        """Return the loss and metrics of a batch from `Clips.read`. In evaluation mode, add the yaw's moments."""
        recipe = self.recipe
        batch = self.teacher.annotate(batch)
        if self.training and recipe.flips:
            batch = random_flip(batch)
        clips = to_float(batch["frames"])
        inputs, added_motion = self._network_inputs(clips, batch)
        predicted = self.model(inputs).unflatten(0, (len(clips), -1))
        with float32(clips.device):
            units = view_units(batch["camera"], clips.shape[-2:])[:, None]
            in_view_units = predicted if recipe.prior else predicted * units
            relative_duration = batch["seconds"][..., None] / self.gap
            motion = (in_view_units - added_motion) * relative_duration / units
            loss, metrics = clip_loss(
                batch, clips, [batch["disparity"]], motion, batch["camera"], recipe.track_weight, smooth=False
            )
            imitation_loss = motion_error(motion * units, batch["motion"] * units)
            if not self.training:
                predicted_yaw = (motion * units)[..., 1]
                solved_yaw = batch["guide"][..., 1]
                metrics |= yaw_moments(predicted_yaw, solved_yaw, batch["confidence"])
        return loss + recipe.imitation_weight * imitation_loss, metrics

    def _network_inputs(self, clips: Tensor, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """Return the first frame of each pair (B * (T - 1), 3, H, W), and the motion that augmenting it added."""
        first_frames = clips[:, :-1]
        if self.training:
            first_frames = photometric_augment(first_frames, self.grayscale)
        inputs = first_frames.flatten(0, 1)
        added_motion: Tensor | float = 0.0
        if self.training and self.recipe.bends:
            inputs, added_motion = bend_road(inputs, batch)
        if self.training and self.recipe.jitter:
            inputs = jitter_mount(inputs)
        return inputs.contiguous(memory_format=torch.channels_last), added_motion

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """Return the metrics to report: the losses, and how well the predicted yaw follows the one from tracks."""
        return summarise_losses(means) | summarise_yaw(means)

    def describe(self) -> Json:
        """Return the description that is stored with the weights."""
        return describe(self.model.encoder) | {"kind": "motion", "guided": self.recipe.prior, "gap": self.gap}
