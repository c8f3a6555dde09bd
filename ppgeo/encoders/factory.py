"""Builds an encoder from a source.

A source is whatever a user names to get a model: a run folder, an exported file, another project's checkpoint,
or a timm architecture as `imagenet:NAME` (with ImageNet weights) or `random:NAME` (untrained).
"""

from dataclasses import replace
from typing import Literal, overload

from torch import nn

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.files import StrPath
from ppgeo.core.options import checked
from ppgeo.encoders import small_cnn
from ppgeo.encoders.encoder import (
    DEFAULT_MEAN,
    DEFAULT_STD,
    Encoder,
    EncoderSpec,
    Freeze,
    blank_classifier,
    create_backbone,
)
from ppgeo.encoders.pyramid import FeaturePyramid
from ppgeo.encoders.weights import TIMM_PREFIXES, load_weights, read_model

_BACKBONE_PREFIXES = {"encoder": "", "geometry": "depth.encoder.backbone."}
"""How the backbone's tensor names start in each kind of model file. Other kinds have `encoder.backbone.`."""


@overload
def load_encoder(
    source: StrPath, gray: bool = ..., freeze: Freeze = ..., *, features_only: Literal[False] = ...
) -> Encoder: ...
@overload
def load_encoder(
    source: StrPath, gray: bool = ..., freeze: Freeze = ..., *, features_only: Literal[True]
) -> FeaturePyramid: ...
@checked
def load_encoder(
    source: StrPath, gray: bool = False, freeze: Freeze = "unfrozen", *, features_only: bool = False
) -> Encoder | FeaturePyramid:
    """Load an image encoder.

    Args:
        source: A run folder, an exported file, another project's checkpoint, `imagenet:NAME` or `random:NAME`,
            where NAME is a timm architecture.
        gray: Convert it to take one-channel images, with the same features for a gray image.
        freeze: What training may change: nothing ("frozen"), the stem and the first stage ("partial"),
            or everything ("unfrozen").
        features_only: Return every feature map, as timm does, with their channels and strides in `feature_info`.

    Returns:
        A module in evaluation mode. It takes floats in 0..1 (B, C, H, W), normalises them itself and returns
        the last feature map, or with `features_only` the list of all of them.

    Example:
        >>> import torch
        >>> encoder = load_encoder("random:resnet18", gray=True)
        >>> encoder(torch.rand(1, 1, 64, 96)).shape
        torch.Size([1, 512, 2, 3])
        >>> pyramid = load_encoder("random:resnet18", features_only=True)
        >>> pyramid.feature_info.channels(), pyramid.feature_info.reduction()
        ([64, 64, 128, 256, 512], [2, 4, 8, 16, 32])
    """
    encoder = _timm_encoder(str(source)) if is_timm_source(source) else encoder_from_model(read_model(source))
    if gray:
        encoder.to_gray()
    encoder.freeze(freeze)
    return (FeaturePyramid(encoder) if features_only else encoder).eval()


def fingerprint(network: nn.Module) -> str:
    """Return a hash that tells networks apart by the first values of each tensor, wherever they were loaded from."""
    first_values = [tensor.flatten()[:8].tolist() for tensor in network.state_dict().values()]
    return serialization.digest(first_values)


def default_source(name: str) -> str:
    """Return the source of an architecture's ImageNet weights, or random weights for `small_cnn`, which has none.

    Example:
        >>> default_source("resnet34"), default_source("small_cnn")
        ('imagenet:resnet34', 'random:small_cnn')
    """
    return f"random:{name}" if name == small_cnn.NAME else f"imagenet:{name}"


def is_timm_source(source: StrPath) -> bool:
    """Return whether `source` is `imagenet:NAME` or `random:NAME`, rather than a path."""
    return str(source).startswith(TIMM_PREFIXES)


def encoder_from_model(model: serialization.TensorFile) -> Encoder:
    """Build the single-frame encoder that a model file holds, alone or as part of a depth network or a policy."""
    require("encoder" in model.description, f"{model.path}: has no single-frame encoder, only a pose network")
    encoder = Encoder(model.field("encoder", EncoderSpec))
    recordings = model.description.get("recordings", [])
    encoder.recordings = serialization.load(list[serialization.Json], recordings, model.path)

    prefix = _BACKBONE_PREFIXES.get(model.field("kind", str), "encoder.backbone.")
    weights = serialization.under(prefix, model.tensors)
    extra_names = weights.keys() - encoder.backbone.state_dict().keys()
    if extra_names:  # An export has a classifier too.
        classifier = blank_classifier(encoder.spec, encoder.backbone)
        weights = {name: tensor for name, tensor in weights.items() if name not in classifier}
    load_weights(encoder.backbone, weights, model.path, "encoder")
    return encoder


def for_pretraining(source: str, size: tuple[int, int]) -> Encoder:
    """Load the encoder that pretraining starts from, and record the height and width it will be trained at.

    timm's weights are given ppgeo's own normalisation, and adapt to it within a few steps.
    """
    encoder = load_encoder(source)
    spec = replace(encoder.spec, size=size)
    if is_timm_source(source):
        spec = replace(spec, mean=DEFAULT_MEAN, std=DEFAULT_STD)
    return Encoder(spec, encoder.backbone)


def _timm_encoder(source: str) -> Encoder:
    weights, name = source.split(":", 1)
    return _imagenet_encoder(name) if weights == "imagenet" else Encoder(EncoderSpec(name))


def _imagenet_encoder(name: str) -> Encoder:
    # timm's default ResNet weights are tuned for classification; torchvision's are what the papers start from.
    tagged_name = f"{name}.tv_in1k" if name in ("resnet18", "resnet34") else name
    try:
        backbone = create_backbone(tagged_name, pretrained=True)
    except (OSError, RuntimeError) as error:
        raise UserError(f"imagenet:{name}: its weights could not be downloaded ({first_line(error)})") from error
    architecture = name.partition(".")[0]
    config = backbone.pretrained_cfg
    return Encoder(EncoderSpec(architecture, config["mean"], config["std"]), backbone)
