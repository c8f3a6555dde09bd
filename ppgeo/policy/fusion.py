"""Ways to join depth to an encoder's features.

Depth comes as `nearness` (B, 1, H / 2, W / 2) in 0..1: a half at the typical depth, and 0 where there is no reading.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import DeformConv2d

from ppgeo.core.hardware import float32
from ppgeo.encoders.augment import luma
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.small_cnn import SmallCnn
from ppgeo.encoders.stem import stem_name
from ppgeo.imaging.camera import Camera
from ppgeo.pose.projection import pixel_centres

COLUMNS = 3
"""Features are pooled into this many columns, which keeps left apart from right."""
_DEFORMED_WIDTH, _MAX_OFFSET = 64, 3.0


def encode(encoder: Encoder, images: Tensor, levels: int | None = 1) -> list[Tensor]:
    """Framed RGB in 0..1 (B, 3, H, W) to the last feature maps (B, C, h, w), through gray if the encoder wants it."""
    return encoder.pyramid(luma(images) if encoder.spec.channels == 1 else images, levels)


def pool(maps: Tensor) -> Tensor:
    """(B, C, h, w) to float32 (B, C * COLUMNS). What is pooled already stays as it is."""
    if maps.ndim == 2:
        return maps
    width = maps.shape[3]
    rows = maps.float().mean(2)
    # Slices rather than adaptive pooling, which ONNX only has for widths that divide evenly.
    columns = [rows[..., i * width // COLUMNS : -(-(i + 1) * width // COLUMNS)].mean(2) for i in range(COLUMNS)]
    return torch.cat(columns, 1)


class Fusion(nn.Module):
    """By itself, no depth at all."""

    added_width = 0
    inside_encoder = False
    """Whether even a frozen encoder's features change in training."""
    needs_maps = False
    """Whether pooled features are not enough for `forward`."""

    def encode(self, encoder: Encoder, images: Tensor, nearness: Any, levels: int | None = 1) -> list[Tensor]:
        return encode(encoder, images, levels)

    def forward(self, maps: Tensor, nearness: Any) -> Tensor:
        """To what the head reads: (B, (C + added_width) * COLUMNS)."""
        return pool(maps)


class Early(Fusion):
    """Depth as a fourth input channel. Its kernel starts at zero and is kept apart, so the encoder stays an RGB one."""

    inside_encoder = True

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        stem = self._stem(encoder)
        conv: Any = next(module for module in stem.modules() if isinstance(module, nn.Conv2d))
        self.conv = nn.Conv2d(1, conv.out_channels, conv.kernel_size, conv.stride, conv.padding, bias=False)
        nn.init.zeros_(self.conv.weight)

    def encode(self, encoder: Encoder, images: Tensor, nearness: Tensor, levels: int | None = 1) -> list[Tensor]:
        def add_depth(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            added = self.conv.forward(functional.interpolate(4 * nearness - 2, inputs[0].shape[2:]))
            return output + (added if added.shape == output.shape else functional.interpolate(added, output.shape[2:]))

        with self._stem(encoder).register_forward_hook(add_depth):
            return encode(encoder, images, levels)

    @staticmethod
    def _stem(encoder: Encoder) -> nn.Module:
        stem: nn.Module = encoder.backbone.get_submodule(stem_name(encoder.backbone))
        return stem


class Late(Fusion):
    """A small network of its own reads the depth."""

    def __init__(self) -> None:
        super().__init__()
        self.network = SmallCnn(in_chans=1)
        self.added_width = self.network.width

    def forward(self, maps: Tensor, nearness: Tensor) -> Tensor:
        return torch.cat([pool(maps), pool(self.network(4 * nearness - 2))], 1)


class Deformable(Fusion):
    """One deformable convolution on the last feature map. Depth says where it samples."""

    added_width, needs_maps = _DEFORMED_WIDTH, True

    def __init__(self, width: int, offsets: nn.Module) -> None:
        super().__init__()
        self.offsets, self.reduce = offsets, nn.Conv2d(width, _DEFORMED_WIDTH, 1)
        self.conv = DeformConv2d(_DEFORMED_WIDTH, _DEFORMED_WIDTH, 3, padding=1)

    def forward(self, maps: Tensor, nearness: Tensor) -> Tensor:
        reduced = self.reduce(maps).float().relu()
        with float32(maps.device):
            height, width = maps.shape[2:]
            coarse = functional.avg_pool2d(functional.interpolate(nearness, (4 * height, 4 * width)), 4)
            return torch.cat([pool(maps), pool(self.conv(reduced, self.offsets(coarse)).relu())], 1)


class LearntOffsets(nn.Conv2d):
    """Dai et al. (2017), from depth."""

    def __init__(self) -> None:
        super().__init__(1, 18, 3, padding=1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, nearness: Tensor) -> Tensor:
        return super().forward(20 * nearness - 10)


class GeometricOffsets(nn.Module):
    """ZACN (Wu et al., 2020): a square grid lies on the surface around each point, and is projected into the image.

    A plane's inverse depth is linear in the image, so its slopes give the normal without a decomposition.
    """

    def __init__(self, camera: Camera) -> None:
        super().__init__()
        self.camera = camera

    def forward(self, nearness: Tensor) -> Tensor:
        """(B, 1, h, w) to each tap's offset down and then across, in cells: (B, 18, h, w)."""
        camera, (height, width) = self.camera, nearness.shape[2:]
        cell_x, cell_y = 1 / (camera.fx * width), 1 / (camera.fy * height)
        x, y = pixel_centres((height, width), nearness.device)
        x, y = (x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy
        inverse = nearness.clamp(min=0.02) / (1 - nearness).clamp(min=0.02)
        a, b = _slope(inverse, 3) / cell_x, _slope(inverse, 2) / cell_y
        c = inverse - a * x - b * y
        length = (a * a + b * b + c * c).sqrt()
        a, b, c = a / length, b / length, c / length
        # The grid's rows follow the camera's x axis as far as the surface allows.
        level = (b * b + c * c + 1e-6).sqrt()
        across, down = (level, -a * b / level, -a * c / level), (0 * c, c / level, -b / level)
        taps = torch.arange(9, device=nearness.device).view(9, 1, 1)
        row, column = taps // 3 - 1, taps % 3 - 1
        moved_x, moved_y, moved_z = (
            ray + inverse * (column * cell_x * right + row * cell_y * below)
            for ray, right, below in zip((x, y, torch.ones_like(x)), across, down, strict=True)
        )
        moved_z = moved_z.clamp(min=0.1)
        offsets = [(moved_y / moved_z - y) / cell_y - row, (moved_x / moved_z - x) / cell_x - column]
        return torch.stack(offsets, 2).flatten(1, 2).clamp(-_MAX_OFFSET, _MAX_OFFSET)


def _slope(values: Tensor, axis: int) -> Tensor:
    """For each cell: central differences, and one-sided ones at the borders."""
    count = values.shape[axis]
    steps = values.narrow(axis, 1, count - 1) - values.narrow(axis, 0, count - 1)
    before, after = steps.narrow(axis, 0, 1), steps.narrow(axis, count - 2, 1)
    return (torch.cat([before, steps], axis) + torch.cat([steps, after], axis)) / 2


def make_fusion(kind: str, encoder: Encoder, camera: Camera) -> Fusion:
    if kind in ("dcn", "zacn"):
        return Deformable(encoder.width, LearntOffsets() if kind == "dcn" else GeometricOffsets(camera))
    return Early(encoder) if kind == "early" else {"late": Late, "none": Fusion}[kind]()
