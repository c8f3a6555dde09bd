"""Loads a trained policy to run on raw camera frames, and runs it with PyTorch unless it is an ONNX file."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ppgeo.core.files import StrPath, existing_path
from ppgeo.core.hardware import channels_last, default_device, to_float
from ppgeo.encoders.inference import fold_batch_norm
from ppgeo.encoders.weights import read_model
from ppgeo.imaging.arrays import Array
from ppgeo.policy.depth_input import frame_reading
from ppgeo.policy.model import Policy
from ppgeo.runtime.onnx_runner import OnnxRunner
from ppgeo.runtime.runner import Observation, PolicyRunner


class TorchRunner(PolicyRunner):
    """A policy that PyTorch runs, on a GPU if there is one.

    It runs in float32, so that what is predicted here is what the exported file does on the vehicle.
    """

    def __init__(self, policy: Policy) -> None:
        self.device = default_device()
        self.spec = policy.spec
        # Early fusion adds to the first convolution's output, which folding would move behind its BatchNorm.
        policy = policy.eval() if policy.fusion.inside_encoder else fold_batch_norm(policy)
        self.policy = channels_last(policy, self.device)

    @torch.no_grad()
    def run(self, observations: Sequence[Observation]) -> Array:
        """Return the values of `spec.results` (N, R) for the next N frames of a drive."""
        images, state, depth = self.inputs(observations)
        results, self.hidden_state = self.policy.forward(images, state, depth, self.hidden_state)
        return results.cpu().numpy()

    def inputs(self, observations: Sequence[Observation]) -> tuple[Tensor, Tensor, Tensor | None]:
        """Crop, resize and stack raw observations into the images, state and depth that `Policy.forward` takes."""
        framing = self.spec.framing
        images = self._stack([framing.apply(observation.image) for observation in observations])
        state = self._stack([observation.state for observation in observations])
        depth = None
        if self.spec.sensor_size:
            depth = self._stack([frame_reading(framing, observation.depth) for observation in observations])
        return to_float(images), state, depth

    def _stack(self, arrays: list[Array]) -> Tensor:
        return torch.as_tensor(np.stack(arrays), device=self.device)


def load_policy(source: StrPath) -> PolicyRunner:
    """Load a trained policy.

    Args:
        source: The folder of a fine-tuning run, or a policy that was exported as `.safetensors` or `.onnx`.

    Returns:
        A runner. Call its `reset()` before each drive, and its `act(frame)` for each camera frame.
    """
    path = existing_path(source)
    if path.suffix.lower() == ".onnx":
        return OnnxRunner(path)
    return TorchRunner(Policy.from_model(read_model(path)))
