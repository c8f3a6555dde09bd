"""Where an encoder looks."""

import cv2
import numpy as np
import torch
from torch import Tensor

from ppgeo.datasets.arrays import Array, Image
from ppgeo.datasets.images import size_of


def eigen_cam(maps: Tensor) -> Array:
    """Eigen-CAM (Muhammad and Yeasin, 2020): feature maps (B, C, h, w) to their first component in 0..1 (B, h, w)."""
    features = maps.detach().float().flatten(2)
    component = torch.linalg.svd(features, full_matrices=False).Vh[:, 0]
    # A singular vector's sign is arbitrary, and would flicker in a video: point it along the activations.
    component = component * torch.where((component * features.norm(dim=1)).sum(1, keepdim=True) < 0, -1, 1)
    component = component - component.amin(1, keepdim=True)
    scaled: Array = (
        (component / component.amax(1, keepdim=True).clamp(min=1e-9)).view(len(maps), *maps.shape[2:]).cpu().numpy()
    )
    return scaled


def with_heat(image: Image, heat: Array) -> Image:
    """`heat` (h, w) in 0..1 over an RGB `image`; red is the most."""
    smooth = cv2.resize(heat, size_of(image)[::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)
    colours = cv2.applyColorMap((255 * smooth).astype(np.uint8), cv2.COLORMAP_TURBO)
    return cv2.addWeighted(image, 0.6, cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), 0.4, 0)
