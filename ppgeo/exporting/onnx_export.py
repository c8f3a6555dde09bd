"""Writes a module as one ONNX file, after checking that onnxruntime gives the same outputs as PyTorch."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, first_line, require, require_extra
from ppgeo.core.files import atomic
from ppgeo.runtime.onnx_runner import start_session

TOLERANCE = 1e-3
"""The largest difference from PyTorch that is accepted, relative to the largest value of each output."""


def export_onnx(
    module: nn.Module, inputs: dict[str, Tensor], output_names: list[str], description: serialization.Json, path: Path
) -> float:
    """Write `module` as an ONNX file, or raise `UserError` and write nothing if it cannot be exported faithfully.

    Args:
        module: The network. It is moved to the CPU and put in evaluation mode.
        inputs: An example of each argument of its `forward`, by name. They fix the graph's input names and shapes.
        output_names: A name for each tensor that it returns.
        description: Stored in the file's metadata.
        path: The file to write.

    Returns:
        The largest relative difference between the outputs of onnxruntime and PyTorch.
    """
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    module = module.cpu().eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = _trace(module, inputs, output_names, path)
        # The check needs other inputs than the traced ones, which a wrongly folded graph would still get right.
        test_inputs = {name: _altered(example) for name, example in inputs.items()}
        expected = module(**test_inputs)
    content = _serialise(program, description)

    session = start_session(content, f"{path}: not written, as onnxruntime cannot run this model")
    difference = _relative_difference(session, test_inputs, expected)
    require(difference < TOLERANCE, f"{path}: not written, as ONNX differs from PyTorch by {difference:.1e}")
    with atomic(path) as partial:
        partial.write_bytes(content)
    return difference


def _trace(module: nn.Module, inputs: dict[str, Tensor], output_names: list[str], path: Path) -> Any:
    """Return the module as an `ONNXProgram`. Errors name `path`."""
    try:
        return torch.onnx.export(
            module, kwargs=inputs, input_names=list(inputs), output_names=output_names, verbose=False
        )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise UserError(f"{path}: not written, as ONNX cannot express this model ({cause})") from error


def _altered(example: Tensor) -> Tensor:
    """Return another valid input of the same shape: an image flipped, or a vector halved."""
    return example.flip(-2) if example.ndim > 1 else example / 2


def _serialise(program: Any, description: serialization.Json) -> bytes:
    """Return the content of the ONNX file, with `description` in its metadata."""
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    # The exporter notes a stack trace on each node, with this computer's paths in it.
    ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props[serialization.METADATA_KEY] = json.dumps(serialization.stamp("model", description))
    content: bytes = program.model_proto.SerializeToString()
    return content


def _relative_difference(session: Any, inputs: dict[str, Tensor], expected: Tensor | tuple[Tensor, ...]) -> float:
    """Run `session` on `inputs`, and return its largest error relative to the largest value of each expected output."""
    onnx_outputs = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
    torch_outputs = expected if isinstance(expected, tuple) else (expected,)
    differences = []
    for onnx_output, torch_output in zip(onnx_outputs, torch_outputs, strict=True):
        error = np.abs(onnx_output - torch_output.numpy()).max()
        magnitude = max(torch_output.abs().max(), 1e-6)
        differences.append(float(error / magnitude))
    return max(differences)
