"""Encoder files for other programs."""

import json
from dataclasses import asdict
from pathlib import Path

import torch

from ppgeo import stored
from ppgeo.encoders.encoder import Encoder, create_backbone
from ppgeo.errors import require
from ppgeo.files import atomic


def describe(encoder: Encoder) -> stored.Json:
    return {
        "kind": "encoder",
        "encoder": asdict(encoder.spec),
        "input": f"{'RGB' if encoder.spec.channels == 3 else 'gray'} floats in 0..1, then (x - mean) / std",
        "recordings": encoder.recordings,
    }


def save_safetensors(encoder: Encoder, path: Path) -> None:
    stored.write_tensors(path, "model", describe(encoder), encoder.backbone.state_dict())


def save_state_dict(encoder: Encoder, path: Path) -> None:
    """A state dict for the whole timm or torchvision model, with a classifier of zeros."""
    require(
        not encoder.spec.border_bias,
        f"{path}: these weights normalise each colour differently, which a plain one-channel state dict "
        "cannot reproduce; export to .safetensors or .onnx",
    )
    state = create_backbone(encoder.spec.name, in_chans=encoder.spec.channels, num_classes=None).state_dict()
    weights = encoder.backbone.state_dict()
    for name, tensor in state.items():
        tensor.copy_(weights[name]) if name in weights else tensor.zero_()
    # PyTorch keeps `_metadata` beside the keys, where a strict load does not mind it.
    state._metadata[stored.METADATA_KEY] = {"json": json.dumps(stored.stamp("model", describe(encoder)))}
    with atomic(path) as partial:
        torch.save(state, partial)
