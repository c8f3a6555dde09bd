"""Monodepth2's view-synthesis loss (Godard et al., ICCV 2019), all in float32.

With the right depth, motion and camera, a neighbouring "source" frame can be warped to match the "target" frame.
The photometric error of that match trains all three without labels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ppgeo.depth.network import inverse_depth
from ppgeo.pose.projection import pixel_centres, reproject, sample

SSIM_WEIGHT = 0.85
"""The weight of SSIM in the photometric error. L1 has the rest."""
SMOOTHNESS_WEIGHT = 1e-3
"""The weight of the smoothness loss at full resolution. It halves with each coarser scale."""
_SSIM_C1 = 0.01**2
"""The standard constant that stabilises SSIM's ratio of means."""
_SSIM_C2 = 0.03**2
"""The standard constant that stabilises SSIM's ratio of variances."""
_CPU_CHUNK_PIXELS = 160_000
"""On a CPU, the loss is computed on about this many target pixels at a time."""


@dataclass(frozen=True)
class Views:
    """B target frames, each with S source frames and the geometry that relates them."""

    target: Tensor
    """RGB in 0..1, shape (B, 3, H, W)."""
    sources: Tensor
    """RGB in 0..1, shape (B, S, 3, H, W)."""
    source_from_target: Tensor
    """The motion to each source, shape (B, S, 6)."""
    camera: Tensor
    """fx, fy, cx and cy as fractions of the image, shape (B, 4)."""
    mask: Tensor
    """The ego mask: false on what is fixed to the camera, such as the bonnet, shape (B, H, W)."""


def warp(images: Tensor, disparity: Tensor, source_from_target: Tensor, camera: Tensor) -> Tensor:
    """Return source images as the target camera would see them, in the shape of `images`.

    Args:
        images: The sources, shape (B, S, C, H, W).
        disparity: Of the target, shape (B, 1, H, W).
        source_from_target: Shape (B, S, 6).
        camera: Shape (B, 4).
    """
    target_x, target_y = pixel_centres(images.shape[-2:], images.device)
    source_x, source_y = reproject(target_x, target_y, inverse_depth(disparity), source_from_target, camera[:, None])
    warped = sample(images.flatten(0, 1), source_x.flatten(0, 1), source_y.flatten(0, 1))
    return warped.view(images.shape)


class PhotometricError:
    """The per-pixel error 0.85 * (1 - SSIM) / 2 + 0.15 * L1 against a fixed `target` (B, 3, H, W).

    SSIM uses 3x3 windows. The target's own statistics are computed once, however many images it is compared with.
    """

    def __init__(self, target: Tensor) -> None:
        self.target = target[:, None].contiguous()
        self.padded_target = _pad_by_reflection(self.target)
        self.target_mean = _box_mean(self.padded_target)
        # The target's terms in the denominator of SSIM.
        self.mean_term = self.target_mean**2 + _SSIM_C1
        self.variance_term = _box_mean(self.padded_target**2) - self.target_mean**2 + _SSIM_C2

    def __call__(self, images: Tensor) -> Tensor:
        """Return the error (B, S, H, W) of `images` (B, S, 3, H, W), averaged over the colour channels."""
        ssim = self._ssim(images)
        absolute_error = (images - self.target).abs()
        dissimilarity = (0.5 - 0.5 * ssim).clamp(0, 1)
        return torch.lerp(absolute_error, dissimilarity, SSIM_WEIGHT).mean(2)

    def _ssim(self, images: Tensor) -> Tensor:
        padded = _pad_by_reflection(images)
        mean = _box_mean(padded)
        mean_product = mean * self.target_mean
        mean_square = mean * mean
        covariance = _box_mean(padded * self.padded_target) - mean_product
        variance = _box_mean(padded * padded) - mean_square
        numerator = (2 * mean_product + _SSIM_C1) * (2 * covariance + _SSIM_C2)
        denominator = (mean_square + self.mean_term) * (variance + self.variance_term)
        return numerator / denominator


def _pad_by_reflection(images: Tensor) -> Tensor:
    """Pad images (B, S, C, H, W) by one pixel on each side."""
    padded = functional.pad(images.flatten(0, 1), (1, 1, 1, 1), "reflect")
    return torch.unflatten(padded, 0, images.shape[:2])


class _BoxMean(torch.autograd.Function):
    """A 3x3 mean from shifted sums, several times faster than pooling. Its gradient is a box mean too."""

    @staticmethod
    def forward(context: Any, padded: Tensor) -> Tensor:
        vertical_sums = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
        box_sums = (vertical_sums[..., :-2] + vertical_sums[..., 1:-1]).add_(vertical_sums[..., 2:])
        return box_sums.mul_(1 / 9)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _BoxMean.forward(context, functional.pad(gradient, (2, 2, 2, 2)))


