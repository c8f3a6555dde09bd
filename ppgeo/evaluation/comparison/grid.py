"""Lists what a comparison runs: the encoders with their baselines, and the combinations of options."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import fields

import torch

from ppgeo.core.files import StrPath
from ppgeo.core.serialization import Json
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.factory import default_source, fingerprint, load_encoder
from ppgeo.evaluation.config import CompareConfig
from ppgeo.finetune.config import DEFAULT_FUSION, FinetuneConfig, PolicyConfig


def load_encoders(sources: Sequence[StrPath], config: CompareConfig) -> dict[str, Encoder]:
    """Load the encoders at `sources`, and then the baselines for each of their architectures. The keys are sources."""
    encoders = {str(source): _load_seeded(source, config.gray) for source in sources}
    architectures = dict.fromkeys(encoder.spec.name for encoder in encoders.values())
    for baseline, architecture in itertools.product(config.baselines, architectures):
        source = default_source(architecture) if baseline == "imagenet" else f"random:{architecture}"
        if source not in encoders:
            encoders[source] = _load_seeded(source, config.gray)
    return encoders


def _load_seeded(source: StrPath, gray: bool) -> Encoder:
    torch.manual_seed(0)  # A random encoder must be the same one when the study is continued.
    return load_encoder(source, gray)


def common_options(config: CompareConfig) -> Json:
    """Return the options that a comparison passes on to fine-tuning as they are."""
    return {field.name: getattr(config, field.name) for field in fields(PolicyConfig)}


def run_configs(config: CompareConfig) -> Iterator[FinetuneConfig]:
    """Yield the options of each run that an encoder gets.

    Example:
        >>> config = CompareConfig(label_fraction=(0.5, 1.0), seeds=2)
        >>> [(run.label_fraction, run.seed) for run in run_configs(config)]
        [(0.5, 0), (0.5, 1), (1.0, 0), (1.0, 1)]
    """
    default_fusions = ("none", DEFAULT_FUSION) if config.depth else ("none",)
    choices: Json = {
        "freeze": config.freeze,
        "label_fraction": config.label_fraction,
        "head": config.head,
        "fusion": config.fusion or default_fusions,
        "seed": range(config.seed, config.seed + config.seeds),
    }
    for values in itertools.product(*choices.values()):
        chosen = dict(zip(choices, values, strict=True))
        yield FinetuneConfig(**(common_options(config) | chosen))


def run_name(encoder: Encoder, config: FinetuneConfig) -> str:
    """Return the name of a run's folder, such as `3fa85f64-lstm-frozen-0.3-1`.

    It has a hash of the encoder's weights, the head and the fusion unless they are the plain ones, the freezing mode,
    the label fraction and the seed.
    """
    variants = [str(part) for part in (config.head, config.fusion) if part not in ("mlp", "none")]
    parts = [fingerprint(encoder)[:8], *variants, config.freeze, f"{config.label_fraction:g}", str(config.seed)]
    return "-".join(parts)
