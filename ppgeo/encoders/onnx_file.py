"""Writes a module as one ONNX file, checked against PyTorch, and opens such files."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ppgeo import stored
from ppgeo.errors import UserError, first_line, require, require_extra
from ppgeo.files import atomic

TOLERANCE = 1e-3
"""The largest difference from PyTorch, relative to the largest output."""


def export_onnx(module: nn.Module, example: Tensor, names: tuple[str, str], about: stored.Json, path: Path) -> float:
    """`names` are the input's and the output's. Returns the relative difference from PyTorch."""
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    module = module.cpu().eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(module, (example,), input_names=names[:1], output_names=names[1:], verbose=False)
        assert program is not None
        probe = example.flip(-2)  # Not the traced input, which a wrongly folded graph would still get right.
        expected = module(probe).numpy()
    program.model.metadata_props[stored.METADATA_KEY] = json.dumps(stored.stamp("model", about))
    with atomic(path) as partial:
        program.save(partial, external_data=False)
        (found,) = open_onnx(partial)[0].run(None, {names[0]: probe.numpy()})
        difference = float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-6))
        require(difference < TOLERANCE, f"{path}: not written, as ONNX differs from PyTorch by {difference:.1e}")
    return difference


def open_onnx(path: Path) -> tuple[Any, stored.Json]:
    """An inference session, and the description stored with the model."""
    require_extra("onnx", "onnxruntime")
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise UserError(f"{path}: is not a readable ONNX file ({first_line(error)})") from error
    return session, stored.parse(
        session.get_modelmeta().custom_metadata_map.get(stored.METADATA_KEY, "{}"), "model", path
    )
