"""Turns an encoder's feature maps, and depth if the policy has any, into the feature vector that the head reads.

Depth arrives as `disparity`, the normalised disparity of `Policy.normalised_disparity`. Its shape is
(B, 1, H / 2, W / 2) and its range 0..1: higher is nearer, 0.5 is the typical depth, and 0 means no reading.
"""

import math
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

POOLED_COLUMNS = 3
"""Feature maps are averaged within this many vertical strips, which keeps left apart from right."""
_DEFORMABLE_WIDTH = 64
"""The number of channels of the deformable convolution."""
_KERNEL_TAPS = 9
"""The number of points that its 3x3 kernel samples. Each has a vertical and a horizontal offset."""
_MAX_OFFSET = 3.0
"""The largest geometric offset, in cells of the feature map."""

Vector = tuple[Tensor, Tensor, Tensor]
"""The x (right), y (down) and z (forward) components of a vector at each cell, in the camera's coordinates."""


def encode(encoder: Encoder, images: Tensor, levels: int | None = 1) -> list[Tensor]:
    """Run an encoder on RGB images, which are first turned gray if it takes one channel.

    Args:
        encoder: An RGB or a gray encoder.
        images: Cropped and resized RGB in 0..1, shape (B, 3, H, W).
        levels: How many feature maps to return, counting from the last; None for all.

    Returns:
        Feature maps (B, C, h, w), from fine to coarse.
    """
    if encoder.spec.channels == 1:
        images = luma(images)
    return encoder.pyramid(images, levels)


def pool(maps: Tensor) -> Tensor:
    """Average feature maps (B, C, h, w) within vertical strips, to float32 (B, C * POOLED_COLUMNS).

    Features that are already pooled are returned as they are.

    Example:
        >>> pool(torch.arange(6.0).expand(1, 1, 4, 6))
        tensor([[0.5000, 2.5000, 4.5000]])
    """
    if maps.ndim == 2:
        return maps
    width = maps.shape[3]
    column_means = maps.float().mean(2)
    # Slices rather than adaptive pooling, which ONNX only has for widths that divide evenly.
    strips = []
    for index in range(POOLED_COLUMNS):
        start = index * width // POOLED_COLUMNS
        stop = math.ceil((index + 1) * width / POOLED_COLUMNS)
        strips.append(column_means[..., start:stop].mean(2))
    return torch.cat(strips, 1)


class Fusion(nn.Module):
    """The base class of the depth fusions. Used as it is, it ignores depth and only pools the feature maps."""

    added_width = 0
    """The number of channels that it adds to the encoder's."""
    inside_encoder = False
    """Whether it acts inside the encoder, so that even a frozen encoder's features change in training."""
    needs_maps = False
    """Whether `forward` needs whole feature maps, rather than pooled ones."""

    def encode(self, encoder: Encoder, images: Tensor, disparity: Any, levels: int | None = 1) -> list[Tensor]:
        """Return the encoder's last `levels` feature maps for RGB `images` (B, 3, H, W) in 0..1."""
        return encode(encoder, images, levels)

    def forward(self, maps: Tensor, disparity: Any) -> Tensor:
        """Turn the last feature map (B, C, h, w) into the head's input (B, (C + added_width) * POOLED_COLUMNS)."""
        return pool(maps)


