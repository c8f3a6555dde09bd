"""Running a trained policy, from PyTorch weights or from ONNX."""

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
    """Runs in float32, so that what is predicted here is what the exported file does on the vehicle."""

    def __init__(self, policy: Policy) -> None:
        self.device, self.spec = default_device(), policy.spec
        # Early fusion adds to the first convolution's output, which folding would move behind its BatchNorm.
        self.policy = channels_last(
            policy.eval() if policy.fusion.inside_encoder else fold_batch_norm(policy), self.device
        )

    @torch.no_grad()
    def run(self, observations: Sequence[Observation]) -> Array:
        results, self.memory = self.policy.forward(*self.inputs(observations), self.memory)
        return results.cpu().numpy()

    def inputs(self, observations: Sequence[Observation]) -> tuple[Tensor, Tensor, Tensor | None]:
        """The images, state and depth that `Policy` takes."""

        def stack(arrays: list[Array]) -> Tensor:
            return torch.as_tensor(np.stack(arrays), device=self.device)

        framing = self.spec.framing
        images = to_float(stack([framing.apply(moment.image) for moment in observations]))
        depth = (
            stack([frame_reading(framing, moment.depth) for moment in observations]) if self.spec.sensor_size else None
        )
        return images, stack([moment.state for moment in observations]), depth


def load_policy(source: StrPath) -> PolicyRunner:
    """From a fine-tuning run, or a `.safetensors` or `.onnx` export. It has `reset()` and `act(frame)`."""
    path = existing_path(source)
    return OnnxRunner(path) if path.suffix.lower() == ".onnx" else TorchRunner(Policy.from_model(read_model(path)))
