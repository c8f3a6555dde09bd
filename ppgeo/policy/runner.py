"""Running a trained policy, from PyTorch weights or from ONNX."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ppgeo.core.files import StrPath, existing
from ppgeo.core.hardware import channels_last, default_device, to_float
from ppgeo.encoders.inference import folded
from ppgeo.encoders.weights import read_model
from ppgeo.imaging.arrays import Array
from ppgeo.policy.depth_input import frame_reading
from ppgeo.policy.model import Policy
from ppgeo.runtime.onnx_runner import OnnxDriver
from ppgeo.runtime.runner import Driver, Moment


class TorchDriver(Driver):
    """Runs in float32, so that what is predicted here is what the exported file does on the vehicle."""

    def __init__(self, policy: Policy) -> None:
        self.device, self.spec = default_device(), policy.spec
        # Early fusion adds to the first convolution's output, which folding would move behind its BatchNorm.
        self.policy = channels_last(policy.eval() if policy.fusion.inside_encoder else folded(policy), self.device)

    @torch.no_grad()
    def run(self, moments: Sequence[Moment]) -> Array:
        results, self.memory = self.policy.forward(*self.inputs(moments), self.memory)
        return results.cpu().numpy()

    def inputs(self, moments: Sequence[Moment]) -> tuple[Tensor, Tensor, Tensor | None]:
        """The images, state and depth that `Policy` takes."""

        def stack(arrays: list[Array]) -> Tensor:
            return torch.as_tensor(np.stack(arrays), device=self.device)

        framing = self.spec.framing
        images = to_float(stack([framing.apply(moment.image) for moment in moments]))
        depth = stack([frame_reading(framing, moment.depth) for moment in moments]) if self.spec.sensor_size else None
        return images, stack([moment.state for moment in moments]), depth


def load_policy(source: StrPath) -> Driver:
    """From a fine-tuning run, or a `.safetensors` or `.onnx` export. It has `reset()` and `act(frame)`."""
    path = existing(source)
    return OnnxDriver(path) if path.suffix.lower() == ".onnx" else TorchDriver(Policy.from_model(read_model(path)))
