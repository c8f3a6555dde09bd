"""PyTorch checkpoints, ours and other projects', translated into our model layout."""

import io
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, first_line, require
from ppgeo.encoders.encoder import OWN_MEAN, OWN_STD, EncoderSpec

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
PPGEO_SIZE, ACO_SIZE = (160, 320), (180, 320)
MAX_ZIP_MEMBER_BYTES = 2 << 30
_MONODEPTH2_FILES = {
    "encoder.pth": "depth_encoder",
    "depth.pth": "depth_decoder",
    "pose_encoder.pth": "pose_encoder",
    "pose.pth": "pose_decoder",
}
_RESNETS = {(2, False): "resnet18", (6, False): "resnet34", (6, True): "resnet50", (23, True): "resnet101"}
_CLASSIFIER = re.compile(r"(fc|head|classifier)\.")

Parts = dict[str, dict[str, Tensor]]


def read_foreign(path: Path, stage: str | None = None) -> serialization.TensorFile:
    """`stage` picks "geometry" from a checkpoint that also holds a stage-2 encoder."""
    with serialization.reading(path):
        if files := _monodepth2_files(path):
            sizes = files.get("depth_encoder", {})
            size = (int(sizes["height"]), int(sizes["width"])) if "height" in sizes else (192, 640)
            return _geometry(path, {name: _tensors(file) for name, file in files.items()}, (OWN_MEAN, OWN_STD), size)
        if path.is_dir():
            pair = [file for file in (path / "ppgeo_depth.ckpt", path / "ppgeo_pose.ckpt") if file.is_file()]
            require(pair, f"{path}: is neither a ppgeo run nor a folder of Monodepth2 or PPGeo weights")
            return _translate(path, {key: value for file in pair for key, value in _load(file, file).items()}, stage)
        return _translate(path, _load(path, path), stage)


def _translate(path: Path, content: Mapping[str, Any], stage: str | None) -> serialization.TensorFile:
    if ours := getattr(content, "_metadata", {}).get(serialization.METADATA_KEY):
        return serialization.TensorFile(path, serialization.parse(ours["json"], "model", path), _tensors(content))
    parts = {
        key.removesuffix("_state_dict"): value for key, value in content.items() if key.endswith("coder_state_dict")
    }
    state = _tensors(content.get("state_dict", content))
    visual = serialization.under("motionnet.visual_encoder.encoder.", state)
    if not parts and not (visual and stage != "geometry"):
        parts = {
            name: serialization.under(f"model.{name}.", state) for name in (*_MONODEPTH2_FILES.values(), "fl", "offset")
        }
    if any(parts.values()):
        return _geometry(path, parts, IMAGENET, PPGEO_SIZE)
    aco = serialization.under("module.encoder_q.", state)
    weights = _without_classifier(visual or aco or serialization.under("module.", state) or state)
    spec = EncoderSpec(_resnet_name(weights, path), *IMAGENET, ACO_SIZE if aco else PPGEO_SIZE)
    require(
        weights["conv1.weight"].shape[1] == 3,
        f"{path}: its first layer does not take RGB, and the file does not say how its input is normalised",
    )
    return serialization.TensorFile(
        path, {"kind": "encoder", "encoder": asdict(spec), "has_geometry": bool(visual)}, weights
    )


def _geometry(
    path: Path, parts: Parts, statistics: tuple[tuple[float, ...], tuple[float, ...]], size: tuple[int, int]
) -> serialization.TensorFile:
    mean, std = statistics
    description: serialization.Json = {
        "kind": "geometry",
        "size": size,
        "guided_depth": False,
        "guided_pose": False,
        "uses_tracks": False,
        "recordings": [],
    }
    tensors: dict[str, Tensor] = {}
    for network, key, frames in (("depth", "encoder", 1), ("pose", "pose_encoder", 2)):
        if weights := _without_classifier(serialization.under("encoder.", parts.get(f"{network}_encoder", {}))):
            description[key] = asdict(EncoderSpec(_resnet_name(weights, path), mean * frames, std * frames, size))
            tensors |= {f"{network}.encoder.backbone.{name}": tensor for name, tensor in weights.items()}
    for name, tensor in parts.get("depth_decoder", {}).items():
        number, kind = int(name.split(".")[1]), name.rsplit(".", 1)[1]
        layer = f"{('reduce', 'fuse')[number % 2]}.{4 - number // 2}" if number < 10 else f"heads.{number - 10}"
        tensors[f"depth.decoder.{layer}.{kind}"] = tensor
    for name, tensor in parts.get("pose_decoder", {}).items():
        _, layer, kind = name.split(".")
        # The last layer predicts two motions; only the first was ever used.
        tensors[f"pose.head.layers.{2 * int(layer)}.{kind}"] = tensor[:6] if layer == "3" else tensor
    for theirs, ours in (("fl", "focal"), ("offset", "centre")):
        tensors |= {f"cameras.{ours}.{name}": tensor for name, tensor in parts.get(theirs, {}).items()}
    return serialization.TensorFile(path, description, tensors)


def _monodepth2_files(path: Path) -> dict[str, Mapping[str, Any]]:
    """By part. Monodepth2 and PPGeo name their tensors alike; only the container tells their statistics apart."""
    if path.name in _MONODEPTH2_FILES:
        path = path.parent
    if path.is_dir():
        return {
            part: _load(path / name, path / name) for name, part in _MONODEPTH2_FILES.items() if (path / name).is_file()
        }
    if path.suffix.lower() != ".zip":
        return {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if Path(member.filename).name in _MONODEPTH2_FILES]
            require(members, f"{path}: holds no Monodepth2 weights (encoder.pth, depth.pth)")
            require(
                all(m.file_size <= MAX_ZIP_MEMBER_BYTES for m in members),
                f"{path}: holds a file over the limit of 2 GiB",
            )
            return {_MONODEPTH2_FILES[Path(m.filename).name]: _load(io.BytesIO(archive.read(m)), path) for m in members}
    except zipfile.BadZipFile as error:
        raise UserError(f"{path}: is not a readable zip file ({first_line(error)})") from error


def _load(file: Path | io.BytesIO, path: Path) -> Mapping[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path}: is not a checkpoint of plain tensors; loading anything else could run code"
        ) from error
    except Exception as error:  # Damage shows up as almost any exception.
        raise UserError(f"{path}: is not a readable checkpoint ({first_line(error)})") from error
    if not isinstance(content, Mapping):
        raise UserError(f"{path}: holds a {type(content).__name__}, not named weights")
    return content


def _tensors(content: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: value for name, value in content.items() if isinstance(value, Tensor)}


def _without_classifier(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in weights.items() if not _CLASSIFIER.match(name)}


def _resnet_name(weights: Mapping[str, Tensor], path: Path) -> str:
    blocks = {name.split(".")[1] for name in weights if name.startswith("layer3.")}
    name = _RESNETS.get((len(blocks), "layer1.0.conv3.weight" in weights))
    if name is None or "conv1.weight" not in weights:
        raise UserError(f"{path}: is not a checkpoint that ppgeo knows (PPGeo, Monodepth2, ACO or a plain ResNet)")
    return name
