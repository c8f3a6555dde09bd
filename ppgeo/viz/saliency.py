"""Where an encoder looks."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import image_size


def eigen_cam(maps: Tensor) -> Array:
    """Eigen-CAM (Muhammad and Yeasin, 2020): feature maps (B, C, h, w) to their first component in 0..1 (B, h, w)."""
    features = maps.detach().float().flatten(2)
    component = torch.linalg.svd(features, full_matrices=False).Vh[:, 0]
    # A singular vector's sign is arbitrary, and would flicker in a video: point it along the activations.
    component = component * torch.where((component * features.norm(dim=1)).sum(1, keepdim=True) < 0, -1, 1)
    return _stretched(component.view(len(maps), *maps.shape[2:]))


def grad_cam(maps: Tensor, gradient: Tensor) -> Array:
    """Grad-CAM (Selvaraju et al., 2017), from feature maps (B, C, h, w) and an output's `gradient` by them.

    Each column weighs the channels by its own gradient. A head that steers reads left and right with opposite signs,
    which one mean over the whole map would cancel.
    """
    return _stretched((maps.detach() * gradient.mean(2, keepdim=True)).sum(1).relu())


def visual_backprop(pyramid: list[Tensor]) -> Array:
    """VisualBackProp (Bojarski et al., 2016): the product of each level's mean activation, at the finest's size."""
    means = [maps.detach().float().abs().mean(1, keepdim=True) for maps in pyramid]
    mask = means[-1]
    for finer in reversed(means[:-1]):
        mask = finer * functional.interpolate(mask, finer.shape[2:], mode="bilinear")
    return _stretched(mask[:, 0])


def _stretched(heat: Tensor) -> Array:
    """Each of (B, h, w) to 0..1."""
    heat = heat - heat.amin((1, 2), keepdim=True)
    return (heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-20)).cpu().numpy()


def with_heat(image: Image, heat: Array) -> Image:
    """`heat` (h, w) in 0..1 over an RGB `image`; red is the most."""
    smooth = cv2.resize(heat, image_size(image)[::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)
    colours = cv2.applyColorMap((255 * smooth).astype(np.uint8), cv2.COLORMAP_TURBO)
    return cv2.addWeighted(image, 0.6, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), 0.4, 0)
