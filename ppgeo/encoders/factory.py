"""From a SOURCE to an encoder."""

from dataclasses import replace

from torch import nn

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.files import StrPath
from ppgeo.core.options import checked
from ppgeo.encoders import small_cnn
from ppgeo.encoders.encoder import OWN_MEAN, OWN_STD, Encoder, EncoderSpec, Freeze, blank_classifier, create_backbone
from ppgeo.encoders.weights import load_weights, read_model

ENCODER_PREFIXES = {"encoder": "", "geometry": "depth.encoder.backbone."}


@checked
def load_encoder(source: StrPath, gray: bool = False, freeze: Freeze = "unfrozen") -> Encoder:
    """An encoder from a run folder, an exported file, another project's checkpoint, `imagenet:NAME` or `random:NAME`.

    It takes (B, C, H, W) floats in 0..1, normalises them itself and returns the last feature map.
    It starts in evaluation mode.
    """
    if is_timm_source(source):
        scheme, name = str(source).split(":", 1)
        encoder = _pretrained(name) if scheme == "imagenet" else Encoder(EncoderSpec(name))
    else:
        encoder = encoder_from_model(read_model(source))
    return (encoder.to_gray() if gray else encoder).freeze(freeze).eval()


def fingerprint(network: nn.Module) -> str:
    """Tells networks apart by their weights, wherever they came from."""
    return serialization.digest([tensor.flatten()[:8].tolist() for tensor in network.state_dict().values()])


def default_source(name: str) -> str:
    """The SOURCE of a timm model: its ImageNet weights, which only our own small network lacks."""
    return f"{'random' if name == small_cnn.NAME else 'imagenet'}:{name}"


def is_timm_source(source: StrPath) -> bool:
    return str(source).startswith(("imagenet:", "random:"))


def encoder_from_model(model: serialization.TensorFile) -> Encoder:
    require("encoder" in model.description, f"{model.path}: has no single-frame encoder, only a pose network")
    encoder = Encoder(model.field("encoder", EncoderSpec))
    encoder.recordings = serialization.load(
        list[serialization.Json], model.description.get("recordings", []), model.path
    )
    prefix = ENCODER_PREFIXES.get(model.field("kind", str), "encoder.backbone.")
    weights = serialization.under(prefix, model.tensors)
    if weights.keys() - encoder.backbone.state_dict().keys():  # An export has a classifier too.
        classifier = blank_classifier(encoder.spec, encoder.backbone)
        weights = {name: tensor for name, tensor in weights.items() if name not in classifier}
    load_weights(encoder.backbone, weights, model.path, "encoder")
    return encoder


def for_pretraining(source: str, size: tuple[int, int]) -> Encoder:
    """A starting point. ImageNet weights take on our normalisation, and adapt to it within a few steps."""
    encoder = load_encoder(source)
    spec = replace(encoder.spec, mean=OWN_MEAN, std=OWN_STD) if is_timm_source(source) else encoder.spec
    return Encoder(replace(spec, size=size), encoder.backbone)


def _pretrained(name: str) -> Encoder:
    # timm's default ResNet weights are tuned for classification; torchvision's are what the papers start from.
    tagged = f"{name}.tv_in1k" if name in ("resnet18", "resnet34") else name
    try:
        backbone = create_backbone(tagged, pretrained=True)
    except (OSError, RuntimeError) as error:
        raise UserError(f"imagenet:{name}: its weights could not be downloaded ({first_line(error)})") from error
    config = backbone.pretrained_cfg
    return Encoder(EncoderSpec(name.partition(".")[0], config["mean"], config["std"]), backbone)
