"""Two ways to learn the camera's intrinsics while pretraining.

Both give cameras (B, 4): fx, fy, cx and cy as fractions of the image's width and height.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

LOG_ZOOM_GAIN = 20.0
"""Multiplies the learnt weight. Adam moves that by about the learning rate a step, too slowly for a logarithm."""
MAX_LOG_ZOOM = 1.2
"""Training can change a focal length by a factor of at most e to this power, about 3.3."""


class RecordingCameras(nn.Module):
    """One camera for each recording: ingest's estimate, with a learnt factor ("zoom") on its focal length.

    Args:
        lens: For each recording, the number of its lens. Recordings with the same lens learn one zoom together.
        start: For each recording, its initial zoom.
        learnable: For each recording, whether its zoom may change. It may not if the focal length was measured.
    """

    lens: Tensor
    start: Tensor
    learnable: Tensor

    def __init__(self, lens: Sequence[int], start: Sequence[float], learnable: Sequence[bool]) -> None:
        super().__init__()
        self.log_zoom = nn.Parameter(torch.zeros(max(lens) + 1))
        self.register_buffer("lens", torch.tensor(lens), persistent=False)
        self.register_buffer("start", torch.tensor(start), persistent=False)
        self.register_buffer("learnable", torch.tensor(learnable), persistent=False)

    def zoom(self) -> Tensor:
        """Return the current factor on the focal length of each of the R recordings, shape (R,)."""
        log_change = LOG_ZOOM_GAIN * self.log_zoom[self.lens] * self.learnable
        return self.start * log_change.clamp(-MAX_LOG_ZOOM, MAX_LOG_ZOOM).exp()

    def forward(self, ingested: Tensor, recording: Tensor) -> Tensor:
        """Return the learnt cameras of a batch, shape (B, 4).

        Args:
            ingested: The cameras that ingest estimated, shape (B, 4).
            recording: The number of each clip's recording, shape (B,).
        """
        focal = ingested[:, :2] * self.zoom()[recording, None]
        centre = ingested[:, 2:]
        return torch.cat([focal, centre], 1)


class IntrinsicsNet(nn.Module):
    """PPGeo's camera model: two small MLPs that predict the intrinsics from the pose encoder's `width` channels."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def mlp() -> nn.Sequential:
            return nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 2))

        self.focal = mlp()
        self.centre = mlp()

    def forward(self, features: Tensor, size: Sequence[int]) -> Tensor:
        """Predict cameras (B, 4) from the feature maps (B, C, h, w) of frames of `size` (H, W)."""
        height, width = size
        pooled = features.mean((2, 3))
        cx, cy = self.centre(pooled).float().sigmoid().unbind(-1)
        # The published centre counts from the middle of the first pixel, and ours from the image's edge.
        centre = torch.stack([cx + 0.5 / width, cy + 0.5 / height], -1)
        focal = functional.softplus(self.focal(pooled).float())
        return torch.cat([focal, centre], -1)
