"""A policy with its crop and resizing inside, for export."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ppgeo.imaging.images import interpolation
from ppgeo.policy.depth_input import sensor_lines
from ppgeo.policy.model import Policy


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


class PolicyGraph(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        framing = policy.spec.framing
        rows, columns = framing.crop.slices(framing.frame_size)
        self.resize = nn.Sequential(_Resample(rows, framing.size[0]), _Resample(columns, framing.size[1]))
        self.policy, sensor = policy, policy.spec.sensor_size
        self.sensor_lines = [lines.tolist() for lines in sensor_lines(framing, sensor)] if sensor else []

    def forward(
        self, frame: Tensor, state: Tensor | None = None, depth: Tensor | None = None, memory: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """A uint8 RGB camera frame (H, W, 3), `state` (S,), the sensor's `depth` (h, w) and `memory` (M,).

        Gives the results (R,), and the next memory if there is one.
        """
        images = (self.resize(frame) + 0.5).floor().permute(2, 0, 1)[None] / 255
        if depth is not None:
            rows, columns = self.sensor_lines
            depth = depth[rows][:, columns][None, None]
        state = images.new_zeros(1, 0) if state is None else state[None]
        results, after = self.policy.forward(images, state, depth, None if memory is None else memory[None])
        return (results[0],) if memory is None else (results[0], after[0])

    def examples(self) -> dict[str, Tensor]:
        """The inputs that this policy takes."""
        spec, width = self.policy.spec, self.policy.head.hidden_size
        inputs = {"frame": torch.randint(256, (*spec.framing.frame_size, 3), dtype=torch.uint8)}
        if spec.state:
            inputs["state"] = torch.tensor([mean + spread for mean, spread in spec.state.values()]).float()
        if spec.depth and spec.sensor_size:
            inputs["depth"] = spec.depth.typical * (1 + torch.linspace(1, 0, spec.sensor_size[0]))[:, None].repeat(
                1, spec.sensor_size[1]
            )
        return inputs | ({"memory": torch.rand(width) - 0.5} if width else {})
