"""Saves an encoder's weights so that ppgeo, timm and torchvision can all load them."""

import io
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import atomic
from ppgeo.encoders.encoder import Encoder, blank_classifier


def describe(encoder: Encoder) -> serialization.Json:
    """Return the description that is stored with an encoder's weights: its architecture and its preprocessing."""
    colour_mode = "RGB" if encoder.spec.channels == 3 else "gray"
    return {
        "kind": "encoder",
        "encoder": asdict(encoder.spec),
        "input": f"{colour_mode} floats in 0..1, then (x - mean) / std",
        "recordings": encoder.recordings,
    }


def save_safetensors(encoder: Encoder, path: Path) -> None:
    """Write a `.safetensors` file for the whole timm model, with a classifier of zeros."""
    serialization.write_tensors(path, "model", describe(encoder), _state_with_classifier(encoder))


def save_state_dict(encoder: Encoder, path: Path) -> None:
    """Write a PyTorch state dict for the whole timm or torchvision model, with a classifier of zeros."""
    require(
        not encoder.spec.border_bias,
        f"{path}: these weights normalise each colour differently, which a plain one-channel state dict "
        "cannot reproduce; export to .safetensors or .onnx",
    )
    state = _state_with_classifier(encoder)
    description = serialization.stamp("model", describe(encoder))
    # PyTorch keeps `_metadata` beside the keys, where a strict load does not mind it.
    state._metadata[serialization.METADATA_KEY] = {"json": json.dumps(description)}
    content = io.BytesIO()  # Writing to a file itself, PyTorch reports a full disk as an internal error.
    torch.save(state, content)
    with atomic(path) as partial:
        partial.write_bytes(content.getbuffer())


def _state_with_classifier(encoder: Encoder) -> Any:
    """Return the backbone's state dict with a classifier of zeros, which a strict load elsewhere asks for."""
    state = encoder.backbone.state_dict()
    state.update(blank_classifier(encoder.spec, encoder.backbone))
    for name, tensor in state.items():
        state[name] = tensor.cpu().contiguous()
    return state
