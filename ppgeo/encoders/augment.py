"""Photometric augmentation (lighting, colour and blur) of whole batches, on the device that holds them."""

import math

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional

from ppgeo.core.hardware import float32

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
"""How much red, green and blue contribute to gray (ITU-R BT.601)."""
JITTER_PROBABILITY = 0.8
"""The probability that a clip's brightness, contrast, saturation and hue are changed."""
MAX_HUE_ANGLE = 0.2 * math.pi
"""The largest change of hue, in radians."""
BLUR_PROBABILITY = 0.5
"""The probability that a clip is blurred."""
BLUR_SIGMA_RANGE = (0.1, 2.0)
"""The range of the Gaussian's standard deviation, in pixels of an image that is `BLUR_REFERENCE_WIDTH` wide."""
BLUR_REFERENCE_WIDTH = 320
_NO_BLUR_SIGMA = 0.01
"""A Gaussian this narrow, in pixels, leaves the image as it is."""
_MIN_BLUR_EXPONENT = -12
"""Smaller kernel weights are set to zero. Tiny ones would be denormal, which CPUs multiply very slowly."""


def luma(images: Tensor) -> Tensor:
    """Convert RGB images (..., 3, H, W) to gray (..., 1, H, W).

    Example:
        >>> luma(torch.tensor([1.0, 0.0, 0.0]).view(3, 1, 1))
        tensor([[[0.2990]]])
    """
    red, green, blue = images.chunk(3, -3)
    return LUMA_WEIGHTS[0] * red + LUMA_WEIGHTS[1] * green + LUMA_WEIGHTS[2] * blue


def uniform(count: int, low: float, high: float, device: torch.device) -> Tensor:
    """Draw `count` floats uniformly between `low` and `high`."""
    return torch.empty(count, device=device).uniform_(low, high)


def chance(count: int, probability: float, device: torch.device) -> Tensor:
    """Draw `count` booleans, each of which is true with `probability`."""
    return torch.rand(count, device=device) < probability


def photometric_augment(clips: Tensor, gray_chance: float, strength: float = 0.2) -> Tensor:
    """Randomly change the colours of clips and blur them. All frames of a clip are changed alike.

    Args:
        clips: RGB in 0..1, shape (B, T, 3, H, W).
        gray_chance: The probability that a clip is turned gray.
        strength: Brightness, contrast and saturation are each scaled by a factor within 1 ± `strength`.

    Returns:
        New clips of the same shape and range.
    """
    with float32(clips.device):
        return _random_blur(_colour_jitter(clips, gray_chance, strength))


def _colour_jitter(clips: Tensor, gray_chance: float, strength: float) -> Tensor:
    """Change brightness, contrast, saturation and hue. All are linear, so one affine map a clip applies them."""
    count = len(clips)
    device = clips.device
    jittered = chance(count, JITTER_PROBABILITY, device)
    brightness = 1 + jittered * uniform(count, -strength, strength, device)
    contrast = 1 + jittered * uniform(count, -strength, strength, device)
    saturation = 1 + jittered * uniform(count, -strength, strength, device)
    keeps_colour = ~chance(count, gray_chance, device)
    hue_angle = jittered * uniform(count, -MAX_HUE_ANGLE, MAX_HUE_ANGLE, device)

    gain = brightness * contrast
    matrix = _colour_matrix(saturation * keeps_colour, hue_angle) * gain[:, None, None]
    # Contrast scales about the clip's mean, which every eighth row and column estimate well enough.
    mean = clips[..., ::8, ::8].mean((1, 2, 3, 4))
    offset = mean * brightness * (1 - contrast)

    pixels = clips.movedim(2, -1)
    changed = torch.baddbmm(offset[:, None, None], pixels.reshape(count, -1, 3), matrix.mT)
    return changed.clamp_(0, 1).view(pixels.shape).movedim(-1, 2)


def _colour_matrix(saturation: Tensor, hue_angle: Tensor) -> Tensor:
    """Return RGB matrices (B, 3, 3) that scale the chroma by `saturation` (B,) and rotate it by `hue_angle` (B,)."""
    identity = torch.eye(3, device=saturation.device)
    to_gray = luma(identity[..., None]).view(1, 3).expand(3, 3)
    to_chroma = identity - to_gray
    # Rodrigues' formula for a rotation about the gray axis (1, 1, 1).
    cosine = hue_angle[:, None, None].cos()
    sine = hue_angle[:, None, None].sin()
    cross_product = identity.roll(1, 0) - identity.roll(1, 1)
    rotation = cosine * identity + sine * cross_product / 3**0.5 + (1 - cosine) / 3
    return to_gray + (saturation[:, None, None] * rotation) @ to_chroma


def _random_blur(clips: Tensor) -> Tensor:
    """Blur some of the clips with a Gaussian, applied as one banded matrix product for each axis."""
    count, _, _, height, width = clips.shape
    is_blurred = chance(count, BLUR_PROBABILITY, clips.device)
    sigma = uniform(count, *BLUR_SIGMA_RANGE, clips.device) * width / BLUR_REFERENCE_WIDTH
    sigma = torch.where(is_blurred, sigma, _NO_BLUR_SIGMA)

    blurred = _gaussian_matrix(sigma, height)[:, None] @ rearrange(clips, "b t c h w -> b t h (c w)")
    blurred = blurred.view(count, -1, width) @ _gaussian_matrix(sigma, width).mT
    channels_last = blurred.view(count, -1, height, 3, width).transpose(-1, -2).contiguous()
    return channels_last.movedim(-1, 2)


def _gaussian_matrix(sigma: Tensor, length: int) -> Tensor:
    """Return matrices (B, length, length) whose rows are Gaussian kernels of `sigma` (B,) pixels that sum to 1."""
    positions = torch.arange(length, device=sigma.device)
    distances = positions[:, None] - positions
    exponents = -0.5 * (distances / sigma[:, None, None]) ** 2
    return functional.softmax(exponents.masked_fill(exponents < _MIN_BLUR_EXPONENT, -math.inf), -1)
