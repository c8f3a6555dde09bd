"""The training task of stage 1: learn depth, the camera's motion and its intrinsics from unlabelled clips."""

from typing import Any

from torch import Tensor

from ppgeo.core.hardware import float32, to_float
from ppgeo.core.serialization import Json
from ppgeo.datasets.shards.manifest import Recording
from ppgeo.encoders.augment import photometric_augment
from ppgeo.pose.network import motion_error
from ppgeo.pose.projection import view_units
from ppgeo.pretrain.health import health_metrics, summarise_health
from ppgeo.pretrain.losses.clip import clip_loss, summarise_losses
from ppgeo.pretrain.losses.ground import GroundPrior
from ppgeo.pretrain.recipes import Recipe
from ppgeo.pretrain.tasks.flips import random_flip
from ppgeo.pretrain.tasks.networks import GeometryModel
from ppgeo.training.sampler import Batch
from ppgeo.training.task import Metrics, Task

DECODER_LR_FACTOR = 2.0
"""The factor on the learning rate of a guided depth network's decoder."""
SCALE_WEIGHT = 0.02
"""The weight of the loss that holds the nearest road at a fixed depth."""


class GeometryTask(Task):
    """The losses and metrics of stage 1.

    Args:
        model: The networks to train.
        recipe: Which losses and augmentations to use.
        recordings: The training footage, whose crops and cameras are stored with the model.
        grayscale: The probability that a training clip is converted to grayscale.
        earlier_steps: How long the model was trained before this run, in a warm start.
    """

    model: GeometryModel

    def __init__(
        self,
        model: GeometryModel,
        recipe: Recipe,
        recordings: list[Recording],
        grayscale: float,
        earlier_steps: int = 0,
    ) -> None:
        super().__init__()
        self.model = model
        self.recipe = recipe
        self.recordings = recordings
        self.grayscale = grayscale
        self.earlier_steps = earlier_steps
        unused_heads = model.depth.decoder.heads[recipe.scales :]
        unused_heads.requires_grad_(False)

    def forward(self, batch: Batch) -> tuple[Tensor, Metrics]:
        """Return the loss and metrics of a batch from `Clips.read`. In evaluation mode, add the health metrics."""
        recipe = self.recipe
        if self.training and recipe.flips:
            batch = random_flip(batch)
        clips = to_float(batch["frames"])
        # The networks see augmented colours, but the loss compares the original frames.
        inputs = photometric_augment(clips, self.grayscale) if self.training else clips
        disparities, motion, network_motion, camera = self.model(inputs, batch, recipe.scales)
        with float32(clips.device):
            loss, metrics = clip_loss(batch, clips, disparities, motion, camera, recipe.track_weight, smooth=True)
            units = view_units(camera, clips.shape[-2:])[:, None]
            ground = GroundPrior(disparities[0], batch)
            if recipe.ground_weight:
                loss = loss + recipe.ground_weight * ground.standing_loss()
            if self.model.uses_tracks:
                # The pose network learns to copy the solved motion, so that it can take over where tracks are few.
                network_error = motion_error(network_motion * units, (motion * units).detach())
                loss = loss + recipe.solved_weight * network_error
                if self.model.depth.guided:
                    loss = loss + SCALE_WEIGHT * ground.scale_loss()
            if not self.training:
                network_yaw = (network_motion * units)[..., 1]
                metrics |= health_metrics(disparities[0], camera, batch, network_yaw, self.model.uses_tracks)
        return loss, metrics

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """Return the metrics to report, with the photometric error as the score.

        The best model is thus the one that reconstructs best, whatever the weights of the other losses.
        """
        return summarise_losses(means) | summarise_health(means) | {"score": means["photometric"]}

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimiser's two groups. The second holds a guided depth decoder, at a higher learning rate."""
        depth = self.model.depth
        faster = set(depth.decoder.parameters()) if depth.guided else set()
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [parameter for parameter in trained if parameter not in faster]},
            {"params": [parameter for parameter in trained if parameter in faster], "lr_factor": DECODER_LR_FACTOR},
        ]

    def describe(self) -> Json:
        """Return the description that is stored with the weights."""
        return self.model.describe(self.recordings) | {"earlier_steps": self.earlier_steps}
