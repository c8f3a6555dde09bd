"""Stage 2 (Wu et al., ICLR 2023): an encoder learns to predict the coming motion from one frame."""

import torch
from torch import Tensor
from torch.nn import functional

from ppgeo.core.hardware import float32, to_float
from ppgeo.core.serialization import Json
from ppgeo.depth.network import inverse_depth
from ppgeo.encoders.augment import photometric_augment, uniform
from ppgeo.encoders.export import describe
from ppgeo.pose.network import MotionNet, motion_error
from ppgeo.pose.projection import pixel_centres, sample, view_units
from ppgeo.pretrain.health import yaw_figures, yaw_moments
from ppgeo.pretrain.losses.clip import clip_loss, summarise_losses
from ppgeo.pretrain.recipes import Recipe
from ppgeo.pretrain.tasks.flips import flip_some
from ppgeo.pretrain.tasks.teacher import Teacher
from ppgeo.training.sampler import Batch
from ppgeo.training.task import Metrics, Task

BEND_SHARE = 0.17
"""The deviation of the added yaw in view units, for each unit of distance driven: gentle at a high frame rate."""
FARTHEST_BEND = 30
"""In distances driven during one pair. Beyond it the road goes on straight."""


def _bend(images: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Curves the road in frames (B, 3, H, W). Returns them, and the motion (B, 1, 6) that adds, in view units.

    On small footage the encoder would otherwise learn each bend by its scenery.
    """
    with float32(images.device):
        distance = batch["motion"][:, -1, 5, None, None].abs().clamp(min=0.02)
        yaw = BEND_SHARE * distance * torch.randn_like(distance)
        coarse = functional.avg_pool2d(inverse_depth(batch["disparity"]), 8)
        nearness = functional.interpolate(coarse, images.shape[2:], mode="bilinear")[:, 0]
        x, y = pixel_centres(images.shape[2:], images.device)
        # On an arc, a point n pairs ahead is seen at half the yaw of n pairs.
        x = x + 0.5 * yaw / (nearness * distance + 1 / FARTHEST_BEND)
        return sample(images, x, y.expand_as(x)), functional.pad(yaw, (1, 4))


def _jitter(images: Tensor) -> Tensor:
    """Zooms and slides frames (B, 3, H, W) a little: the road ahead bends the same, wherever the camera sits."""
    zoom, right, down = (uniform(len(images), -most, most, images.device)[:, None, None] for most in (0.1, 0.02, 0.06))
    x, y = pixel_centres(images.shape[2:], images.device)
    with float32(images.device):
        return sample(images, *torch.broadcast_tensors(x + zoom * (x - 0.5) + right, y + zoom * (y - 0.5) + down))


class MotionTask(Task):
    model: MotionNet

    def __init__(self, model: MotionNet, teacher: Teacher, recipe: Recipe, gap: float, grayscale: float) -> None:
        """The network predicts the motion during `gap` seconds: one frame cannot show how long its pair took."""
        super().__init__()
        self.model, self.teacher, self.recipe, self.gap, self.grayscale = model, teacher, recipe, gap, grayscale

    def forward(self, batch: Batch) -> tuple[Tensor, Metrics]:
        recipe, batch = self.recipe, self.teacher.annotate(batch)
        if self.training and recipe.flips:
            batch = flip_some(batch)
        clips = to_float(batch["frames"])
        shown = (photometric_augment(clips[:, :-1], self.grayscale) if self.training else clips[:, :-1]).flatten(0, 1)
        shown, bent = _bend(shown, batch) if self.training and recipe.bends else (shown, 0)
        shown = _jitter(shown) if self.training and recipe.jitter else shown
        predicted = self.model(shown.contiguous(memory_format=torch.channels_last)).unflatten(0, (len(clips), -1))
        with float32(clips.device):
            units = view_units(batch["camera"], clips.shape[-2:])[:, None]
            in_view_units = predicted if recipe.prior else predicted * units
            motion = (in_view_units - bent) * (batch["seconds"][..., None] / self.gap) / units
            loss, metrics = clip_loss(
                batch, clips, [batch["disparity"]], motion, batch["camera"], recipe.track_weight, smooth=False
            )
            imitation = motion_error(motion * units, batch["motion"] * units)
            if not self.training:
                metrics |= yaw_moments((motion * units)[..., 1], batch["guide"][..., 1], batch["confidence"])
        return loss + recipe.imitation_weight * imitation, metrics

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        return summarise_losses(means) | yaw_figures(means)

    def describe(self) -> Json:
        return describe(self.model.encoder) | {"kind": "motion", "guided": self.recipe.prior, "gap": self.gap}
