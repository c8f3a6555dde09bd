"""Monodepth2's depth network (Godard et al., ICCV 2019): a ResNet and a U-Net decoder."""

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
MIN_DEPTH, MAX_DEPTH = 0.1, 100.0
SCALES = 4


def inverse_depth(disparity: Tensor) -> Tensor:
    """From the network's output in 0..1."""
    return 1 / MAX_DEPTH + (1 / MIN_DEPTH - 1 / MAX_DEPTH) * disparity


def to_depth(disparity: Tensor) -> Tensor:
    """Turn the network's output in 0..1 into relative depth, of the same shape."""
    return 1 / inverse_depth(disparity)


class _Elu(torch.autograd.Function):
    """PyTorch's own ELU takes 15 times as long on a CPU, where its `expm1` is not vectorised."""

    @staticmethod
    def forward(context: Any, inputs: Tensor) -> Tensor:
        outputs = inputs.clamp(-20, 0).exp_().sub_(1).add_(inputs.relu())
        context.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, *context.saved_tensors)  # type: ignore[no-any-return]


def elu(inputs: Tensor) -> Tensor:
    return _Elu.apply(inputs) if inputs.is_cpu and not torch.compiler.is_compiling() else functional.elu(inputs)


class DepthDecoder(nn.Module):
    def __init__(self, skip_widths: Sequence[int], reflect: bool) -> None:
        super().__init__()

        def conv(inputs: int, outputs: int) -> nn.Conv2d:
            return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect" if reflect else "zeros")

        above, skips = (*DECODER_WIDTHS[1:], skip_widths[-1]), (0, *skip_widths[:-1])
        self.reduce = nn.ModuleList(conv(inputs, width) for inputs, width in zip(above, DECODER_WIDTHS, strict=True))
        self.fuse = nn.ModuleList(conv(width + skip, width) for skip, width in zip(skips, DECODER_WIDTHS, strict=True))
        self.heads = nn.ModuleList(conv(width, 1) for width in DECODER_WIDTHS[:SCALES])

    def forward(self, pyramid: list[Tensor], size: Sequence[int], scales: int) -> list[Tensor]:
        disparities: list[Tensor] = []
        features = pyramid[-1]
        for level in reversed(range(len(DECODER_WIDTHS))):
            features = elu(self.reduce[level](features))
            # To the skip's size rather than by two, so that any input size works.
            features = functional.interpolate(features, pyramid[level - 1].shape[2:] if level else tuple(size))
            if level:
                features = torch.cat([features, pyramid[level - 1]], 1)
            features = elu(self.fuse[level](features))
            if level < scales:
                disparities.insert(0, self.heads[level](features).float().sigmoid())
        return disparities


class DepthNet(nn.Module):
    def __init__(self, encoder: Encoder, guided: bool) -> None:
        """The `guided` network pads with zeros, which costs no copy, and starts with the scene far away."""
        super().__init__()
        self.encoder, self.guided = encoder, guided
        self.decoder = DepthDecoder([info["num_chs"] for info in encoder.backbone.feature_info], reflect=not guided)
        if guided:
            # PyTorch's default shrinks the signal at every layer, and the skips' detail takes long to get through.
            for conv in (*self.decoder.reduce, *self.decoder.fuse):
                nn.init.kaiming_normal_(conv.get_parameter("weight"), nonlinearity="linear")
            for head in self.decoder.heads:
                nn.init.normal_(head.get_parameter("weight"), std=0.005)
                nn.init.constant_(head.get_parameter("bias"), -2.0)

    def forward(self, images: Tensor, scales: int = 1) -> list[Tensor]:
        """RGB in 0..1 (B, 3, H, W) to float32 disparities in 0..1 (B, 1, H / 2^s, W / 2^s), finest first."""
        return self.decoder.forward(self.encoder.pyramid(images), images.shape[2:], scales)

    @classmethod
    def from_model(cls, model: serialization.TensorFile) -> Self:
        has_depth = model.field("kind", str) == "geometry" and "encoder" in model.description
        require(has_depth, f"{model.path}: has no depth network")
        network = cls(Encoder(model.field("encoder", EncoderSpec)), model.field("guided_depth", bool))
        for name, part in (("encoder", network.encoder), ("decoder", network.decoder)):
            load_weights(part, serialization.under(f"depth.{name}.", model.tensors), model.path, f"depth {name}")
        return network.eval()
