"""Networks that predict the camera's motion: from two frames in stage 1 of pretraining, from one in stage 2.

The motion is `next_from_current` (B, 6): an axis-angle rotation, then a translation. Networks of the guided recipe
predict it in view units (see `projection.view_units`); those of the paper recipe predict it as it is.
"""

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
"""What an untrained guided head predicts: a straight drive. tz is negative because the scene comes nearer."""
PRIOR_SCALES = (0.03, 0.03, 0.01, 0.003, 0.003, 0.02)
"""The factors on a guided head's six outputs, in view units."""
PUBLISHED_SCALE = 0.01
"""The factor on all outputs of the published head."""
HIDDEN_WIDTH = 256
"""Channels of a head's hidden layers."""
TRANSLATION_WEIGHT = 0.2
"""The weight of translation against rotation in `motion_error`. Distance is hard to see, and must not dominate."""


def motion_error(predicted: Tensor, target: Tensor) -> Tensor:
    """Return the mean L1 distance between motions (..., 6) in view units, with less weight on translation."""
    error = (predicted - target).abs()
    rotation_error = error[..., :3].sum(-1)
    translation_error = error[..., 3:].sum(-1)
    return (rotation_error + TRANSLATION_WEIGHT * translation_error).mean()


class MotionHead(nn.Module):
    """The layers that turn an encoder's feature maps into a motion.

    Args:
        width: Channels of the feature maps.
        guided: Predict in view units, and start by predicting a straight drive.
        linear: Leave out the three hidden convolutions.
    """

    offset: Tensor
    scale: Tensor

    def __init__(self, width: int, guided: bool, linear: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        if not linear:
            for kernel in (1, 3, 3):
                self.layers.extend([nn.Conv2d(width, HIDDEN_WIDTH, kernel, padding=kernel // 2), nn.ReLU()])
                width = HIDDEN_WIDTH
        output_layer = nn.Conv2d(width, 6, 1)
        self.layers.append(output_layer)
        if guided:
            for parameter in output_layer.parameters():
                nn.init.zeros_(parameter)
        offset = PRIOR_MOTION if guided else [0.0] * 6
        scale = PRIOR_SCALES if guided else [PUBLISHED_SCALE] * 6
        self.register_buffer("offset", torch.tensor(offset), persistent=False)
        self.register_buffer("scale", torch.tensor(scale), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Predict `next_from_current` (B, 6), in float32, from feature maps (B, C, h, w)."""
        hidden = self.layers[:-1](features)
        pooled = hidden.float().mean((2, 3), keepdim=True)
        with float32(features.device):
            output: Tensor = self.layers[-1].forward(pooled).flatten(1)
            return self.offset + self.scale * output


class MotionNet(nn.Module):
    """An encoder with a `MotionHead`.

    Args:
        encoder: Takes a pair of frames (6 channels) in stage 1, and a single frame (3 channels) in stage 2.
        guided: Build the variant of the guided recipe. In it a single-frame encoder gets a linear head, so that
            what is learnt stays in the encoder, which is the part that is exported.
    """

    def __init__(self, encoder: Encoder, guided: bool) -> None:
        super().__init__()
        self.encoder = encoder
        self.guided = guided
        is_single_frame = encoder.spec.channels == 3
        self.head = MotionHead(encoder.width, guided, linear=guided and is_single_frame)

    def forward(self, images: Tensor) -> Tensor:
        """Predict `next_from_current` (B, 6).

        Args:
            images: Frames (B, 3, H, W), or pairs in time order (B, 6, H, W), in 0..1.
        """
        return self.head.forward(self.encoder(images))

    def stack(self, clips: Tensor) -> Tensor:
        """Stack each frame with the next along the channels, as the input of a two-frame network.

        A guided network only backs up the tracks, so it sees the frames at half size, for a quarter of the cost.

        Args:
            clips: Shape (B, T, 3, H, W).

        Returns:
            Pairs of shape (B * (T - 1), 6, h, w), channels-last in memory.
        """
        if self.guided:
            halved = functional.avg_pool2d(clips.flatten(0, 1), 2)
            clips = halved.unflatten(0, clips.shape[:2])
        channels_last = clips.movedim(2, -1)
        pairs = torch.cat([channels_last[:, :-1], channels_last[:, 1:]], -1)
        return pairs.flatten(0, 1).movedim(-1, 1)

    @classmethod
    def from_model(cls, model: serialization.TensorFile) -> Self:
        """Load the two-frame pose network of a stored geometry model, in evaluation mode."""
        require("pose_encoder" in model.description, f"{model.path}: has no pose network")
        encoder = Encoder(model.field("pose_encoder", EncoderSpec))
        network = cls(encoder, model.field("guided_pose", bool))
        for name, part in (("encoder", network.encoder), ("head", network.head)):
            tensors = serialization.under(f"pose.{name}.", model.tensors)
            load_weights(part, tensors, model.path, f"pose {name}")
        return network.eval()
