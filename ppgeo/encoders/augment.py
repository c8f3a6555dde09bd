"""Lighting, colour and blur, drawn and applied on the device."""

import math

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional

from ppgeo.core.hardware import float32

LUMA = (0.299, 0.587, 0.114)
JITTER_CHANCE, BLUR_CHANCE = 0.8, 0.5


def luma(images: Tensor) -> Tensor:
    """RGB (..., 3, H, W) to gray (..., 1, H, W)."""
    red, green, blue = images.chunk(3, -3)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def uniform(count: int, low: float, high: float, device: torch.device) -> Tensor:
    return torch.empty(count, device=device).uniform_(low, high)


def chance(count: int, probability: float, device: torch.device) -> Tensor:
    return torch.rand(count, device=device) < probability


def photometric_augment(clips: Tensor, gray_chance: float, strength: float = 0.2) -> Tensor:
    """RGB clips in 0..1 (B, T, 3, H, W), with one draw for all frames of a clip."""
    with float32(clips.device):
        return _blur(_recolour(clips, gray_chance, strength))


def _recolour(clips: Tensor, gray_chance: float, strength: float) -> Tensor:
    """Brightness, contrast, saturation, hue and grayscale are all linear, so they make one pass."""
    count, device = len(clips), clips.device
    jittered = chance(count, JITTER_CHANCE, device)
    brightness, contrast, saturation = (1 + jittered * uniform(count, -strength, strength, device) for _ in range(3))
    saturation = saturation * ~chance(count, gray_chance, device)
    hue = (jittered * uniform(count, -0.2 * math.pi, 0.2 * math.pi, device))[:, None, None]
    identity = torch.eye(3, device=device)
    to_gray = luma(identity[..., None]).view(1, 3).expand(3, 3)
    # A turn about the gray axis.
    turn = hue.cos() * identity + hue.sin() * (identity.roll(1, 0) - identity.roll(1, 1)) / 3**0.5 + (1 - hue.cos()) / 3
    matrix = (to_gray + saturation[:, None, None] * turn @ (identity - to_gray)) * (brightness * contrast)[
        :, None, None
    ]
    offset = clips[..., ::8, ::8].mean((1, 2, 3, 4)) * brightness * (1 - contrast)
    pixels = clips.movedim(2, -1)
    changed = torch.baddbmm(offset[:, None, None], pixels.reshape(count, -1, 3), matrix.mT)
    return changed.clamp_(0, 1).view(pixels.shape).movedim(-1, 2)


def _blur(clips: Tensor) -> Tensor:
    """A Gaussian of up to 2 pixels at a width of 320, as two banded matrix products."""
    count, _, _, height, width = clips.shape
    device = clips.device
    sigma = torch.where(chance(count, BLUR_CHANCE, device), uniform(count, 0.1, 2.0, device) * width / 320, 0.01)

    def band(length: int) -> Tensor:
        places = torch.arange(length, device=device)
        exponents = -0.5 * ((places[:, None] - places) / sigma[:, None, None]) ** 2
        # Tiny weights would be denormal, which CPUs multiply very slowly.
        return functional.softmax(exponents.masked_fill(exponents < -12, -math.inf), -1)

    rows = band(height)[:, None] @ rearrange(clips, "b t c h w -> b t h (c w)")
    blurred = (rows.view(count, -1, width) @ band(width).mT).view(count, -1, height, 3, width)
    return blurred.transpose(-1, -2).contiguous().movedim(-1, 2)
