"""Changes to a backbone's first convolution: one channel, or several frames."""

from collections.abc import Sequence
from typing import Any

import torch
from timm.layers.conv2d_same import Conv2dSame
from timm.layers.padding import pad_same
from torch import Tensor, nn

from ppgeo.core.errors import require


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
        ones = torch.ones_like(images[:1])
        if isinstance(self.conv, Conv2dSame):  # It pads in its own forward().
            ones = pad_same(ones, list(self.conv.kernel_size), list(self.conv.stride), list(self.conv.dilation))
        bias = self.conv._conv_forward(ones, self.offset, None)
        return torch.add(self.conv(images), bias)


def stem_names(backbone: Any) -> list[str]:
    """Returns the convolutions that read the image. RepVGG and its relatives have several, side by side."""
    names = backbone.pretrained_cfg["first_conv"]
    require(names, f"timm does not name the first convolution of {backbone.pretrained_cfg['architecture']}")
    return [names] if isinstance(names, str) else list(names)


def stem_name(backbone: Any) -> str:
    """Returns the first of `stem_names`."""
    return stem_names(backbone)[0]


def adapt_to_gray(backbone: Any) -> None:
    """Wraps each first convolution in a `GrayStem`, whose offset is yet to be loaded."""
    for name in stem_names(backbone):
        backbone.set_submodule(name, GrayStem(backbone.get_submodule(name)))


@torch.no_grad()
def fold_to_gray(backbone: Any, mean: Sequence[float], std: Sequence[float]) -> tuple[float, float, bool]:
    """Sums the stem over RGB exactly. Returns the gray mean and deviation, and whether it needed a `GrayStem`."""
    gray_mean, gray_std = (round(sum(values) / 3, 6) for values in (mean, std))
    border_bias = len(set(mean)) > 1
    for name in stem_names(backbone):
        conv = backbone.get_submodule(name)
        require(
            type(conv) in (nn.Conv2d, Conv2dSame),
            f"{backbone.pretrained_cfg['architecture']} has no exact gray form, as its first layer is a "
            f"{type(conv).__name__}; use it in colour",
        )
        means, stds = (conv.weight.new_tensor(values).view(-1, 1, 1) for values in (mean, std))
        offset = (conv.weight * (gray_mean - means) / stds).sum(1, keepdim=True)
        _set_kernel(conv, (conv.weight * (gray_std / stds)).sum(1, keepdim=True))
        if border_bias:
            stem = GrayStem(conv)
            stem.offset.copy_(offset)
            backbone.set_submodule(name, stem)
    return gray_mean, gray_std, border_bias


@torch.no_grad()
def stack_frames(backbone: Any, differences: bool) -> None:
    """Each filter sees the mean of two frames; with `differences`, every other one sees how they differ."""
    for name in stem_names(backbone):
        conv = backbone.get_submodule(name)
        weight = conv.weight.repeat(1, 2, 1, 1) / 2
        if differences:
            weight[1::2, :3] *= -1
        _set_kernel(conv, weight)


def _set_kernel(conv: nn.Conv2d, weight: Tensor) -> None:
    conv.weight, conv.in_channels = nn.Parameter(weight), weight.shape[1]
