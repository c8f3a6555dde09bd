"""Converts PyTorch checkpoints to the tensor names and the description that ppgeo's own model files have.

It reads ppgeo's `.pt` exports, the checkpoints of the PPGeo paper, Monodepth2 and ACO, and plain ResNet state dicts.
Other projects' files do not record their architecture, normalisation or image size, so these are inferred from the
tensors' names and from how the files are packaged.
"""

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
from ppgeo.encoders.encoder import DEFAULT_MEAN, DEFAULT_STD, EncoderSpec

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
"""ImageNet's mean and standard deviation for red, green and blue."""

# The height and width that each project trained at, in pixels.
PPGEO_SIZE = (160, 320)
ACO_SIZE = (180, 320)
MONODEPTH2_SIZE = (192, 640)

MAX_ZIP_MEMBER_BYTES = 2 << 30
"""The largest file that is read from a zip archive into memory."""

_MONODEPTH2_FILES = {
    "encoder.pth": "depth_encoder",
    "depth.pth": "depth_decoder",
    "pose_encoder.pth": "pose_encoder",
    "pose.pth": "pose_decoder",
}
"""The network that each of Monodepth2's files holds."""
_CAMERA_NETWORKS = {"fl": "focal", "offset": "centre"}
"""PPGeo's names for the networks that predict the camera's intrinsics, and ours."""
_RESNETS = {(2, False): "resnet18", (6, False): "resnet34", (6, True): "resnet50", (23, True): "resnet101"}
"""The architecture, by the number of blocks in `layer3` and whether they are bottleneck blocks."""
_CLASSIFIER_PREFIX = re.compile(r"(fc|head|classifier)\.")

StateDict = dict[str, Tensor]
Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the standard deviation of each input channel."""


def convert_checkpoint(path: Path, stage: str | None = None) -> serialization.TensorFile:
    """Read a PyTorch checkpoint as if it were one of ppgeo's model files.

    Args:
        path: A checkpoint, a folder of PPGeo or Monodepth2 weights, or a zip archive of Monodepth2 weights.
        stage: "geometry" picks the depth and pose networks from a checkpoint that also holds a stage-2 encoder.
    """
    with serialization.reading(path):
        if monodepth2 := _load_monodepth2(path):
            return _convert_monodepth2(path, monodepth2)
        content = _load_ppgeo_folder(path) if path.is_dir() else _load(path, path)
        return _convert(path, content, stage)


def _convert_monodepth2(path: Path, files: Mapping[str, Mapping[str, Any]]) -> serialization.TensorFile:
    encoder_file = files.get("depth_encoder", {})
    size = MONODEPTH2_SIZE
    if "height" in encoder_file:
        size = (int(encoder_file["height"]), int(encoder_file["width"]))
    networks = {name: _only_tensors(content) for name, content in files.items()}
    return _convert_geometry(path, networks, (DEFAULT_MEAN, DEFAULT_STD), size)


def _convert(path: Path, content: Mapping[str, Any], stage: str | None) -> serialization.TensorFile:
    """Convert any checkpoint but Monodepth2's. The names of its keys tell which project wrote it."""
    if own_metadata := getattr(content, "_metadata", {}).get(serialization.METADATA_KEY):
        description = serialization.parse(own_metadata["json"], "model", path)
        return serialization.TensorFile(path, description, _only_tensors(content))

    # PPGeo's released stage-1 files have a state dict for each encoder and decoder.
    networks = {
        key.removesuffix("_state_dict"): value for key, value in content.items() if key.endswith("coder_state_dict")
    }
    # Its training checkpoints have one state dict, with a prefix for each network.
    state = _only_tensors(content.get("state_dict", content))
    ppgeo_encoder = serialization.under("motionnet.visual_encoder.encoder.", state)
    wants_geometry = stage == "geometry" or not ppgeo_encoder
    if not networks and wants_geometry:
        names = (*_MONODEPTH2_FILES.values(), *_CAMERA_NETWORKS)
        networks = {name: serialization.under(f"model.{name}.", state) for name in names}
    if any(networks.values()):
        return _convert_geometry(path, networks, IMAGENET, PPGEO_SIZE)

    aco_encoder = serialization.under("module.encoder_q.", state)
    weights = ppgeo_encoder or aco_encoder or serialization.under("module.", state) or state
    size = ACO_SIZE if aco_encoder else PPGEO_SIZE
    return _convert_encoder(path, _without_classifier(weights), size, has_geometry=bool(ppgeo_encoder))


def _convert_encoder(
    path: Path, weights: StateDict, size: tuple[int, int], has_geometry: bool
) -> serialization.TensorFile:
    """Describe a ResNet that takes ImageNet's normalisation. With `has_geometry`, its file holds stage 1 as well."""
    spec = EncoderSpec(_resnet_name(weights, path), *IMAGENET, size)
    require(
        weights["conv1.weight"].shape[1] == 3,
        f"{path}: its first layer does not take RGB, and the file does not say how its input is normalised",
    )
    description = {"kind": "encoder", "encoder": asdict(spec), "has_geometry": has_geometry}
    return serialization.TensorFile(path, description, weights)


