"""Writes a module as one ONNX file, checked against PyTorch, and opens such files."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, first_line, require, require_extra
from ppgeo.core.files import atomic
from ppgeo.runtime.onnx_runner import start_session

TOLERANCE = 1e-3
"""The largest difference from PyTorch, relative to the largest output."""


def export_onnx(
    module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], about: serialization.Json, path: Path
) -> float:
    """`inputs` are examples of the module's arguments. Returns the relative difference from PyTorch."""
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    module = module.cpu().eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            program = torch.onnx.export(
                module, kwargs=inputs, input_names=list(inputs), output_names=outputs, verbose=False
            )
        except torch.onnx.OnnxExporterError as error:
            cause = first_line(error.__cause__ or error)
            raise UserError(f"{path}: not written, as ONNX cannot express this model ({cause})") from error
        assert program is not None
        # Not the traced inputs, which a wrongly folded graph would still get right.
        probes = {name: example.flip(-2) if example.ndim > 1 else example / 2 for name, example in inputs.items()}
        expected = module(**probes)
    # The exporter notes a stack trace on each node, with this computer's paths in it.
    ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props[serialization.METADATA_KEY] = json.dumps(serialization.stamp("model", about))
    content = program.model_proto.SerializeToString()
    session = start_session(content, f"{path}: not written, as onnxruntime cannot run this model")
    found = session.run(None, {name: probe.numpy() for name, probe in probes.items()})
    difference = max(
        float(np.abs(theirs - ours.numpy()).max() / max(ours.abs().max(), 1e-6))
        for theirs, ours in zip(found, expected if isinstance(expected, tuple) else [expected], strict=True)
    )
    require(difference < TOLERANCE, f"{path}: not written, as ONNX differs from PyTorch by {difference:.1e}")
    with atomic(path) as partial:
        partial.write_bytes(content)
    return difference
