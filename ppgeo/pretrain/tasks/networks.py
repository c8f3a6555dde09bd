"""Stage 1's networks, and how they turn a clip into depth, motion and a camera."""

from dataclasses import asdict, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ppgeo.core.hardware import float32
from ppgeo.core.serialization import Json
from ppgeo.datasets.shards.manifest import Recording
from ppgeo.depth.network import DepthNet, inverse_depth
from ppgeo.encoders.augment import uniform
from ppgeo.imaging import signatures
from ppgeo.pose.from_tracks import motion_from_tracks
from ppgeo.pose.network import MotionNet
from ppgeo.pose.projection import IntrinsicsNet, RecordingCameras, pixel_centres, sample, view_units
from ppgeo.pretrain.losses.clip import target_of
from ppgeo.training.sampler import Batch

MAX_PAN = (0.03, 0.008)
"""Sideways and up or down, in image widths."""
MAX_DESCRIBED = 10_000
"""Recordings in a model's description. Later ones take the focal length of the first from their camera."""
MAX_FOOTAGE_SAMPLES = 20_000
"""Of all of those together."""


class Estimate(NamedTuple):
    disparities: list[Tensor]
    """By scale, for the target: (B, 1, h, w)."""
    motion: Tensor
    """`next_from_current` (B, T - 1, 6)."""
    by_network: Tensor
    """The same from the pose network alone."""
    camera: Tensor
    """(B, 4)."""


class Geometry(nn.Module):
    def __init__(
        self, depth: DepthNet, pose: MotionNet, cameras: RecordingCameras | IntrinsicsNet, uses_tracks: bool
    ) -> None:
        """With `uses_tracks`, the motion solved from tracks overrules the pose network wherever there are enough."""
        super().__init__()
        self.depth, self.pose, self.cameras, self.uses_tracks = depth, pose, cameras, uses_tracks

    def forward(self, clips: Tensor, batch: Batch, scales: int = 1) -> Estimate:
        """For `clips` in 0..1 (B, T, 3, H, W)."""
        size, count = clips.shape[-2:], len(clips)
        disparities = self.depth(target_of(clips).contiguous(memory_format=torch.channels_last), scales)
        pairs = self.pose.stack(clips)
        pan = _pan_second_frames(pairs) if self.training and self.pose.guided and self.uses_tracks else 0
        features = self.pose.encoder(pairs)
        predicted = (self.pose.head(features) - pan).unflatten(0, (count, -1))
        if isinstance(self.cameras, IntrinsicsNet):
            camera = self.cameras(features, size).unflatten(0, (count, -1)).mean(1)
        else:
            camera = self.cameras(batch["camera"], batch["recording"])
        with float32(clips.device):
            units = view_units(camera, size)[:, None]
            motion = predicted = predicted / units if self.pose.guided else predicted
            if self.uses_tracks:
                measured = (batch["guide"], batch["tracks"], batch["confidence"])
                motion = (
                    motion_from_tracks(*measured, inverse_depth(disparities[0]), camera, units, predicted * units)
                    / units
                )
        return Estimate(disparities, motion, predicted, camera)

    def describe(self, recordings: list[Recording]) -> Json:
        """Its `recordings` are what `frame_footage` needs to treat new footage from the same cameras alike."""
        zooms = self.cameras.zoom().tolist() if isinstance(self.cameras, RecordingCameras) else [1.0] * len(recordings)
        sample_count = MAX_FOOTAGE_SAMPLES // min(len(recordings), MAX_DESCRIBED)
        return {
            "kind": "geometry",
            "size": recordings[0].framing.size,
            "encoder": asdict(self.depth.encoder.spec),
            "pose_encoder": asdict(self.pose.encoder.spec),
            "guided_depth": self.depth.guided,
            "guided_pose": self.pose.guided,
            "uses_tracks": self.uses_tracks,
            "recordings": [
                {
                    "id": recording.id,
                    "framing": asdict(recording.framing),
                    "camera": asdict(
                        replace(recording.camera, fx=recording.camera.fx * zoom, fy=recording.camera.fy * zoom)
                    ),
                    "travel": asdict(recording.travel),
                    "gap": recording.gap,
                    "cropped_by_user": bool(recording.options["crop"]),
                    "footage_samples": signatures.to_text(
                        signatures.thin(signatures.from_text([recording.footage_samples]), sample_count)
                    ),
                }
                for recording, zoom in zip(recordings[:MAX_DESCRIBED], zooms, strict=False)
            ],
        }


def _pan_second_frames(pairs: Tensor) -> Tensor:
    """Slides the second frame of `pairs` (B, 6, H, W) in place; returns the motion (B, 6) that adds, in view units.

    On small footage the network would otherwise learn the road's bend by heart, and never compare the frames.
    """
    height, width = pairs.shape[2:]
    right, down = (uniform(len(pairs), -most, most, pairs.device) for most in MAX_PAN)
    x, y = pixel_centres((height, width), pairs.device)
    with float32(pairs.device):
        points = torch.broadcast_tensors(x - right[:, None, None], y - down[:, None, None] * width / height)
        pairs[:, 3:] = sample(pairs[:, 3:], *points)
    return functional.pad(torch.stack([-down, right], 1), (0, 4))
