"""The `export` command: writes an encoder, a depth network or a policy as a file for other programs."""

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
from ppgeo.imaging.arrays import Size
from ppgeo.imaging.framing import parse_size
from ppgeo.policy.model import Policy

Part = Literal["encoder", "depth", "policy"]
"""The networks that can be exported from a model."""


@checked
def export(
    source: StrPath,
    out: StrPath,
    gray: bool = False,
    part: Part | None = None,
    size: SizeText | None = None,
    overwrite: bool = False,
) -> serialization.Json:
    """Write an encoder, a depth network or a policy as one file.

    Args:
        source: A run folder, an exported file, another project's checkpoint, `imagenet:NAME` or `random:NAME`.
        out: The file to write: `.safetensors` or `.onnx`, or for an encoder also `.pt` or `.pth`.
        gray: Convert an encoder to take one-channel images.
        part: What to export. By default the policy if `source` is one, or else its encoder.
        size: HEIGHTxWIDTH of the input of an ONNX encoder or depth network. By default the size it was trained at.
        overwrite: Replace `out` if it exists.

    Returns:
        What a program needs to know to use the file, such as an encoder's normalisation or the order of a policy's
        outputs. For ONNX, `difference` is the largest relative difference from PyTorch.
    """
    input_size = parse_size(size) if size else None
    with output_file(out, (".safetensors", ".pt", ".pth", ".onnx"), [source], overwrite) as path:
        return {"out": str(out)} | _export_part(source, path, gray, part, input_size)


def _export_part(source: StrPath, path: Path, gray: bool, part: Part | None, size: Size | None) -> serialization.Json:
    if is_timm_source(source):
        require(part in (None, "encoder"), f"{source}: is only an encoder")
        return _export_encoder(load_encoder(source, gray), path, size)

    model = read_model(source, "geometry" if part == "depth" else None)
    if part is None:
        part = "policy" if model.description.get("kind") == "policy" else "encoder"
    if part == "encoder":
        encoder = encoder_from_model(model)
        if gray:
            encoder.to_gray()
        return _export_encoder(encoder, path, size) | {"from": str(model.path)}

    require(
        path.suffix.lower() in (".safetensors", ".onnx"),
        f"{path}: a {part} is exported as .safetensors or .onnx; see also --part",
    )
    if part == "depth":
        return _export_depth(model, path, gray, size)
    return _export_policy(model, path, gray)


def _export_encoder(encoder: Encoder, path: Path, size: Size | None) -> serialization.Json:
    spec = encoder.spec
    result = {"part": "encoder", "channels": spec.channels} | asdict(spec)
    del result["border_bias"]
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        height, width = size or spec.size or DEFAULT_SIZE
        inputs = {"images": torch.rand(1, spec.channels, height, width)}
        result["difference"] = export_onnx(encoder, inputs, ["features"], describe(encoder), path)
    elif suffix == ".safetensors":
        save_safetensors(encoder, path)
    else:
        save_state_dict(encoder, path)
    return result


class _RelativeDepth(nn.Module):
    """A depth network that returns relative depth at full resolution, rather than disparities at several scales."""

    def __init__(self, network: DepthNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return to_depth(self.network(images)[0])


def _export_depth(model: serialization.TensorFile, path: Path, gray: bool, size: Size | None) -> serialization.Json:
    require(not gray, f"{path}: --gray is for encoders; give the depth network a gray image in all three channels")
    network = DepthNet.from_model(model)
    description = {key: value for key, value in model.description.items() if key not in ("state", "pose_encoder")}
    result: serialization.Json = {"part": "depth"}
    if path.suffix.lower() == ".onnx":
        inputs = {"images": torch.rand(1, 3, *(size or description["size"]))}
        result["difference"] = export_onnx(_RelativeDepth(network), inputs, ["depth"], description, path)
    else:
        serialization.write_tensors(path, "model", description, network.state_dict(prefix="depth."))
    return result


def _export_policy(model: serialization.TensorFile, path: Path, gray: bool) -> serialization.Json:
    policy = Policy.from_model(model)
    require(
        not gray or policy.encoder.spec.channels == 1,
        f"{model.path}: this policy was trained in colour; fine-tune with --gray, or export with --part encoder",
    )
    spec = policy.spec
    result: serialization.Json = {"part": "policy", "outputs": spec.results, "frame_size": spec.framing.frame_size}
    if spec.state:
        result["state"] = list(spec.state)
    validation = model.description.get("validation", {})
    with serialization.reading(model.path):
        result |= warn_if_worse_than_constant(model.path, validation)

    description = policy.describe() | {"validation": validation}
    if path.suffix.lower() == ".onnx":
        graph = PolicyGraph(policy)
        inputs = graph.example_inputs()
        output_names = ["commands", "next_memory"] if "memory" in inputs else ["commands"]
        result["inputs"] = {name: list(example.shape) for name, example in inputs.items()}
        result["difference"] = export_onnx(graph, inputs, output_names, description, path)
    else:
        serialization.write_tensors(path, "model", description, policy.state_dict())
    return result