class EarlyFusion(Fusion):
    """Depth as a fourth input channel of the encoder.

    That channel's kernel starts at zero. It is kept in this module, so the encoder itself stays an RGB one.
    """

    inside_encoder = True

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        conv: Any = next(module for module in _stem(encoder).modules() if isinstance(module, nn.Conv2d))
        self.conv = nn.Conv2d(1, conv.out_channels, conv.kernel_size, conv.stride, conv.padding, bias=False)
        nn.init.zeros_(self.conv.weight)

    def encode(self, encoder: Encoder, images: Tensor, disparity: Tensor, levels: int | None = 1) -> list[Tensor]:
        """Run the encoder, with the convolved depth added to the output of its first convolution."""

        def add_depth(_: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            depth_channel = functional.interpolate(_centred(disparity), inputs[0].shape[2:])
            depth_features = self.conv.forward(depth_channel)
            if depth_features.shape != output.shape:
                depth_features = functional.interpolate(depth_features, output.shape[2:])
            return output + depth_features

        with _stem(encoder).register_forward_hook(add_depth):
            return encode(encoder, images, levels)


class LateFusion(Fusion):
    """Depth read by a small network of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.network = SmallCnn(in_chans=1)
        self.added_width = self.network.width

    def forward(self, maps: Tensor, disparity: Tensor) -> Tensor:
        """Return the pooled image features, followed by the pooled depth features."""
        image_features = pool(maps)
        depth_features = pool(self.network(_centred(disparity)))
        return torch.cat([image_features, depth_features], 1)


class DeformableFusion(Fusion):
    """One deformable convolution on the last feature map, whose sampling offsets come from depth.

    Args:
        width: The number of channels of the feature map.
        offsets: A module that maps disparity (B, 1, h, w) to the offsets (B, 18, h, w).
    """

    added_width = _DEFORMABLE_WIDTH
    needs_maps = True

    def __init__(self, width: int, offsets: nn.Module) -> None:
        super().__init__()
        self.offsets = offsets
        self.reduce = nn.Conv2d(width, _DEFORMABLE_WIDTH, 1)
        self.conv = DeformConv2d(_DEFORMABLE_WIDTH, _DEFORMABLE_WIDTH, 3, padding=1)

    def forward(self, maps: Tensor, disparity: Tensor) -> Tensor:
        """Return the pooled image features, followed by the pooled output of the deformable convolution."""
        reduced = self.reduce(maps).float().relu()
        with float32(maps.device):
            # Each cell of the feature map gets the mean of 4x4 samples of the disparity.
            height, width = maps.shape[2:]
            samples = functional.interpolate(disparity, (4 * height, 4 * width))
            cell_disparity = functional.avg_pool2d(samples, 4)
            image_features = pool(maps)
            deformed = self.conv(reduced, self.offsets(cell_disparity)).relu()
            return torch.cat([image_features, pool(deformed)], 1)


class LearntOffsets(nn.Conv2d):
    """Sampling offsets that a convolution learns as in Dai et al. (2017), but from depth. They start at zero."""

    def __init__(self) -> None:
        super().__init__(1, 2 * _KERNEL_TAPS, 3, padding=1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, disparity: Tensor) -> Tensor:
        """Return the offsets (B, 18, h, w) for `disparity` (B, 1, h, w), which is first rescaled to ±10."""
        return super().forward(20 * disparity - 10)


class GeometricOffsets(nn.Module):
    """Sampling offsets from the scene's geometry, as in ZACN (Wu et al., 2020). Nothing is learnt.

    A square 3x3 grid is laid on the surface around each point, and projected into the image. On a surface that faces
    the camera at the typical depth, it matches the kernel's regular grid.
    """

    def __init__(self, camera: Camera) -> None:
        super().__init__()
        self.camera = camera

    def forward(self, disparity: Tensor) -> Tensor:
        """Return each tap's vertical and then horizontal offset in cells, (B, 18, h, w), for (B, 1, h, w)."""
        camera = self.camera
        height, width = disparity.shape[2:]
        # Each cell's ray is (x, y, 1). Cell sizes are measured on that plane too.
        cell_width = 1 / (camera.fx * width)
        cell_height = 1 / (camera.fy * height)
        x, y = pixel_centres((height, width), disparity.device)
        x = (x - camera.cx) / camera.fx
        y = (y - camera.cy) / camera.fy

        inverse_depth = disparity.clamp(min=0.02) / (1 - disparity).clamp(min=0.02)  # 1 at the typical depth.
        normal = _surface_normal(inverse_depth, x, y, cell_width, cell_height)
        right, down = _tangent_axes(normal)

        taps = torch.arange(_KERNEL_TAPS, device=disparity.device).view(-1, 1, 1)
        tap_row = taps // 3 - 1
        tap_column = taps % 3 - 1
        step_right = tap_column * cell_width
        step_down = tap_row * cell_height
        # Each tap's point on the surface, divided by the depth of the grid's centre.
        point_x = x + inverse_depth * (step_right * right[0] + step_down * down[0])
        point_y = y + inverse_depth * (step_right * right[1] + step_down * down[1])
        point_z = 1 + inverse_depth * (step_right * right[2] + step_down * down[2])
        point_z = point_z.clamp(min=0.1)

        vertical = (point_y / point_z - y) / cell_height - tap_row
        horizontal = (point_x / point_z - x) / cell_width - tap_column
        offsets = torch.stack([vertical, horizontal], 2).flatten(1, 2)
        return offsets.clamp(-_MAX_OFFSET, _MAX_OFFSET)


def make_fusion(kind: str, encoder: Encoder, camera: Camera) -> Fusion:
    """Build the fusion named `kind` for `encoder`. `camera` holds the intrinsics of the cropped and resized images."""
    match kind:
        case "none":
            return Fusion()
        case "early":
            return EarlyFusion(encoder)
        case "late":
            return LateFusion()
        case "dcn":
            return DeformableFusion(encoder.width, LearntOffsets())
        case "zacn":
            return DeformableFusion(encoder.width, GeometricOffsets(camera))
    raise ValueError(f"unknown fusion '{kind}'")


def _stem(encoder: Encoder) -> nn.Module:
    stem: nn.Module = encoder.backbone.get_submodule(stem_name(encoder.backbone))
    return stem


def _centred(disparity: Tensor) -> Tensor:
    """Rescale 0..1 to ±2, which is about the range of a normalised image."""
    return 4 * disparity - 2


def _surface_normal(inverse_depth: Tensor, x: Tensor, y: Tensor, cell_width: float, cell_height: float) -> Vector:
    """Return the unit normal of the surface at each cell.

    A plane's inverse depth is a * x + b * y + c, where (a, b, c) is along its normal. The slopes therefore give the
    normal, without a matrix decomposition.
    """
    a = _slope(inverse_depth, axis=3) / cell_width
    b = _slope(inverse_depth, axis=2) / cell_height
    c = inverse_depth - a * x - b * y
    length = (a * a + b * b + c * c).sqrt()
    return a / length, b / length, c / length


def _tangent_axes(normal: Vector) -> tuple[Vector, Vector]:
    """Return the grid's right and down axes on a surface. Right follows the camera's x axis as far as it can."""
    a, b, c = normal
    projected_length = (b * b + c * c + 1e-6).sqrt()  # Of the camera's x axis, projected onto the surface.
    right = (projected_length, -a * b / projected_length, -a * c / projected_length)
    down = (0 * c, c / projected_length, -b / projected_length)
    return right, down


def _slope(values: Tensor, axis: int) -> Tensor:
    """Return the change per cell along `axis`: central differences, and one-sided ones at the borders."""
    count = values.shape[axis]
    differences = values.narrow(axis, 1, count - 1) - values.narrow(axis, 0, count - 1)
    first = differences.narrow(axis, 0, 1)
    last = differences.narrow(axis, count - 2, 1)
    backward = torch.cat([first, differences], axis)
    forward = torch.cat([differences, last], axis)
    return (backward + forward) / 2
