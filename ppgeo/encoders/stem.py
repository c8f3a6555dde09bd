"""Adapts a backbone's stem, the convolution that reads the image, to gray images or to pairs of frames."""

from collections.abc import Sequence
from typing import Any

import torch
from timm.layers.conv2d_same import Conv2dSame
from timm.layers.padding import pad_same
from torch import Tensor, nn

from ppgeo.core.errors import require


class GrayStem(nn.Module):
    """A one-channel convolution that equals an RGB one whose channels were normalised with different means.

    Summing such a kernel over its channels leaves a constant term. Zero padding makes that term smaller at the
    image's borders, so it cannot be a plain bias: it is a second kernel, `offset`, applied to an image of ones.
    """

    offset: Tensor

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self.register_buffer("offset", torch.zeros_like(conv.weight))

    def forward(self, images: Tensor) -> Tensor:
        """Convolve normalised gray `images` (B, 1, H, W) and add the constant term."""
        ones = torch.ones_like(images[:1])
        if isinstance(self.conv, Conv2dSame):  # It pads in its own forward().
            ones = pad_same(ones, list(self.conv.kernel_size), list(self.conv.stride), list(self.conv.dilation))
        bias = self.conv._conv_forward(ones, self.offset, None)
        return torch.add(self.conv(images), bias)


def stem_names(backbone: Any) -> list[str]:
    """Return the names of the convolutions that read the image. RepVGG and its relatives have several, side by side."""
    names = backbone.pretrained_cfg["first_conv"]
    require(names, f"timm does not name the first convolution of {backbone.pretrained_cfg['architecture']}")
    return [names] if isinstance(names, str) else list(names)


def stem_name(backbone: Any) -> str:
    """Return the name of the first convolution that reads the image."""
    return stem_names(backbone)[0]


def wrap_in_gray_stems(backbone: Any) -> None:
    """Wrap each first convolution of a one-channel backbone in a `GrayStem`, whose offset is yet to be loaded."""
    for name in stem_names(backbone):
        backbone.set_submodule(name, GrayStem(backbone.get_submodule(name)))


@torch.no_grad()
def fold_to_gray(backbone: Any, mean: Sequence[float], std: Sequence[float]) -> tuple[float, float, bool]:
    """Replace an RGB stem, in place, with a one-channel stem that gives the same output for a gray image.

    Args:
        backbone: A timm model that takes three channels.
        mean: The mean that its input is normalised with, for each channel.
        std: The standard deviation, likewise.

    Returns:
        The mean and the standard deviation to normalise gray images with, and whether a `GrayStem` was needed.
    """
    gray_mean = round(sum(mean) / 3, 6)
    gray_std = round(sum(std) / 3, 6)
    needs_gray_stem = len(set(mean)) > 1
    for name in stem_names(backbone):
        conv = backbone.get_submodule(name)
        require(
            type(conv) in (nn.Conv2d, Conv2dSame),
            f"{backbone.pretrained_cfg['architecture']} has no exact gray form, as its first layer is a "
            f"{type(conv).__name__}; use it in colour",
        )
        rgb_mean = conv.weight.new_tensor(mean).view(-1, 1, 1)
        rgb_std = conv.weight.new_tensor(std).view(-1, 1, 1)
        offset = (conv.weight * (gray_mean - rgb_mean) / rgb_std).sum(1, keepdim=True)
        kernel = (conv.weight * (gray_std / rgb_std)).sum(1, keepdim=True)
        _set_kernel(conv, kernel)
        if needs_gray_stem:
            stem = GrayStem(conv)
            stem.offset.copy_(offset)
            backbone.set_submodule(name, stem)
    return gray_mean, gray_std, needs_gray_stem


@torch.no_grad()
def adapt_to_frame_pairs(backbone: Any, differences: bool) -> None:
    """Widen the stem, in place, to take two frames that are stacked in the channels.

    Each filter responds to the mean of the two. With `differences`, every other filter responds to their difference.
    """
    for name in stem_names(backbone):
        conv = backbone.get_submodule(name)
        kernel = conv.weight.repeat(1, 2, 1, 1) / 2
        if differences:
            kernel[1::2, :3] *= -1
        _set_kernel(conv, kernel)


def _set_kernel(conv: nn.Conv2d, kernel: Tensor) -> None:
    conv.weight = nn.Parameter(kernel)
    conv.in_channels = kernel.shape[1]
