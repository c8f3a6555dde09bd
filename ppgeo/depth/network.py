"""Monodepth2's depth network (Godard et al., ICCV 2019): a ResNet encoder and a U-Net decoder.

The network outputs a disparity in 0..1, which maps linearly to inverse depth: 0 is the farthest and 1 the nearest.
The depth is relative, because video from a single camera does not reveal the scale of the scene.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.encoders.encoder import Encoder, EncoderSpec
from ppgeo.encoders.weights import load_weights

DECODER_WIDTHS = (16, 32, 64, 128, 256)
"""Channels at each level of the decoder, from full resolution to the coarsest."""
MIN_DEPTH = 0.1
"""The relative depth at a disparity of 1."""
MAX_DEPTH = 100.0
"""The relative depth at a disparity of 0."""
SCALES = 4
"""How many of the decoder's finest levels can output a disparity."""
FAR_SCENE_BIAS = -2.0
"""The initial bias of a guided network's outputs, before the sigmoid: a disparity of 0.12."""


def inverse_depth(disparity: Tensor) -> Tensor:
    """Convert the network's output in 0..1 to inverse relative depth, of the same shape."""
    return 1 / MAX_DEPTH + (1 / MIN_DEPTH - 1 / MAX_DEPTH) * disparity


def to_depth(disparity: Tensor) -> Tensor:
    """Convert the network's output in 0..1 to relative depth, of the same shape.

    Example:
        >>> to_depth(torch.tensor([0.0, 1.0]))
        tensor([100.0000,   0.1000])
    """
    return 1 / inverse_depth(disparity)


class _Elu(torch.autograd.Function):
    """ELU for CPUs. PyTorch's own takes 15 times as long there, because its `expm1` is not vectorised."""

    @staticmethod
    def forward(context: Any, inputs: Tensor) -> Tensor:
        negative_part = inputs.clamp(-20, 0).exp_().sub_(1)
        outputs = negative_part.add_(inputs.relu())
        context.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (outputs,) = context.saved_tensors
        input_gradient: Tensor = torch.ops.aten.elu_backward(
            gradient, alpha=1, scale=1, input_scale=1, is_result=True, self_or_result=outputs
        )
        return input_gradient


def elu(inputs: Tensor) -> Tensor:
    """Apply the ELU activation, with the implementation that is fastest on the device of `inputs`."""
    if inputs.is_cpu and not torch.compiler.is_compiling():
        return _Elu.apply(inputs)  # type: ignore[no-any-return]
    return functional.elu(inputs)


class DepthDecoder(nn.Module):
    """A U-Net decoder. Each level reduces the channels, upsamples, and fuses in the encoder's skip connection.

    Args:
        skip_widths: Channels of the encoder's five feature maps, finest first.
        reflect: Pad convolutions by reflection, as Monodepth2 does, instead of with zeros.
    """

    def __init__(self, skip_widths: Sequence[int], reflect: bool) -> None:
        super().__init__()

        def conv(inputs: int, outputs: int) -> nn.Conv2d:
            return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect" if reflect else "zeros")

        # The coarsest level reads the encoder's last feature map. The finest level has no skip connection.
        input_widths = (*DECODER_WIDTHS[1:], skip_widths[-1])
        skips = (0, *skip_widths[:-1])
        self.reduce = nn.ModuleList(
            conv(inputs, width) for inputs, width in zip(input_widths, DECODER_WIDTHS, strict=True)
        )
        self.fuse = nn.ModuleList(conv(width + skip, width) for skip, width in zip(skips, DECODER_WIDTHS, strict=True))
        self.heads = nn.ModuleList(conv(width, 1) for width in DECODER_WIDTHS[:SCALES])

    def forward(self, pyramid: list[Tensor], size: Sequence[int], scales: int) -> list[Tensor]:
        """Decode the encoder's feature maps into disparities, finest first.

        Args:
            pyramid: The encoder's feature maps, finest first.
            size: Height and width of the input images, and so of the finest disparity.
            scales: How many disparities to return.
        """
        disparities: list[Tensor] = []
        features = pyramid[-1]
        for level in reversed(range(len(DECODER_WIDTHS))):
            features = elu(self.reduce[level](features))
            if level > 0:
                skip = pyramid[level - 1]
                # Upsample to the skip's size rather than by two, so that any input size works.
                features = functional.interpolate(features, skip.shape[2:])
                features = torch.cat([features, skip], 1)
            else:
                features = functional.interpolate(features, tuple(size))
            features = elu(self.fuse[level](features))
            if level < scales:
                disparities.insert(0, self.heads[level](features).float().sigmoid())
        return disparities


class DepthNet(nn.Module):
    """A network that predicts the disparity of each pixel of a single image.

    Args:
        encoder: A backbone with five feature maps, such as a ResNet.
        guided: Build the variant of the guided recipe, instead of the published one. It pads with zeros, which
            needs no copy of the features, and starts by predicting a scene that is far away.
    """

    def __init__(self, encoder: Encoder, guided: bool) -> None:
        super().__init__()
        self.encoder = encoder
        self.guided = guided
        skip_widths = [info["num_chs"] for info in encoder.backbone.feature_info]
        self.decoder = DepthDecoder(skip_widths, reflect=not guided)
        if guided:
            # PyTorch's default shrinks the signal at every layer, and the skips' detail takes long to get through.
            for conv in (*self.decoder.reduce, *self.decoder.fuse):
                nn.init.kaiming_normal_(conv.get_parameter("weight"), nonlinearity="linear")
            for head in self.decoder.heads:
                nn.init.normal_(head.get_parameter("weight"), std=0.005)
                nn.init.constant_(head.get_parameter("bias"), FAR_SCENE_BIAS)

    def forward(self, images: Tensor, scales: int = 1) -> list[Tensor]:
        """Predict disparities at the finest `scales` resolutions.

        Args:
            images: RGB in 0..1, shape (B, 3, H, W).
            scales: From 1 to `SCALES`.

        Returns:
            Float32 disparities in 0..1, finest first. Scale s has the shape (B, 1, H / 2^s, W / 2^s).
        """
        return self.decoder.forward(self.encoder.pyramid(images), images.shape[2:], scales)

    @classmethod
    def from_model(cls, model: serialization.TensorFile) -> Self:
        """Load the depth network of a stored geometry model, in evaluation mode."""
        has_depth = model.field("kind", str) == "geometry" and "encoder" in model.description
        require(has_depth, f"{model.path}: has no depth network")
        encoder = Encoder(model.field("encoder", EncoderSpec))
        network = cls(encoder, model.field("guided_depth", bool))
        for name, part in (("encoder", network.encoder), ("decoder", network.decoder)):
            tensors = serialization.under(f"depth.{name}.", model.tensors)
            load_weights(part, tensors, model.path, f"depth {name}")
        return network.eval()
