"""The pinhole camera on tensors: reproject points between views, and sample images at them.

A camera (..., 4) is fx, fy, cx, cy and a point is x, y, all as fractions of the image's width and height.
The image spans 0..1 from edge to edge, so pixel i of n has its centre at (i + 0.5) / n.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ppgeo.pose.rigid import to_matrix

MIN_DEPTH_RATIO = 1e-3
"""A point's depth in the source view is clamped to this fraction of its depth in the target view."""


def pixel_centres(size: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the coordinates x (1, W) and y (H, 1) of the pixel centres of an image of `size` (H, W).

    Example:
        >>> x, y = pixel_centres((1, 2), torch.device("cpu"))
        >>> x.tolist(), y.tolist()
        ([[0.25, 0.75]], [[0.5]])
    """
    height, width = size
    x = (torch.arange(width, device=device) + 0.5) / width
    y = (torch.arange(height, device=device) + 0.5) / height
    return x[None], y[:, None]


def reproject(
    x: Tensor, y: Tensor, inverse_depth: Tensor, source_from_target: Tensor, camera: Tensor
) -> tuple[Tensor, Tensor]:
    """Return where points of the target view appear in the source view.

    Args:
        x: The points' horizontal positions in the target view, broadcastable to (..., A, B).
        y: Their vertical positions, likewise.
        inverse_depth: Their inverse depth in the target view, likewise.
        source_from_target: The motion between the views, shape (..., 6).
        camera: The camera of both views, shape (..., 4).

    Returns:
        x and y in the source view, shape (..., A, B). Points behind the source camera land far outside its image.
    """
    fx, fy, cx, cy = camera[..., None, None, :].unbind(-1)
    ray_x = (x - cx) / fx
    ray_y = (y - cy) / fy

    def transform(row: Tensor) -> Tensor:
        """Apply one row of [R | t] to (ray_x, ray_y, 1, inverse_depth), which is the point divided by its depth."""
        rotated = row[..., 0] * ray_x + (row[..., 1] * ray_y + row[..., 2])
        return torch.addcmul(rotated, row[..., 3], inverse_depth)

    # Dividing a point by its depth leaves its projection as it is, and keeps points at infinity finite.
    rows = to_matrix(source_from_target)[..., None, None, :, :].unbind(-2)
    moved_x, moved_y, moved_z = map(transform, rows)
    inverse_z = moved_z.clamp(min=MIN_DEPTH_RATIO).reciprocal()
    source_x = torch.addcmul(cx, fx, moved_x * inverse_z)
    source_y = torch.addcmul(cy, fy, moved_y * inverse_z)
    return source_x, source_y


def sample(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Sample images bilinearly. A point outside an image takes the value of the nearest border pixel.

    Args:
        images: Shape (B, C, H, W).
        x: Horizontal positions in 0..1, shape (B, A, N).
        y: Vertical positions in 0..1, shape (B, A, N).

    Returns:
        The values at those points, shape (B, C, A, N).
    """
    grid = torch.stack([x, y], -1) * 2 - 1
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def mirror_camera(camera: Tensor) -> Tensor:
    """Return the camera (..., 4) of horizontally flipped frames."""
    fx, fy, cx, cy = camera.unbind(-1)
    return torch.stack([fx, fy, 1 - cx, cy], -1)


def view_units(camera: Tensor, size: Sequence[int]) -> Tensor:
    """Return the factors (..., 6) that convert a motion to "view units": the shift it causes, in image widths.

    A network sees how far the picture moves, not the lens that made it move. Predicting in these
    units lets one network serve many cameras, and lets the focal length be learnt beside it.

    Args:
        camera: Shape (..., 4).
        size: The image's height and width in pixels.

    Example:
        >>> view_units(torch.tensor([0.5, 1.0, 0.5, 0.5]), (64, 128)).tolist()
        [0.5, 0.5, 1.0, 0.5, 0.5, 1.0]
    """
    height, width = size
    fx = camera[..., 0]
    fy_in_widths = camera[..., 1] * height / width
    one = torch.ones_like(fx)
    # Pitch (rx) and ty shift the picture vertically; yaw (ry) and tx shift it horizontally.
    return torch.stack([fy_in_widths, fx, one, fx, fy_in_widths, one], -1)
