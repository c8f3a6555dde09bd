"""The pinhole camera on tensors.

A camera (..., 4) is fx, fy, cx, cy and a point is x, y, all as shares of the image's width and
height. The image spans 0..1 from edge to edge, so pixel i has its centre at (i + 0.5) / n.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ppgeo.pose.rigid import to_matrix

NEAREST = 1e-3


def pixel_centres(size: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """x (1, W) and y (H, 1)."""
    y, x = ((torch.arange(count, device=device) + 0.5) / count for count in size)
    return x[None], y[:, None]


def reproject(
    x: Tensor, y: Tensor, inverse_depth: Tensor, source_from_target: Tensor, camera: Tensor
) -> tuple[Tensor, Tensor]:
    """Where target points appear in the source view.

    `source_from_target` is (..., 6) and `camera` (..., 4). `x`, `y` and `inverse_depth` broadcast
    to (..., A, B), as do the results. Points behind the source camera land far outside its image.
    """
    fx, fy, cx, cy = camera[..., None, None, :].unbind(-1)
    ray_x, ray_y = (x - cx) / fx, (y - cy) / fy
    # Dividing the point by its depth leaves the projection as it is, and keeps infinity finite.
    moved_x, moved_y, moved_z = (
        torch.addcmul(row[..., 0] * ray_x + (row[..., 1] * ray_y + row[..., 2]), row[..., 3], inverse_depth)
        for row in to_matrix(source_from_target)[..., None, None, :, :].unbind(-2)
    )
    nearness = moved_z.clamp(min=NEAREST).reciprocal()
    return torch.addcmul(cx, fx, moved_x * nearness), torch.addcmul(cy, fy, moved_y * nearness)


def sample(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Bilinear values (B, C, A, N) of `images` (B, C, H, W) at points (B, A, N); the border continues outwards."""
    grid = torch.stack([x, y], -1) * 2 - 1
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def mirror_camera(camera: Tensor) -> Tensor:
    fx, fy, cx, cy = camera.unbind(-1)
    return torch.stack([fx, fy, 1 - cx, cy], -1)


def view_units(camera: Tensor, size: Sequence[int]) -> Tensor:
    """Factors (..., 6) from a motion to the shift it causes in the image, in image widths.

    A network sees how far the picture moves, not the lens that made it move. Predicting in these
    units lets one network serve many cameras, and lets the focal length be learnt beside it.
    """
    across, down = camera[..., 0], camera[..., 1] * size[0] / size[1]
    one = torch.ones_like(across)
    return torch.stack([down, across, one, across, down, one], -1)


class RecordingCameras(nn.Module):
    """One camera for each recording: ingest's estimate, with a zoom that is learnt unless it was measured."""

    lens: Tensor
    start: Tensor
    learnable: Tensor
    SPEED = 20.0
    """Adam moves a weight by about the learning rate a step, which is too slow for a logarithm."""

    def __init__(self, lens: Sequence[int], start: Sequence[float], learnable: Sequence[bool]) -> None:
        """For each recording: which lens it shares with others, its first zoom, and whether that may change."""
        super().__init__()
        self.log_zoom = nn.Parameter(torch.zeros(max(lens) + 1))
        for name, values in (("lens", lens), ("start", start), ("learnable", learnable)):
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def zoom(self) -> Tensor:
        return self.start * (self.SPEED * self.log_zoom[self.lens] * self.learnable).clamp(-1.2, 1.2).exp()

    def forward(self, ingested: Tensor, recording: Tensor) -> Tensor:
        """Cameras (B, 4) from the `ingested` ones (B, 4) of `recording` (B,)."""
        return torch.cat([ingested[:, :2] * self.zoom()[recording, None], ingested[:, 2:]], 1)


class IntrinsicsNet(nn.Module):
    """PPGeo's camera, predicted from the pose network's features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.focal, self.centre = (nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 2)) for _ in range(2))

    def forward(self, features: Tensor, size: Sequence[int]) -> Tensor:
        """Feature maps (B, C, h, w) of frames of `size` to cameras (B, 4)."""
        pooled = features.mean((2, 3))
        cx, cy = self.centre(pooled).float().sigmoid().unbind(-1)
        # The published centre counts from the middle of the first pixel.
        centre = torch.stack([cx + 0.5 / size[1], cy + 0.5 / size[0]], -1)
        return torch.cat([functional.softplus(self.focal(pooled).float()), centre], -1)
