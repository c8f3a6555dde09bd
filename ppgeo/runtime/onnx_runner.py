"""Runs a policy that was exported to ONNX, with onnxruntime and without torch."""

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
    """A policy in an `.onnx` file, run on the CPU one frame at a time."""

    def __init__(self, path: Path) -> None:
        self.session, description = open_onnx(path)
        require(description.get("kind") == "policy", f"{path}: is not a policy; export one from a fine-tuning run")
        self.spec = serialization.load(PolicySpec, description.get("policy"), path)
        self.input_shapes = {entry.name: entry.shape for entry in self.session.get_inputs()}

    def run(self, observations: Sequence[Observation]) -> Array:
        """Return the values of `spec.results` (N, R) for the next N frames of a drive."""
        return np.stack([self._step(observation) for observation in observations])

    def _step(self, observation: Observation) -> Array:
        outputs = self.session.run(None, self._graph_inputs(observation))
        self.hidden_state = outputs[1] if len(outputs) > 1 else None
        return np.asarray(outputs[0])

    def _graph_inputs(self, observation: Observation) -> dict[str, Array]:
        """Return the inputs that the graph has, at their fixed sizes. A missing hidden state or depth is all zeros."""
        available = {
            "frame": resize(observation.image, self.spec.framing.frame_size),
            "state": observation.state,
            "memory": self.hidden_state,
        }
        if self.spec.sensor_size and observation.depth is not None:
            height, width = self.spec.sensor_size
            depth = observation.depth.astype(np.float32)
            available["depth"] = cv2.resize(depth, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        inputs = {}
        for name, shape in self.input_shapes.items():
            value = available.get(name)
            inputs[name] = np.zeros(shape, np.float32) if value is None else value
        return inputs


def open_onnx(path: Path) -> tuple[Any, serialization.Json]:
    """Return an onnxruntime session for an exported model, and the description that is stored with the model."""
    session = start_session(path.read_bytes(), f"{path}: is not a readable ONNX file")
    metadata = session.get_modelmeta().custom_metadata_map
    description = serialization.parse(metadata.get(serialization.METADATA_KEY, "{}"), "model", path)
    return session, description


def start_session(content: bytes, error_message: str) -> Any:
    """Start an onnxruntime session on the CPU for a serialised model, or raise `UserError` with `error_message`."""
    require_extra("onnx", "onnxruntime")
    import onnxruntime

    try:
        return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise UserError(f"{error_message} ({first_line(error)})") from error
