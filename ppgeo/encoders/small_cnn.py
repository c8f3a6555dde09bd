"""Six thin convolutions, after Lechner et al. (2020), for weak hardware. It is known to timm as `small_cnn`."""

from typing import Any

import timm
from torch import Tensor, nn

NAME = "small_cnn"
_LAYERS = ((24, 5, 2), (36, 5, 2), (48, 3, 2), (64, 3, 2), (64, 3, 1), (32, 3, 1))
"""Channels, kernel and stride."""


class SmallCnn(nn.Module):
    def __init__(self, in_chans: int = 3) -> None:
        super().__init__()
        self.stages, self.feature_info = nn.Sequential(), list[dict[str, Any]]()
        self.pretrained_cfg = {"architecture": NAME, "first_conv": "stages.0.0"}
        for number, (width, kernel, stride) in enumerate(_LAYERS):
            conv = nn.Conv2d(in_chans, width, kernel, stride, kernel // 2, bias=False)
            self.stages.append(nn.Sequential(conv, nn.BatchNorm2d(width), nn.ReLU(inplace=True)))
            self.feature_info.append({"module": f"stages.{number}", "num_chs": width})
            in_chans = width
        self.width = in_chans

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_intermediates(images)[-1]

    def forward_intermediates(self, images: Tensor, indices: int | None = None, **_: object) -> list[Tensor]:
        maps = [images := stage(images) for stage in self.stages]
        return maps[-(indices or len(maps)) :]


@timm.models.register_model
def small_cnn(pretrained: bool = False, in_chans: int = 3, **_: object) -> SmallCnn:
    if pretrained:
        raise RuntimeError(f"there are none; use random:{NAME}")
    return SmallCnn(in_chans)
