"""Stage 1: depth, pose and camera from unlabelled clips."""

from typing import Any

from torch import Tensor

from ppgeo.core.hardware import float32, to_float
from ppgeo.core.serialization import Json
from ppgeo.datasets.shards.manifest import Recording
from ppgeo.encoders.augment import photometric_augment
from ppgeo.pose.network import motion_error
from ppgeo.pose.projection import view_units
from ppgeo.pretrain.health import health_figures, health_metrics
from ppgeo.pretrain.losses.clip import clip_loss, summarise_losses
from ppgeo.pretrain.losses.ground import Ground
from ppgeo.pretrain.recipes import Recipe
from ppgeo.pretrain.tasks.flips import flip_some
from ppgeo.pretrain.tasks.networks import Geometry
from ppgeo.training.sampler import Batch
from ppgeo.training.task import Metrics, Task

DECODER_RATE_FACTOR = 2.0
SCALE_WEIGHT = 0.02


class GeometryTask(Task):
    model: Geometry

    def __init__(
        self, model: Geometry, recipe: Recipe, recordings: list[Recording], grayscale: float, earlier_steps: int = 0
    ) -> None:
        """`earlier_steps` is how long a warm start was trained before."""
        super().__init__()
        self.model, self.recipe, self.recordings = model, recipe, recordings
        self.grayscale, self.earlier_steps = grayscale, earlier_steps
        model.depth.decoder.heads[recipe.scales :].requires_grad_(False)

    def forward(self, batch: Batch) -> tuple[Tensor, Metrics]:
        recipe = self.recipe
        if self.training and recipe.flips:
            batch = flip_some(batch)
        clips = to_float(batch["frames"])
        shown = photometric_augment(clips, self.grayscale) if self.training else clips
        disparities, motion, by_network, camera = self.model(shown, batch, recipe.scales)
        with float32(clips.device):
            loss, metrics = clip_loss(batch, clips, disparities, motion, camera, recipe.track_weight, smooth=True)
            units = view_units(camera, clips.shape[-2:])[:, None]
            ground = Ground(disparities[0], batch)
            if recipe.ground_weight:
                loss = loss + recipe.ground_weight * ground.standing_loss()
            if self.model.uses_tracks:
                loss = loss + recipe.solved_weight * motion_error(by_network * units, (motion * units).detach())
                if self.model.depth.guided:
                    loss = loss + SCALE_WEIGHT * ground.scale_loss()
            if not self.training:
                network_yaw = (by_network * units)[..., 1]
                metrics |= health_metrics(disparities[0], camera, batch, network_yaw, self.model.uses_tracks)
        return loss, metrics

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        # The best model is the one that reconstructs best, whatever the weights of the other terms.
        return summarise_losses(means) | health_figures(means) | {"score": means["photometric"]}

    def parameter_groups(self) -> list[dict[str, Any]]:
        decoder = {parameter for parameter in self.model.depth.decoder.parameters() if self.model.depth.guided}
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [parameter for parameter in trained if parameter not in decoder]},
            {
                "params": [parameter for parameter in trained if parameter in decoder],
                "lr_factor": DECODER_RATE_FACTOR,
            },
        ]

    def describe(self) -> Json:
        return self.model.describe(self.recordings) | {"earlier_steps": self.earlier_steps}
