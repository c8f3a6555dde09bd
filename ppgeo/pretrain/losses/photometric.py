"""View synthesis (Godard et al., ICCV 2019) and its sparse counterpart on corner tracks. All float32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ppgeo.depth.network import inverse_depth
from ppgeo.pose.projection import pixel_centres, reproject, sample

SSIM_SHARE = 0.85
SMOOTHNESS_WEIGHT = 1e-3
_C1, _C2 = 0.01**2, 0.03**2
_CPU_PIXELS = 160_000


@dataclass(frozen=True)
class Views:
    """B target frames, each with S neighbours."""

    target: Tensor
    """(B, 3, H, W) in 0..1."""
    sources: Tensor
    """(B, S, 3, H, W)."""
    source_from_target: Tensor
    """(B, S, 6)."""
    camera: Tensor
    """(B, 4)."""
    mask: Tensor
    """(B, H, W), false on what is fixed to the camera."""


def warp(images: Tensor, disparity: Tensor, source_from_target: Tensor, camera: Tensor) -> Tensor:
    """Source `images` (B, S, C, H, W) as seen from the target, whose `disparity` is (B, 1, H, W)."""
    x, y = pixel_centres(images.shape[-2:], images.device)
    x, y = reproject(x, y, inverse_depth(disparity), source_from_target, camera[:, None])
    return sample(images.flatten(0, 1), x.flatten(0, 1), y.flatten(0, 1)).view(images.shape)


class PhotometricError:
    """0.85 * (1 - SSIM) / 2 + 0.15 * L1 against one `target` (B, 3, H, W), whose statistics are computed once."""

    def __init__(self, target: Tensor) -> None:
        self.target = target[:, None].contiguous()
        self.padded = _reflect(self.target)
        self.mean = _box_mean(self.padded)
        self.mean_term = self.mean**2 + _C1
        self.variance_term = _box_mean(self.padded**2) - self.mean**2 + _C2

    def __call__(self, images: Tensor) -> Tensor:
        """(B, S, 3, H, W) to (B, S, H, W)."""
        padded = _reflect(images)
        mean = _box_mean(padded)
        mean_product, mean_square = mean * self.mean, mean * mean
        covariance = _box_mean(padded * self.padded) - mean_product
        variance = _box_mean(padded * padded) - mean_square
        ssim = (
            (2 * mean_product + _C1)
            * (2 * covariance + _C2)
            / ((mean_square + self.mean_term) * (variance + self.variance_term))
        )
        return torch.lerp((images - self.target).abs(), (0.5 - 0.5 * ssim).clamp(0, 1), SSIM_SHARE).mean(2)


def _reflect(images: Tensor) -> Tensor:
    return torch.unflatten(functional.pad(images.flatten(0, 1), (1, 1, 1, 1), "reflect"), 0, images.shape[:2])


class _BoxMean(torch.autograd.Function):
    """A 3x3 mean from shifted sums, several times faster than pooling. Its gradient is a box mean too."""

    @staticmethod
    def forward(context: Any, padded: Tensor) -> Tensor:
        rows = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
        return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:]).mul_(1 / 9)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _BoxMean.forward(context, functional.pad(gradient, (2, 2, 2, 2)))


_box_mean: Callable[[Tensor], Tensor] = _BoxMean.apply


def view_synthesis_loss(
    views: Views, disparities: Sequence[Tensor], smooth: bool = True
) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss averaged over `disparities` (B, 1, H / 2^s, W / 2^s), finest first.

    Also returns `photometric`, the error of the finest warp, and `no_motion`, that of not warping.
    """
    count, weight = len(views.target), views.mask / views.mask.sum().clamp(min=1)
    # A few frames at a time, each differentiated at once: they stay in a CPU's cache, and leave nothing in memory.
    step = max(1, _CPU_PIXELS // weight[0].numel()) if weight.is_cpu else count
    inputs, sums = (views.source_from_target, views.camera, *disparities), weight.new_zeros(3)
    leaves = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in inputs]
    for part in (slice(start, start + step) for start in range(0, count, step)):
        motion, camera, *maps = (leaf[part] for leaf in leaves)
        some = Views(views.target[part], views.sources[part], motion, camera, weight[part])
        terms = _weighted_terms(some, maps, SMOOTHNESS_WEIGHT * smooth * len(motion) / count)
        if terms.requires_grad:
            terms[0].backward()
        sums += terms.detach()
    loss, photometric, no_motion = sums
    for tensor, leaf in zip(inputs, leaves, strict=True):
        if leaf.grad is not None:  # Adds nothing but the gradient.
            loss = loss + ((tensor - leaf.detach()) * leaf.grad).sum()
    return loss, {"no_motion": no_motion, "photometric": photometric}


def _weighted_terms(views: Views, disparities: Sequence[Tensor], smoothness: float) -> Tensor:
    """The loss, `photometric` and `no_motion` (3,), as sums weighted by the `mask`."""
    error, weight, sources = PhotometricError(views.target), views.mask, views.sources.contiguous()
    unwarped, losses, errors = error(sources).amin(1), [], []
    for scale, disparity in enumerate(disparities):
        full = (
            disparity
            if disparity.shape[2:] == weight.shape[1:]
            else functional.interpolate(disparity, weight.shape[1:], mode="bilinear")
        )
        warped = error(warp(sources, full, views.source_from_target, views.camera)).min(1).values
        # The auto-mask: a pixel that matches better unwarped moves with the camera, and teaches nothing.
        loss = (torch.minimum(warped, unwarped) * weight).sum()
        losses.append(
            loss + smoothness / 2**scale * smoothness_loss(disparity, error.target[:, 0]) if smoothness else loss
        )
        errors.append(warped.detach())
    return torch.stack([torch.stack(losses).mean(), (errors[0] * weight).sum(), (unwarped * weight).sum()])


def smoothness_loss(disparity: Tensor, image: Tensor) -> Tensor:
    """Slopes of the mean-normalised `disparity` (B, 1, h, w), forgiven at the edges of `image` (B, 3, H, W)."""
    if image.shape[2:] != disparity.shape[2:]:
        image = functional.interpolate(image, disparity.shape[2:], mode="area")
    relative = disparity / (disparity.mean((2, 3), keepdim=True) + 1e-7)
    across, down = (
        (relative.diff(dim=axis).abs() * (-image.diff(dim=axis).abs().mean(1, keepdim=True)).exp()).mean()
        for axis in (3, 2)
    )
    return across + down


def track_loss(views: Views, disparity: Tensor, tracks: Tensor) -> tuple[Tensor, Tensor]:
    """Mean log(1 + error) of `tracks` (B, S, N, 4) from the target to each source, and that in pixels."""
    height, width = views.target.shape[2:]
    valid = tracks[..., 0].isfinite()
    x, y, seen_x, seen_y = tracks.nan_to_num(0.5)[:, :, None].unbind(-1)
    nearness = inverse_depth(sample(disparity, x[:, :, 0], y[:, :, 0])).transpose(1, 2)
    x, y = reproject(x, y, nearness, views.source_from_target, views.camera[:, None])
    pixels = (((x - seen_x) * width) ** 2 + ((y - seen_y) * height) ** 2 + 1e-6).sqrt()[:, :, 0]
    loss = (pixels.log1p() * valid).sum() / valid.sum().clamp(min=1)
    return loss, loss.detach().expm1()
