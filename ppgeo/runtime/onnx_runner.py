"""Running a policy from an ONNX file, without torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, first_line, require, require_extra
from ppgeo.imaging.arrays import Array
from ppgeo.imaging.images import resize
from ppgeo.runtime.runner import Observation, PolicyRunner
from ppgeo.runtime.spec import PolicySpec


class OnnxRunner(PolicyRunner):
    def __init__(self, path: Path) -> None:
        self.session, about = open_onnx(path)
        require(about.get("kind") == "policy", f"{path}: is not a policy; export one from a fine-tuning run")
        self.spec = serialization.load(PolicySpec, about.get("policy"), path)
        self.shapes = {entry.name: entry.shape for entry in self.session.get_inputs()}

    def run(self, observations: Sequence[Observation]) -> Array:
        return np.stack([self._step(moment) for moment in observations])

    def _step(self, moment: Observation) -> Array:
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


def open_onnx(path: Path) -> tuple[Any, serialization.Json]:
    """An inference session, and the description stored with the model."""
    session = start_session(path.read_bytes(), f"{path}: is not a readable ONNX file")
    about = session.get_modelmeta().custom_metadata_map.get(serialization.METADATA_KEY, "{}")
    return session, serialization.parse(about, "model", path)


def start_session(content: bytes, complaint: str) -> Any:
    require_extra("onnx", "onnxruntime")
    import onnxruntime

    try:
        return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise UserError(f"{complaint} ({first_line(error)})") from error
