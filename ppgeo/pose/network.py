"""Networks that predict the camera's motion: from two frames in stage 1, from one in stage 2."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.hardware import float32
from ppgeo.encoders.encoder import Encoder, EncoderSpec
from ppgeo.encoders.weights import load_weights

PRIOR_MOTION = (0, 0, 0, 0, 0, -0.08)
"""Driving forwards brings the scene nearer."""
PRIOR_SCALES = (0.03, 0.03, 0.01, 0.003, 0.003, 0.02)
PUBLISHED_SCALE = 0.01
TRANSLATION_WEIGHT = 0.2


def motion_error(predicted: Tensor, target: Tensor) -> Tensor:
    """Mean L1 distance of motions (..., 6) in view units. Distance is hard to see, and must not drown out the turn."""
    error = (predicted - target).abs()
    return (error[..., :3].sum(-1) + TRANSLATION_WEIGHT * error[..., 3:].sum(-1)).mean()


class MotionHead(nn.Module):
    offset: Tensor
    scale: Tensor

    def __init__(self, width: int, guided: bool, linear: bool) -> None:
        """A `guided` head starts out predicting a straight drive, and predicts in `view_units`."""
        super().__init__()
        self.layers = nn.Sequential()
        for kernel in () if linear else (1, 3, 3):
            self.layers.extend([nn.Conv2d(width, 256, kernel, padding=kernel // 2), nn.ReLU()])
            width = 256
        self.layers.append(output := nn.Conv2d(width, 6, 1))
        if guided:
            for parameter in output.parameters():
                nn.init.zeros_(parameter)
        self.register_buffer("offset", torch.tensor(PRIOR_MOTION if guided else [0.0] * 6), persistent=False)
        self.register_buffer("scale", torch.tensor(PRIOR_SCALES if guided else [PUBLISHED_SCALE] * 6), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Feature maps (B, C, h, w) to float32 `next_from_current` (B, 6)."""
        pooled = self.layers[:-1](features).float().mean((2, 3), keepdim=True)
        with float32(features.device):
            return self.offset + self.scale * self.layers[-1].forward(pooled).flatten(1)  # type: ignore[no-any-return]


class MotionNet(nn.Module):
    def __init__(self, encoder: Encoder, guided: bool) -> None:
        """Guided, a single-frame encoder gets a linear head: what it learns stays in the part that is exported."""
        super().__init__()
        self.encoder, self.guided = encoder, guided
        self.head = MotionHead(encoder.width, guided, linear=guided and encoder.spec.channels == 3)

    def forward(self, images: Tensor) -> Tensor:
        """Frames in 0..1 (B, 3, H, W), or pairs in time order (B, 6, H, W), to `next_from_current` (B, 6)."""
        return self.head.forward(self.encoder(images))

    def stack(self, clips: Tensor) -> Tensor:
        """Frames (B, T, 3, H, W) to this network's input: neighbouring pairs (B * (T - 1), 6, h, w).

        A guided network only backs up the tracks, so it sees them at half size, for a quarter of the cost.
        """
        if self.guided:
            clips = functional.avg_pool2d(clips.flatten(0, 1), 2).unflatten(0, clips.shape[:2])
        pixels = clips.movedim(2, -1)
        return torch.cat([pixels[:, :-1], pixels[:, 1:]], -1).flatten(0, 1).movedim(-1, 1)

    @classmethod
    def from_model(cls, model: serialization.TensorFile) -> Self:
        """Stage 1's two-frame network."""
        require("pose_encoder" in model.description, f"{model.path}: has no pose network")
        network = cls(Encoder(model.field("pose_encoder", EncoderSpec)), model.field("guided_pose", bool))
        for name, part in (("encoder", network.encoder), ("head", network.head)):
            load_weights(part, serialization.under(f"pose.{name}.", model.tensors), model.path, f"pose {name}")
        return network.eval()