def _convert_geometry(
    path: Path, networks: Mapping[str, StateDict], normalisation: Normalisation, size: tuple[int, int]
) -> serialization.TensorFile:
    """Convert those of the depth, pose and camera networks that are there into one stage-1 model."""
    mean, std = normalisation
    description: serialization.Json = {
        "kind": "geometry",
        "size": size,
        "guided_depth": False,
        "guided_pose": False,
        "uses_tracks": False,
        "recordings": [],
    }
    tensors: StateDict = {}
    for network, spec_key, input_frames in (("depth", "encoder", 1), ("pose", "pose_encoder", 2)):
        encoder = networks.get(f"{network}_encoder", {})
        weights = _without_classifier(serialization.under("encoder.", encoder))
        if weights:
            spec = EncoderSpec(_resnet_name(weights, path), mean * input_frames, std * input_frames, size)
            description[spec_key] = asdict(spec)
            tensors |= _with_prefix(f"{network}.encoder.backbone.", weights)
    tensors |= _convert_depth_decoder(networks.get("depth_decoder", {}))
    tensors |= _convert_pose_decoder(networks.get("pose_decoder", {}))
    for their_name, our_name in _CAMERA_NETWORKS.items():
        tensors |= _with_prefix(f"cameras.{our_name}.", networks.get(their_name, {}))
    return serialization.TensorFile(path, description, tensors)


def _convert_depth_decoder(weights: StateDict) -> StateDict:
    """Rename a flat list of layers: two for each of five levels, from coarse to fine, and then the output layers."""
    levels = 5
    converted = {}
    for name, tensor in weights.items():
        index = int(name.split(".")[1])
        parameter = name.rsplit(".", 1)[1]
        if index < 2 * levels:
            role = "fuse" if index % 2 else "reduce"
            layer = f"{role}.{levels - 1 - index // 2}"
        else:
            layer = f"heads.{index - 2 * levels}"
        converted[f"depth.decoder.{layer}.{parameter}"] = tensor
    return converted


def _convert_pose_decoder(weights: StateDict) -> StateDict:
    """Rename four convolutions. Ours are numbered 0, 2, 4 and 6, as activations lie between them."""
    converted = {}
    for name, tensor in weights.items():
        _, index, parameter = name.split(".")
        # The last layer predicts two motions of six numbers; only the first was ever used.
        converted[f"pose.head.layers.{2 * int(index)}.{parameter}"] = tensor[:6] if index == "3" else tensor
    return converted


def _load_ppgeo_folder(folder: Path) -> dict[str, Any]:
    """Merge PPGeo's depth and pose checkpoints. One of the two is enough."""
    files = [file for file in (folder / "ppgeo_depth.ckpt", folder / "ppgeo_pose.ckpt") if file.is_file()]
    require(files, f"{folder}: is neither a ppgeo run nor a folder of Monodepth2 or PPGeo weights")
    content: dict[str, Any] = {}
    for file in files:
        content.update(_load(file, file))
    return content


def _load_monodepth2(path: Path) -> dict[str, Mapping[str, Any]]:
    """Load Monodepth2's files by network, or nothing if `path` is not packaged as its weights are.

    Monodepth2 and PPGeo name their tensors alike but normalise images differently. Only the packaging tells them apart.
    """
    if path.name in _MONODEPTH2_FILES:
        path = path.parent
    if path.is_dir():
        files = {network: path / name for name, network in _MONODEPTH2_FILES.items()}
        return {network: _load(file, file) for network, file in files.items() if file.is_file()}
    if path.suffix.lower() != ".zip":
        return {}
    try:
        return _load_monodepth2_zip(path)
    except zipfile.BadZipFile as error:
        raise UserError(f"{path}: is not a readable zip file ({first_line(error)})") from error


def _load_monodepth2_zip(path: Path) -> dict[str, Mapping[str, Any]]:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if Path(member.filename).name in _MONODEPTH2_FILES]
        require(members, f"{path}: holds no Monodepth2 weights (encoder.pth, depth.pth)")
        largest = max(member.file_size for member in members)
        require(largest <= MAX_ZIP_MEMBER_BYTES, f"{path}: holds a file over the limit of 2 GiB")
        files = {}
        for member in members:
            network = _MONODEPTH2_FILES[Path(member.filename).name]
            files[network] = _load(io.BytesIO(archive.read(member)), path)
        return files


def _load(file: Path | io.BytesIO, path: Path) -> Mapping[str, Any]:
    """Load a checkpoint without running any code from it. Errors name `path`."""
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


def _only_tensors(content: Mapping[str, Any]) -> StateDict:
    return {name: value for name, value in content.items() if isinstance(value, Tensor)}


def _with_prefix(prefix: str, weights: StateDict) -> StateDict:
    return {f"{prefix}{name}": tensor for name, tensor in weights.items()}


def _without_classifier(weights: Mapping[str, Tensor]) -> StateDict:
    return {name: tensor for name, tensor in weights.items() if not _CLASSIFIER_PREFIX.match(name)}


def _resnet_name(weights: Mapping[str, Tensor], path: Path) -> str:
    """Return timm's name for the ResNet that these weights belong to."""
    layer3_blocks = {name.split(".")[1] for name in weights if name.startswith("layer3.")}
    has_bottlenecks = "layer1.0.conv3.weight" in weights
    name = _RESNETS.get((len(layer3_blocks), has_bottlenecks))
    if name is None or "conv1.weight" not in weights:
        raise UserError(f"{path}: is not a checkpoint that ppgeo knows (PPGeo, Monodepth2, ACO or a plain ResNet)")
    return name