_box_mean: Callable[[Tensor], Tensor] = _BoxMean.apply


def view_synthesis_loss(
    views: Views, disparities: Sequence[Tensor], smooth: bool = True
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the photometric loss of warping the sources into the target, averaged over the disparities' scales.

    On a CPU the batch is split into chunks of a few frames, and each is differentiated at once. A chunk then stays in
    the cache, and leaves no graph in memory. The returned loss passes the collected gradients on to the inputs.

    Args:
        views: The frames, the motions and the camera.
        disparities: Of the targets, finest first. Scale s has the shape (B, 1, H / 2^s, W / 2^s).
        smooth: Add the edge-aware `smoothness_loss`.

    Returns:
        The loss, and two metrics: `photometric`, the error of the finest warp, and `no_motion`, that of not warping.
    """
    batch_size = len(views.target)
    pixel_weights = views.mask / views.mask.sum().clamp(min=1)
    chunk_size = batch_size
    if pixel_weights.is_cpu:
        chunk_size = max(1, _CPU_CHUNK_PIXELS // pixel_weights[0].numel())
    smoothness_weight = SMOOTHNESS_WEIGHT if smooth else 0.0

    # The chunks' gradients accumulate in detached copies of the inputs.
    inputs = (views.source_from_target, views.camera, *disparities)
    leaves = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in inputs]
    totals = pixel_weights.new_zeros(3)
    for start in range(0, batch_size, chunk_size):
        rows = slice(start, start + chunk_size)
        motion, camera, *chunk_disparities = (leaf[rows] for leaf in leaves)
        chunk = Views(views.target[rows], views.sources[rows], motion, camera, views.mask[rows])
        chunk_smoothness_weight = smoothness_weight * len(motion) / batch_size
        terms = _chunk_terms(chunk, chunk_disparities, pixel_weights[rows], chunk_smoothness_weight)
        if terms.requires_grad:
            terms[0].backward()
        totals += terms.detach()

    loss, photometric, no_motion = totals
    for tensor, leaf in zip(inputs, leaves, strict=True):
        if leaf.grad is not None:
            # This term is zero, but its gradient with respect to `tensor` is `leaf.grad`.
            loss = loss + ((tensor - leaf.detach()) * leaf.grad).sum()
    return loss, {"no_motion": no_motion, "photometric": photometric}


def _chunk_terms(
    views: Views, disparities: Sequence[Tensor], pixel_weights: Tensor, smoothness_weight: float
) -> Tensor:
    """Return one chunk's contribution to the loss, to `photometric` and to `no_motion`, shape (3,)."""
    error = PhotometricError(views.target)
    sources = views.sources.contiguous()
    size = pixel_weights.shape[1:]
    unwarped_error = error(sources).amin(1)
    losses = []
    warped_errors = []
    for scale, disparity in enumerate(disparities):
        full_disparity = disparity
        if disparity.shape[2:] != size:
            full_disparity = functional.interpolate(disparity, size, mode="bilinear")
        warped = warp(sources, full_disparity, views.source_from_target, views.camera)
        # Each pixel takes its best source, since it may be hidden in the other.
        warped_error = error(warped).min(1).values
        # The auto-mask: a pixel that matches better unwarped moves with the camera, and teaches nothing.
        loss = (torch.minimum(warped_error, unwarped_error) * pixel_weights).sum()
        if smoothness_weight:
            loss = loss + smoothness_weight / 2**scale * smoothness_loss(disparity, error.target[:, 0])
        losses.append(loss)
        warped_errors.append(warped_error.detach())
    mean_loss = torch.stack(losses).mean()
    photometric = (warped_errors[0] * pixel_weights).sum()
    no_motion = (unwarped_error * pixel_weights).sum()
    return torch.stack([mean_loss, photometric, no_motion])


def smoothness_loss(disparity: Tensor, image: Tensor) -> Tensor:
    """Return the mean gradient of the mean-normalised disparity, with less weight where the image has an edge.

    Args:
        disparity: Shape (B, 1, h, w).
        image: The frames that it was predicted for, shape (B, 3, H, W).
    """
    if image.shape[2:] != disparity.shape[2:]:
        image = functional.interpolate(image, disparity.shape[2:], mode="area")
    normalised = disparity / (disparity.mean((2, 3), keepdim=True) + 1e-7)

    def along(axis: int) -> Tensor:
        disparity_gradient = normalised.diff(dim=axis).abs()
        image_gradient = image.diff(dim=axis).abs().mean(1, keepdim=True)
        return (disparity_gradient * (-image_gradient).exp()).mean()

    return along(axis=3) + along(axis=2)
