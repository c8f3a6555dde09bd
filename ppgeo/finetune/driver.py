"""Running a trained policy, from PyTorch weights or from ONNX."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from ppgeo import stored
from ppgeo.datasets.arrays import Array, Image, Size
from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.images import resize, size_of, to_rgb
from ppgeo.encoders.models import read_model
from ppgeo.encoders.onnx_file import open_onnx
from ppgeo.errors import require
from ppgeo.files import StrPath, existing, new_file, write_csv
from ppgeo.finetune.policy import Policy, PolicySpec
from ppgeo.hardware import channels_last, default_device, to_float
from ppgeo.progress import progress

BATCH = 16


class Driver(ABC):
    spec: PolicySpec

    def reset(self) -> None:  # noqa: B027
        """Call before each drive. A single-frame policy has nothing to forget."""

    def act(self, frame: Image) -> dict[str, float]:
        """Commands in the log's units for a raw uint8 camera frame, RGB (H, W, 3) or gray (H, W)."""
        frame = np.asarray(frame)
        require(
            frame.dtype == np.uint8 and frame.ndim in (2, 3) and frame.shape[2:] in ((), (1,), (3,)),
            f"frame: must be uint8 (H, W, 3) RGB or (H, W) gray, not {frame.dtype} {frame.shape}",
        )
        self.check_shape(size_of(frame), "frame")
        return dict(zip(self.spec.outputs, self.run([to_rgb(np.ascontiguousarray(frame))])[0].tolist(), strict=True))

    def check_shape(self, size: Size, name: str) -> None:
        height, width = self.spec.framing.frame_size
        require(
            self.spec.framing.fits(size),
            f"{name}: is {size[1]}x{size[0]}, but the policy's crop is for frames of the shape {width}x{height}",
        )

    @abstractmethod
    def run(self, frames: Sequence[Image]) -> Array:
        """Raw RGB frames to commands (N, outputs)."""


class TorchDriver(Driver):
    """Runs in float32, so that what is predicted here is what the exported file does on the vehicle."""

    def __init__(self, policy: Policy) -> None:
        self.device, self.spec = default_device(), policy.spec
        self.policy = channels_last(policy.eval(), self.device)

    def run(self, frames: Sequence[Image]) -> Array:
        return self.run_framed(self.to_input(np.stack([self.spec.framing.apply(frame) for frame in frames])))

    def to_input(self, framed: Image) -> torch.Tensor:
        return to_float(torch.tensor(framed, device=self.device))

    @torch.no_grad()
    def run_framed(self, images: torch.Tensor) -> Array:
        return self.policy.forward(images).cpu().numpy()


class OnnxDriver(Driver):
    def __init__(self, path: Path) -> None:
        self.session, about = open_onnx(path)
        with stored.reading(path):
            require(about["kind"] == "policy", f"{path}: is not a policy; export one from a fine-tuning run")
            self.spec = PolicySpec.from_json(about["policy"])

    def run(self, frames: Sequence[Image]) -> Array:
        return np.stack(
            [self.session.run(None, {"frame": resize(frame, self.spec.framing.frame_size)})[0] for frame in frames]
        )


def load_policy(source: StrPath) -> Driver:
    """From a fine-tuning run, or a `.safetensors` or `.onnx` export. It has `reset()` and `act(frame)`."""
    path = existing(source)
    return OnnxDriver(path) if path.suffix.lower() == ".onnx" else TorchDriver(Policy.from_model(read_model(path)))


def predict(policy: StrPath, frames: StrPath, out: StrPath, overwrite: bool = False) -> stored.Json:
    """Writes a CSV with the time and the policy's commands for every frame."""
    path, footage = new_file(out, (".csv",), overwrite), open_footage(frames)
    driver, rows = load_policy(policy), list[list[float]]()
    driver.check_shape(footage.size, footage.name)
    stream = iter(progress(footage.frames(), "predict", unit=" frames"))
    while batch := list(islice(stream, BATCH)):
        rows += np.column_stack(
            [[frame.time for frame in batch], driver.run([frame.image for frame in batch])]
        ).tolist()
    write_csv(path, ("time", *driver.spec.outputs), rows)
    return {"out": str(path), "rows": len(rows), "damaged_frames": footage.damaged}
