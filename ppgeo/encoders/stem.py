"""Changes to a backbone's first convolution: one channel, or several frames."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ppgeo.errors import require


class GrayStem(nn.Module):
    """A one-channel convolution that equals an RGB one with unequal channel means.

    The means leave a constant behind. Zero padding cuts it short at the borders, so it
    is applied as a second kernel over an image of ones, not as a plain bias.
    """

    offset: Tensor

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self.register_buffer("offset", torch.zeros_like(conv.weight))

    def forward(self, images: Tensor) -> Tensor:
        bias = self.conv._conv_forward(torch.ones_like(images[:1]), self.offset, None)
        return torch.add(self.conv(images), bias)


def stem_name(backbone: Any) -> str:
    name = backbone.pretrained_cfg["first_conv"]
    require(isinstance(name, str), f"{backbone.pretrained_cfg['architecture']} has no single first convolution")
    return str(name)


def adapt_to_gray(backbone: Any) -> GrayStem:
    stem = GrayStem(backbone.get_submodule(stem_name(backbone)))
    backbone.set_submodule(stem_name(backbone), stem)
    return stem


@torch.no_grad()
def fold_to_gray(backbone: Any, mean: Sequence[float], std: Sequence[float]) -> tuple[float, float, bool]:
    """Sums the stem over RGB exactly. Returns the gray mean and deviation, and whether it needed a `GrayStem`."""
    conv = backbone.get_submodule(stem_name(backbone))
    means, stds = (conv.weight.new_tensor(values).view(-1, 1, 1) for values in (mean, std))
    gray_mean, gray_std = (round(sum(values) / 3, 6) for values in (mean, std))
    offset = (conv.weight * (gray_mean - means) / stds).sum(1, keepdim=True)
    _set_kernel(conv, (conv.weight * (gray_std / stds)).sum(1, keepdim=True))
    border_bias = len(set(mean)) > 1
    if border_bias:
        adapt_to_gray(backbone).offset.copy_(offset)
    return gray_mean, gray_std, border_bias


@torch.no_grad()
def stack_frames(backbone: Any, differences: bool) -> None:
    """Each filter sees the mean of two frames; with `differences`, every other one sees how they differ."""
    conv = backbone.get_submodule(stem_name(backbone))
    weight = conv.weight.repeat(1, 2, 1, 1) / 2
    if differences:
        weight[1::2, :3] *= -1
    _set_kernel(conv, weight)


def _set_kernel(conv: nn.Conv2d, weight: Tensor) -> None:
    conv.weight, conv.in_channels = nn.Parameter(weight), weight.shape[1]
