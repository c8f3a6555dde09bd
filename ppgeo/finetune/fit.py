"""Trains one policy on frames that are already decoded. Both `finetune` and `compare` use it."""

import logging
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ppgeo.core import serialization
from ppgeo.core.hardware import autocast
from ppgeo.encoders.encoder import Encoder
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.data.dataset import FinetuneData
from ppgeo.finetune.data.feature_cache import FeatureCache
from ppgeo.finetune.data.overlap import footage_samples
from ppgeo.finetune.inference import DatasetPredictor
from ppgeo.finetune.metrics import constant_rmse
from ppgeo.finetune.training_setup import select_labelled_rows, training_setup
from ppgeo.finetune.warm_start import start_policy
from ppgeo.imaging.arrays import Array
from ppgeo.policy.fusion import pool
from ppgeo.policy.model import Policy
from ppgeo.runtime.spec import PolicySpec
from ppgeo.training.checkpoint import LAST_NAME, State
from ppgeo.training.loop import train
from ppgeo.training.run_folder import start_accelerator

log = logging.getLogger(__name__)

NOVELTY_FRAMES = 2000
"""The novelty score is fitted to at most this many training frames, and as many validation frames."""


def fit_policy(
    data: FinetuneData,
    encoder: Encoder,
    config: FinetuneConfig,
    folder: Path,
    feature_cache: FeatureCache | None = None,
    earlier: Policy | None = None,
) -> tuple[serialization.Json, State]:
    """Train a policy, or continue from the checkpoint in `folder`.

    Args:
        data: The labelled frames and their split.
        encoder: Becomes part of the policy, so it is changed in place unless it is frozen.
        config: The options.
        folder: Where the checkpoint and the best model are written: the `policy` folder of a run.
        feature_cache: Features from an earlier run with the same encoder and frames, to use again.
        earlier: A trained policy whose head is the starting point, if it fits the new one.

    Returns:
        A summary for the user, and the training loop's final state.
    """
    training_rows, validation_rows = select_labelled_rows(data, config)
    if (folder / LAST_NAME).exists():
        # A run that is continued keeps the outputs and the label statistics that its weights have learnt.
        spec = _read_spec(folder / LAST_NAME)
    else:
        spec = data.spec(training_rows, validation_rows, config.head_kind, config.fusion_kind)
    data = data.with_outputs(spec.outputs)
    if not spec.footage_samples:
        earlier_samples = earlier.spec.footage_samples if earlier else ""
        spec = replace(spec, footage_samples=footage_samples(data.frames, earlier_samples))

    torch.manual_seed(config.seed)
    depth_network = data.depth_network if spec.depth else None
    policy, is_head_continued = start_policy(encoder.freeze(config.freeze), spec, depth_network, earlier)
    trainable = sum(parameter.numel() for parameter in policy.parameters() if parameter.requires_grad)
    total = sum(parameter.numel() for parameter in policy.parameters())
    parameter_counts = f"{trainable:,} of {total:,}"
    log.info("%s: training %s parameters on %d frames", folder.parent, parameter_counts, len(training_rows))

    setup = training_setup(data, policy, config, (training_rows, validation_rows), feature_cache)
    plan = replace(setup.plan, validate_first=is_head_continued)
    state = train(setup.task, setup.training, setup.validation, plan, folder)

    metrics = state.best | {"constant_rmse": constant_rmse(data.frames, validation_rows, spec)}
    best_path = folder / serialization.BEST_NAME
    if start_accelerator().is_main_process and not _read_spec(best_path).novelty:
        predictor = DatasetPredictor(policy, data.frames, setup.feature_cache)
        _add_novelty(predictor, training_rows, validation_rows, metrics, best_path)
    summary = {
        "outputs": spec.outputs,
        "positive_steering": {True: "left", False: "right", None: "unknown"}[spec.positive_left],
        "training_frames": len(training_rows),
        "validation_frames": len(validation_rows),
        "trainable_parameters": trainable,
        "steps": state.step,
        "straight": spec.straight,
        "head": "continued" if is_head_continued else "new",
        "validation": metrics,
        "skipped": data.frames.skipped,
        "stopped_frames": int(data.frames.stopped.sum()),
        "alignment": data.frames.alignment,
    }
    return summary, state


def _read_spec(path: Path) -> PolicySpec:
    return serialization.read_tensors(path, "model", description_only=True).field("policy", PolicySpec)


@torch.no_grad()
def _add_novelty(
    predictor: DatasetPredictor, training_rows: Array, validation_rows: Array, metrics: serialization.Json, path: Path
) -> None:
    """Add a novelty score and the validation `metrics` to the best model, which is stored at `path`.

    The score says how unlike the training frames a new frame is. It depends on the best model's features, so it can
    only be fitted after training.
    """
    policy = predictor.policy
    best = serialization.read_tensors(path, "model")
    policy.load_state_dict(best.tensors)
    training_features, training_brightness = _features_and_brightness(predictor, training_rows)
    validation_features, validation_brightness = _features_and_brightness(predictor, validation_rows)
    policy.fit_novelty(training_features, validation_features, torch.cat([training_brightness, validation_brightness]))
    description = serialization.unstamped(best.description) | policy.describe() | {"validation": metrics}
    serialization.write_tensors(path, "model", description, policy.state_dict())


def _features_and_brightness(predictor: DatasetPredictor, rows: Array) -> tuple[Tensor, Tensor]:
    """Return the pooled encoder features (N, F) and the log brightness (N,) of an even subsample of `rows`."""
    stride = len(rows) // NOVELTY_FRAMES + 1
    features = []
    brightness = []
    with autocast(predictor.device):
        for _, encoded in predictor.encode_rows(rows[::stride]):
            features.append(pool(encoded.maps))
            brightness.append(encoded.light)
    return torch.cat(features), torch.cat(brightness)
