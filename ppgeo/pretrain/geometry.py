"""Stage 1: depth, pose and camera from unlabelled clips."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from ppgeo.datasets.manifest import Recording
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.augment import change_looks, uniform
from ppgeo.hardware import float32, to_float
from ppgeo.pose.camera import IntrinsicsNet, RecordingCameras, pixel_centres, sample, view_units
from ppgeo.pose.guidance import guided_motion, solved_motion
from ppgeo.pose.network import MotionNet
from ppgeo.pretrain.clip_loss import clip_loss, summarise_losses, targets_of
from ppgeo.pretrain.flips import flip_some
from ppgeo.pretrain.health import health_figures, health_metrics, yaw_moments
from ppgeo.pretrain.recipes import Recipe
from ppgeo.stored import Json
from ppgeo.training.order import Batch
from ppgeo.training.task import Metrics, Task

MAX_PAN = (0.03, 0.008)
"""Sideways and up or down, in image widths."""
DECODER_RATE_FACTOR = 2.0


class Estimate(NamedTuple):
    disparities: list[Tensor]
    """By scale, for the targets: (B * targets, 1, h, w)."""
    motion: Tensor
    """`next_from_current` (B, T - 1, 6)."""
    by_network: Tensor
    """The same from the pose network alone, in view units."""
    camera: Tensor
    """(B, 4)."""


class Geometry(nn.Module):
    """Stage 1's networks."""

    def __init__(
        self,
        depth: DepthNet,
        pose: MotionNet,
        cameras: RecordingCameras | IntrinsicsNet,
        guided: bool,
        uses_tracks: bool,
    ) -> None:
        """A `guided` pose network predicts in view units. With `uses_tracks`, the solved motion overrules it."""
        super().__init__()
        self.depth, self.pose, self.cameras = depth, pose, cameras
        self.guided, self.uses_tracks = guided, uses_tracks

    def forward(self, clips: Tensor, batch: Batch, scales: int = 1) -> Estimate:
        """For `clips` in 0..1 (B, T, 3, H, W)."""
        size, count = clips.shape[-2:], len(clips)
        pixels = clips.movedim(2, -1)
        pairs = pixels.new_empty((count, pixels.shape[1] - 1, *size, 6))
        pairs[..., :3], pairs[..., 3:] = pixels[:, :-1], pixels[:, 1:]
        pairs = rearrange(pairs, "b t h w c -> (b t) c h w")
        pan = _pan_second_frames(pairs) if self.training and self.guided and self.uses_tracks else 0
        features = self.pose.encoder(pairs)
        motion = (self.pose.head(features) - pan).unflatten(0, (count, -1))
        if isinstance(self.cameras, IntrinsicsNet):
            camera = self.cameras(features, size).unflatten(0, (count, -1)).mean(1)
        else:
            camera = self.cameras(batch["camera"], batch["recording"])
        units = view_units(camera, size)[:, None]
        seen = motion if self.guided else motion * units
        if self.guided or self.uses_tracks:
            motion = (guided_motion(batch["guide"], batch["confidence"], seen) if self.uses_tracks else seen) / units
        return Estimate(
            self.depth(rearrange(targets_of(pixels), "b t h w c -> (b t) c h w"), scales), motion, seen, camera
        )

    def describe_recordings(self, recordings: list[Recording]) -> list[Json]:
        """What `view_for` needs to treat new footage from the same cameras alike."""
        zooms = self.cameras.zoom().tolist() if isinstance(self.cameras, RecordingCameras) else [1.0] * len(recordings)
        return [
            {
                "id": recording.id,
                "framing": asdict(recording.framing),
                "camera": asdict(
                    replace(recording.camera, fx=recording.camera.fx * zoom, fy=recording.camera.fy * zoom)
                ),
                "gap": recording.gap,
                "cropped_by_user": bool(recording.options["crop"]),
            }
            for recording, zoom in zip(recordings, zooms, strict=True)
        ]


def _pan_second_frames(pairs: Tensor) -> Tensor:
    """Slides the second frame of `pairs` (B, 6, H, W) in place; returns the motion (B, 6) that adds, in view units.

    On small footage the network would otherwise learn the road's bend by heart, and never compare the frames.
    """
    height, width = pairs.shape[2:]
    right, down = (uniform(len(pairs), -most, most, pairs.device) for most in MAX_PAN)
    x, y = pixel_centres((height, width), pairs.device)
    with float32(pairs.device):
        pairs[:, 3:] = sample(
            pairs[:, 3:], *torch.broadcast_tensors(x - right[:, None, None], y - down[:, None, None] * width / height)
        )
    return functional.pad(torch.stack([-down, right], 1), (0, 4))


class GeometryTask(Task):
    model: Geometry

    def __init__(self, model: Geometry, recipe: Recipe, recordings: list[Recording], grayscale: float) -> None:
        super().__init__()
        self.model, self.recipe, self.recordings, self.grayscale = model, recipe, recordings, grayscale
        model.depth.decoder.heads[recipe.scales :].requires_grad_(False)

    def forward(self, batch: Batch) -> tuple[Tensor, Metrics]:
        recipe = self.recipe
        if self.training and recipe.flips:
            batch = flip_some(batch)
        clips = to_float(batch["frames"])
        shown = change_looks(clips, self.grayscale) if self.training else clips
        disparities, motion, predicted, camera = self.model(shown, batch, recipe.scales)
        with float32(clips.device):
            loss, metrics = clip_loss(batch, clips, disparities, motion, camera, recipe.track_weight, smooth=True)
            solved = solved_motion(batch["guide"], predicted.detach())
            rotation_error = ((predicted - solved).abs().sum(-1) * batch["confidence"]).mean()
            if not self.training:
                metrics |= health_metrics(
                    disparities[0],
                    camera,
                    batch,
                    (motion * view_units(camera, clips.shape[-2:])[:, None])[..., 1],
                    solved[..., 1],
                )
                metrics |= yaw_moments(predicted[..., 1], solved[..., 1], batch["confidence"], "network_")
        return loss + recipe.rotation_weight * rotation_error, metrics

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        # The best model is the one that reconstructs best, whatever the weights of the other terms.
        return summarise_losses(means) | health_figures(means) | {"score": means["photometric"]}

    def parameter_groups(self) -> list[dict[str, Any]]:
        decoder = {parameter for parameter in self.model.depth.decoder.parameters() if self.recipe.prior}
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [parameter for parameter in trained if parameter not in decoder]},
            {
                "params": [parameter for parameter in trained if parameter in decoder],
                "rate_factor": DECODER_RATE_FACTOR,
            },
        ]

    def describe(self) -> Json:
        model = self.model
        return {
            "kind": "geometry",
            "size": self.recordings[0].framing.size,
            "guided": model.guided,
            "uses_tracks": model.uses_tracks,
            "encoder": asdict(model.depth.encoder.spec),
            "pose_encoder": asdict(model.pose.encoder.spec),
            "recordings": model.describe_recordings(self.recordings),
        }
