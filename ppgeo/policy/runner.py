"""Loads a trained policy to run on raw camera frames, and runs it with PyTorch unless it is an ONNX file."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ppgeo.core.files import StrPath, existing_path
from ppgeo.core.hardware import channels_last, default_device, to_float
from ppgeo.core.options import checked
from ppgeo.core.serialization import TensorFile
from ppgeo.encoders.inference import fold_batch_norm
from ppgeo.encoders.weights import read_model
from ppgeo.imaging.arrays import Array
from ppgeo.policy.depth_input import frame_reading
from ppgeo.policy.model import Policy, PolicyFeatures
from ppgeo.runtime.onnx_runner import OnnxRunner
from ppgeo.runtime.runner import Observation, PolicyRunner


class TorchRunner(PolicyRunner):
    """A policy that PyTorch runs, on the device that it is on.

    It runs in float32, so that what is predicted here is what the exported file does on the vehicle.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.spec = policy.spec
        self.device = policy.mean.device

    @classmethod
    def from_model(cls, model: TensorFile) -> Self:
        """Load the policy of a model file, in its fastest form, onto a GPU if there is one."""
        policy = Policy.from_model(model)
        # Early fusion adds to the first convolution's output, which folding would move behind its BatchNorm.
        if not policy.fusion.inside_encoder:
            policy = fold_batch_norm(policy)
        return cls(channels_last(policy, default_device()))

    @torch.no_grad()
    def run(self, observations: Sequence[Observation]) -> Array:
        """Return the values of `spec.results` (N, R) for the next N frames of a drive."""
        images, state, depth = self.inputs(observations)
        return self.run_encoded(self.policy.encode(images, depth), state)

    @torch.no_grad()
    def run_encoded(self, encoded: PolicyFeatures, state: Tensor) -> Array:
        """Like `run`, for N frames that are already encoded, with the vehicle's `state` (N, S)."""
        results, self.hidden_state = self.policy.predict(encoded, state, self.hidden_state)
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


@checked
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
    return TorchRunner.from_model(read_model(path))
