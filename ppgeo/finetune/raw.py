"""A policy with its crop and resizing inside, for export."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ppgeo.datasets.images import interpolation
from ppgeo.finetune.policy import Policy


class _Resample(nn.Module):
    """OpenCV's resizing along the first axis, as a weighted sum of a few lines."""

    lines: Tensor
    weights: Tensor

    def __init__(self, kept: slice, length: int) -> None:
        super().__init__()
        count = kept.stop - kept.start
        # Resizing an identity matrix gives away the weights.
        matrix = torch.from_numpy(
            cv2.resize(np.eye(count, dtype="f4"), (count, length), interpolation=interpolation(count, length))
        )
        weights, lines = matrix.topk(int((matrix > 0).sum(1).max()))
        self.register_buffer("lines", lines + kept.start)
        self.register_buffer("weights", weights[..., None, None])

    def forward(self, image: Tensor) -> Tensor:
        """(N, M, 3) to float (M, length, 3)."""
        picked: Tensor = image.index_select(0, self.lines.flatten()).float().unflatten(0, self.lines.shape)
        return (picked * self.weights).sum(1).transpose(0, 1)


class RawPolicy(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        framing = policy.spec.framing
        rows, columns = framing.crop.slices(framing.frame_size)
        self.resize = nn.Sequential(_Resample(rows, framing.size[0]), _Resample(columns, framing.size[1]))
        self.policy = policy

    def forward(self, frame: Tensor) -> Tensor:
        """A uint8 RGB camera frame (H, W, 3) to commands (outputs,)."""
        return self.policy.forward((self.resize(frame) + 0.5).floor().permute(2, 0, 1)[None] / 255)[0]
