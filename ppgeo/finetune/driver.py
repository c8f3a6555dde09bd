"""Running a trained policy, from PyTorch weights or from ONNX."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from ppgeo import stored
from ppgeo.datasets.arrays import Array, Image, Size
from ppgeo.datasets.images import resize, size_of, to_rgb
from ppgeo.encoders.inference import folded
from ppgeo.encoders.models import read_model
from ppgeo.encoders.onnx_file import open_onnx
from ppgeo.errors import require
from ppgeo.files import StrPath, existing
from ppgeo.finetune.depth_input import frame_reading
from ppgeo.finetune.policy import Policy
from ppgeo.finetune.spec import PolicySpec
from ppgeo.hardware import channels_last, default_device, to_float


class Moment(NamedTuple):
    image: Image
    """A raw RGB frame."""
    state: Array
    """(S,) in the order of the policy's `spec.state`."""
    depth: Array | None
    """The sensor's raw image."""


class Driver(ABC):
    spec: PolicySpec
    memory: Any = None

    def reset(self) -> None:
        """Call before each drive, so that a head with a memory forgets the last."""
        self.memory = None

    def act(
        self, frame: Image, state: Mapping[str, float] | None = None, depth: Array | None = None
    ) -> dict[str, float]:
        """Commands in the log's units, and `novelty`, for a raw uint8 camera frame: RGB (H, W, 3) or gray (H, W).

        A policy that was trained on them also needs the `state` columns by name, and the sensor's `depth` (h, w).
        """
        frame, spec = np.asarray(frame), self.spec
        require(
            frame.dtype == np.uint8 and frame.ndim in (2, 3) and frame.shape[2:] in ((), (1,), (3,)),
            f"frame: must be uint8 (H, W, 3) RGB or (H, W) gray, not {frame.dtype} {frame.shape}",
        )
        self.check_shape(size_of(frame), "frame")
        values = np.array([(state or {}).get(name, np.nan) for name in spec.state], np.float32)
        require(np.isfinite(values).all(), f"state: this policy needs a number for each of {', '.join(spec.state)}")
        require(
            not spec.sensor_size or getattr(depth, "ndim", 0) == 2, "depth: this policy needs its sensor's image (h, w)"
        )
        (results,) = self.run([Moment(to_rgb(np.ascontiguousarray(frame)), values, depth)])
        return dict(zip(spec.results, results.tolist(), strict=True))

    def check_shape(self, size: Size, name: str) -> None:
        height, width = self.spec.framing.frame_size
        require(
            self.spec.framing.fits(size),
            f"{name}: is {size[1]}x{size[0]}, but the policy's crop is for frames of the shape {width}x{height}",
        )

    @abstractmethod
    def run(self, moments: Sequence[Moment]) -> Array:
        """The next moments of a drive to `spec.results` (N, R)."""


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


class OnnxDriver(Driver):
    def __init__(self, path: Path) -> None:
        self.session, about = open_onnx(path)
        require(about.get("kind") == "policy", f"{path}: is not a policy; export one from a fine-tuning run")
        self.spec = stored.load(PolicySpec, about.get("policy"), path)
        self.shapes = {entry.name: entry.shape for entry in self.session.get_inputs()}

    def run(self, moments: Sequence[Moment]) -> Array:
        return np.stack([self._step(moment) for moment in moments])

    def _step(self, moment: Moment) -> Array:
        given = {
            "frame": resize(moment.image, self.spec.framing.frame_size),
            "state": moment.state,
            "memory": self.memory,
        }
        if self.spec.sensor_size and moment.depth is not None:
            size = self.spec.sensor_size[::-1]
            given["depth"] = cv2.resize(moment.depth.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT)
        inputs = {
            name: np.zeros(shape, np.float32) if given.get(name) is None else given[name]
            for name, shape in self.shapes.items()
        }
        results, *memory = self.session.run(None, inputs)
        self.memory = memory[0] if memory else None
        return np.asarray(results)


def load_policy(source: StrPath) -> Driver:
    """From a fine-tuning run, or a `.safetensors` or `.onnx` export. It has `reset()` and `act(frame)`."""
    path = existing(source)
    return OnnxDriver(path) if path.suffix.lower() == ".onnx" else TorchDriver(Policy.from_model(read_model(path)))
