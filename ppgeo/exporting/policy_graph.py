"""Wraps a policy with its preprocessing, so that the exported ONNX graph takes a raw camera frame."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ppgeo.imaging.images import interpolation
from ppgeo.policy.depth_input import sensor_sample_indices
from ppgeo.policy.model import Policy


class _CropAndResizeAxis(nn.Module):
    """Crops an image's first axis to `crop`, and resizes it to `length` as OpenCV did in training.

    Each output line is a weighted sum of a few input lines. The output is transposed, so that a second such module
    handles the other axis and restores the order.
    """

    indices: Tensor
    weights: Tensor

    def __init__(self, crop: slice, length: int) -> None:
        super().__init__()
        cropped_length = crop.stop - crop.start
        # Resizing an identity matrix reveals OpenCV's weights: one row for each output line.
        identity = np.eye(cropped_length, dtype=np.float32)
        resized = cv2.resize(identity, (cropped_length, length), interpolation=interpolation(cropped_length, length))
        matrix = torch.from_numpy(resized)
        lines_per_output = int((matrix > 0).sum(1).max())
        weights, indices = matrix.topk(lines_per_output)
        self.register_buffer("indices", indices + crop.start)
        self.register_buffer("weights", weights[..., None, None])

    def forward(self, image: Tensor) -> Tensor:
        """Map an image (N, M, 3) to floats (M, length, 3)."""
        lines: Tensor = image.index_select(0, self.indices.flatten()).float().unflatten(0, self.indices.shape)
        return (lines * self.weights).sum(1).transpose(0, 1)


class PolicyGraph(nn.Module):
    """A policy together with its cropping and resizing, for one frame at a time."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        framing = policy.spec.framing
        rows, columns = framing.crop.slices(framing.frame_size)
        height, width = framing.size
        self.resize = nn.Sequential(_CropAndResizeAxis(rows, height), _CropAndResizeAxis(columns, width))
        self.policy = policy
        if policy.spec.sensor_size:
            depth_rows, depth_columns = sensor_sample_indices(framing, policy.spec.sensor_size)
            self.depth_rows = depth_rows.tolist()
            self.depth_columns = depth_columns.tolist()

    def forward(
        self, frame: Tensor, state: Tensor | None = None, depth: Tensor | None = None, memory: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Run the policy on one frame. The names of the arguments are the names of the ONNX file's inputs.

        Args:
            frame: The raw camera frame: uint8 RGB, shape (H, W, 3).
            state: The vehicle's state, shape (S,), if the policy reads any.
            depth: The depth sensor's raw image, shape (h, w), if the policy needs one.
            memory: The head's hidden state, shape (hidden_size,), if it has one.

        Returns:
            The values of `spec.results`, shape (R,); and the next hidden state, if `memory` was given.
        """
        rounded = (self.resize(frame) + 0.5).floor()  # OpenCV gives whole numbers too.
        images = rounded.permute(2, 0, 1)[None] / 255
        if depth is not None:
            depth = depth[self.depth_rows][:, self.depth_columns][None, None]
        state = images.new_zeros(1, 0) if state is None else state[None]
        hidden_state = None if memory is None else memory[None]
        results, next_state = self.policy.forward(images, state, depth, hidden_state)
        if memory is None:
            return (results[0],)
        return results[0], next_state[0]

    def example_inputs(self) -> dict[str, Tensor]:
        """Return a plausible value for each argument of `forward` that this policy needs, by name."""
        spec = self.policy.spec
        inputs = {"frame": torch.randint(256, (*spec.framing.frame_size, 3), dtype=torch.uint8)}
        if spec.state:
            inputs["state"] = torch.tensor([mean + std for mean, std in spec.state.values()]).float()
        if spec.depth and spec.sensor_size:
            height, width = spec.sensor_size
            far_to_near = 1 + torch.linspace(1, 0, height)  # From top to bottom, like a road.
            inputs["depth"] = spec.depth.typical * far_to_near[:, None].repeat(1, width)
        if self.policy.head.hidden_size:
            inputs["memory"] = torch.rand(self.policy.head.hidden_size) - 0.5
        return inputs
