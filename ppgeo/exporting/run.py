"""Encoders, depth networks and policies as files for other programs."""

from dataclasses import asdict
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.options import SizeText, checked
from ppgeo.core.outputs.file import output_file
from ppgeo.depth.network import DepthNet, to_depth
from ppgeo.encoders.encoder import DEFAULT_SIZE, Encoder
from ppgeo.encoders.export import describe, save_safetensors, save_state_dict
from ppgeo.encoders.factory import encoder_from_model, is_timm_source, load_encoder
from ppgeo.encoders.weights import read_model
from ppgeo.exporting.onnx_export import export_onnx
from ppgeo.exporting.policy_graph import PolicyGraph
from ppgeo.finetune.metrics import warn_if_worse_than_constant
from ppgeo.imaging.framing import parse_size
from ppgeo.policy.model import Policy

Part = Literal["encoder", "depth", "policy"]


@checked
def export(
    source: StrPath,
    out: StrPath,
    gray: bool = False,
    part: Part | None = None,
    size: SizeText | None = None,
    overwrite: bool = False,
) -> serialization.Json:
    """Writes `part` of `source`: by default its policy if it is one, else its encoder."""
    shape = parse_size(size) if size else None
    with output_file(out, (".safetensors", ".pt", ".pth", ".onnx"), [source], overwrite) as path:
        return {"out": str(out)} | _export(source, path, gray, part, shape)


def _export(
    source: StrPath, path: Path, gray: bool, part: Part | None, shape: tuple[int, int] | None
) -> serialization.Json:
    if is_timm_source(source):
        require(part in (None, "encoder"), f"{source}: is only an encoder")
        return _export_encoder(load_encoder(source, gray), path, shape)
    model = read_model(source, "geometry" if part == "depth" else None)
    part = part or ("policy" if model.description.get("kind") == "policy" else "encoder")
    if part == "encoder":
        encoder = encoder_from_model(model)
        return _export_encoder(encoder.to_gray() if gray else encoder, path, shape) | {"from": str(model.path)}
    require(
        path.suffix.lower() in (".safetensors", ".onnx"),
        f"{path}: a {part} is exported as .safetensors or .onnx; see also --part",
    )
    return {"part": part} | (
        _export_depth(model, path, gray, shape) if part == "depth" else _export_policy(model, path, gray)
    )


def _export_encoder(encoder: Encoder, path: Path, size: tuple[int, int] | None) -> serialization.Json:
    result = {"part": "encoder", "channels": encoder.spec.channels} | asdict(encoder.spec)
    del result["border_bias"]
    if path.suffix.lower() == ".onnx":
        example = torch.rand(1, encoder.spec.channels, *(size or encoder.spec.size or DEFAULT_SIZE))
        return result | {"difference": export_onnx(encoder, {"images": example}, ["features"], describe(encoder), path)}
    (save_safetensors if path.suffix.lower() == ".safetensors" else save_state_dict)(encoder, path)
    return result


class _RelativeDepth(nn.Module):
    def __init__(self, network: DepthNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return to_depth(self.network(images)[0])


def _export_depth(
    model: serialization.TensorFile, path: Path, gray: bool, size: tuple[int, int] | None
) -> serialization.Json:
    require(not gray, f"{path}: --gray is for encoders; give the depth network a gray image in all three channels")
    network = DepthNet.from_model(model)
    about = {key: value for key, value in model.description.items() if key not in ("state", "pose_encoder")}
    if path.suffix.lower() == ".onnx":
        example = torch.rand(1, 3, *(size or about["size"]))
        return {"difference": export_onnx(_RelativeDepth(network), {"images": example}, ["depth"], about, path)}
    serialization.write_tensors(path, "model", about, network.state_dict(prefix="depth."))
    return {}


def _export_policy(model: serialization.TensorFile, path: Path, gray: bool) -> serialization.Json:
    policy = Policy.from_model(model)
    require(
        not gray or policy.encoder.spec.channels == 1,
        f"{model.path}: this policy was trained in colour; fine-tune with --gray, or export with --part encoder",
    )
    result: serialization.Json = {"outputs": policy.spec.results, "frame_size": policy.spec.framing.frame_size}
    result |= {"state": list(policy.spec.state)} if policy.spec.state else {}
    about = policy.describe() | {"validation": model.description.get("validation", {})}
    with serialization.reading(model.path):
        result |= warn_if_worse_than_constant(model.path, about["validation"])
    if path.suffix.lower() == ".onnx":
        raw = PolicyGraph(policy)
        inputs = raw.examples()
        outputs = ["commands", *["next_memory"] * ("memory" in inputs)]
        result["inputs"] = {name: list(example.shape) for name, example in inputs.items()}
        return result | {"difference": export_onnx(raw, inputs, outputs, about, path)}
    serialization.write_tensors(path, "model", about, policy.state_dict())
    return result
