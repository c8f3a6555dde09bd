"""A backbone of six thin convolutions for weak hardware, after Lechner et al. (2020).

Importing this module registers it with timm as `small_cnn`.
"""

from typing import Any

import timm
from torch import Tensor, nn

NAME = "small_cnn"
"""The architecture's name in timm."""
_LAYERS = ((24, 5, 2), (36, 5, 2), (48, 3, 2), (64, 3, 2), (64, 3, 1), (32, 3, 1))
"""The output channels, kernel size and stride of each convolution."""


class SmallCnn(nn.Module):
    """Six stages of convolution, BatchNorm and ReLU, with as much of timm's interface as `Encoder` needs."""

    def __init__(self, in_chans: int = 3) -> None:
        super().__init__()
        self.stages = nn.Sequential()
        self.feature_info: list[dict[str, Any]] = []
        self.pretrained_cfg = {"architecture": NAME, "first_conv": "stages.0.0"}
        reduction = 1
        for index, (width, kernel_size, stride) in enumerate(_LAYERS):
            conv = nn.Conv2d(in_chans, width, kernel_size, stride, padding=kernel_size // 2, bias=False)
            self.stages.append(nn.Sequential(conv, nn.BatchNorm2d(width), nn.ReLU(inplace=True)))
            reduction *= stride
            self.feature_info.append({"module": f"stages.{index}", "num_chs": width, "reduction": reduction})
            in_chans = width
        self.width = in_chans

    def forward(self, images: Tensor) -> Tensor:
        """Return the last feature map (B, width, H / 16, W / 16) of `images` (B, C, H, W)."""
        return self.forward_intermediates(images)[-1]

    def forward_intermediates(self, images: Tensor, indices: int | None = None, **_: object) -> list[Tensor]:
        """Return the feature maps of the last `indices` stages, or of all. timm's other options are ignored."""
        maps = []
        features = images
        for stage in self.stages:
            features = stage(features)
            maps.append(features)
        return maps[-indices:] if indices else maps


@timm.models.register_model
def small_cnn(pretrained: bool = False, in_chans: int = 3, **_: object) -> SmallCnn:
    """Build the network for `timm.create_model`. It has no pretrained weights."""
    if pretrained:
        raise RuntimeError(f"there are none; use random:{NAME}")
    return SmallCnn(in_chans)
