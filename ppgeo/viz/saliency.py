"""Saliency maps: heatmaps of the parts of an image that an encoder or a policy responds to."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import image_size


def eigen_cam(maps: Tensor) -> Array:
    """Compute Eigen-CAM (Muhammad and Yeasin, 2020): the first principal component of the feature maps.

    Args:
        maps: Feature maps, shape (B, C, h, w).

    Returns:
        Heatmaps in 0..1, shape (B, h, w).
    """
    batch_size, _, height, width = maps.shape
    features = maps.detach().float().flatten(2)
    component = torch.linalg.svd(features, full_matrices=False).Vh[:, 0]
    # A singular vector's sign is arbitrary, and would flicker in a video: point it along the activations.
    alignment = (component * features.norm(dim=1)).sum(1, keepdim=True)
    component = component * torch.where(alignment < 0, -1, 1)
    return _min_max_normalise(component.view(batch_size, height, width))


def grad_cam(maps: Tensor, gradient: Tensor) -> Array:
    """Compute Grad-CAM (Selvaraju et al., 2017), with separate channel weights for each column.

    A head that steers reads left and right with opposite signs, which one mean over the whole map would cancel.

    Args:
        maps: Feature maps, shape (B, C, h, w).
        gradient: The gradient of an output with respect to `maps`, of the same shape.

    Returns:
        Heatmaps in 0..1, shape (B, h, w).
    """
    channel_weights = gradient.mean(2, keepdim=True)
    return _min_max_normalise((maps.detach() * channel_weights).sum(1).relu())


def visual_backprop(pyramid: list[Tensor]) -> Array:
    """Compute VisualBackProp (Bojarski et al., 2016): the product of the mean activations of all levels.

    Args:
        pyramid: Feature maps from the finest level to the coarsest, each of shape (B, C, h, w).

    Returns:
        Heatmaps in 0..1 at the size of the finest level, shape (B, h, w).
    """
    means = [maps.detach().float().abs().mean(1, keepdim=True) for maps in pyramid]
    mask = means[-1]
    for finer in reversed(means[:-1]):
        mask = finer * functional.interpolate(mask, finer.shape[2:], mode="bilinear")
    return _min_max_normalise(mask[:, 0])


def _min_max_normalise(heatmaps: Tensor) -> Array:
    """Scale each of `heatmaps` (B, h, w) to the range 0..1."""
    shifted = heatmaps - heatmaps.amin((1, 2), keepdim=True)
    maximum = shifted.amax((1, 2), keepdim=True).clamp(min=1e-20)
    return (shifted / maximum).cpu().numpy()


def with_heat(image: Image, heatmap: Array) -> Image:
    """Return an RGB image with a heatmap (h, w) in 0..1 resized and blended over it. Red marks the highest values."""
    height, width = image_size(image)
    resized = cv2.resize(heatmap, (width, height), interpolation=cv2.INTER_CUBIC).clip(0, 1)
    colours = cv2.applyColorMap((255 * resized).astype(np.uint8), cv2.COLORMAP_TURBO)
    return cv2.addWeighted(image, 0.6, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), 0.4, 0)
