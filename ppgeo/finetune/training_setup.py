"""Builds what the training loop needs to fine-tune a policy: its task, its samples and its schedule."""

import math
from dataclasses import dataclass

import numpy as np

from ppgeo.core.errors import require
from ppgeo.encoders.encoder import Encoder
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.data.augment import max_shift_for
from ppgeo.finetune.data.batches import BatchReader
from ppgeo.finetune.data.dataset import FinetuneData
from ppgeo.finetune.data.feature_cache import FeatureCache, choose_views
from ppgeo.finetune.data.frames import steering_rows
from ppgeo.finetune.data.splits import duration_seconds, take_blocks
from ppgeo.finetune.data.windows import WINDOW_FRAMES
from ppgeo.finetune.task import PolicyTask
from ppgeo.imaging.arrays import Array
from ppgeo.policy.model import Policy
from ppgeo.training.run_folder import start_accelerator
from ppgeo.training.sampler import Samples
from ppgeo.training.task import Plan

MAX_VALIDATIONS = 12
"""A run validates about once an epoch, but at most this often."""
PATIENCE = 6
"""Training stops after this many validations without a new best."""
WEIGHT_DECAY = 0.01
VALIDATION_BLOCK_SECONDS = 1.0
"""`--label-fraction` takes the validation labels in blocks of up to this length."""


@dataclass(frozen=True)
class TrainingSetup:
    """The arguments of the training loop."""

    task: PolicyTask
    training: Samples
    validation: Samples
    plan: Plan
    feature_cache: FeatureCache | None
    """Where the samples get their features. None if they hold images, because the encoder's output changes."""


def select_labelled_rows(data: FinetuneData, config: FinetuneConfig) -> tuple[Array, Array]:
    """Return the training rows and the validation rows that `--label-fraction` keeps."""
    frames = data.frames
    require(
        config.head_kind == "mlp" or not data.has_stills,
        f"--head {config.head_kind}: remembers earlier frames, but the logs hold separate photographs; use mlp",
    )
    training = take_blocks(frames, data.training, config.label_fraction, config.seed)
    steering = frames.labels[steering_rows(frames, training), 0]
    require(
        len(steering) > 1 and np.ptp(steering) > 0,
        f"{data.view.footage.name}: the steering is constant in the {len(training)} frames left to train on; "
        "use more labels",
    )
    validation = take_blocks(frames, data.validation, config.label_fraction, config.seed, VALIDATION_BLOCK_SECONDS)
    return training, validation


def make_feature_cache(data: FinetuneData, encoder: Encoder) -> FeatureCache:
    """Return an empty cache for the features that `encoder` gives for the frames of `data`."""
    max_shift = max_shift_for(data.positive_left)
    return FeatureCache(encoder, data.frames, data.view.horizon, max_shift, start_accelerator().device)


def training_setup(
    data: FinetuneData,
    policy: Policy,
    config: FinetuneConfig,
    rows: tuple[Array, Array],
    feature_cache: FeatureCache | None = None,
    passes: int = 1,
) -> TrainingSetup:
    """Build the task, the samples and the schedule. If the encoder is frozen, this computes its features.

    Args:
        data: The labelled frames.
        policy: The policy to train.
        config: The options.
        rows: The training rows and the validation rows.
        feature_cache: Features from an earlier run with the same encoder and frames, to use again.
        passes: How often the schedule will be run, as in the rounds of federated training. With more passes, more
            augmented views are worth caching.
    """
    training_rows, validation_rows = rows
    is_recurrent = policy.head.hidden_size > 0
    has_fixed_features = config.freeze == "frozen" and not policy.fusion.inside_encoder
    if has_fixed_features:
        feature_cache = feature_cache or make_feature_cache(data, policy.encoder)
        feature_cache.keeps_maps |= policy.fusion.needs_maps
    else:
        feature_cache = None
    window_length = WINDOW_FRAMES if is_recurrent else 1
    batch_reader = BatchReader(data.frames, window_length, policy.spec.depth is not None, feature_cache)

    steps_per_epoch = len(training_rows) / config.batch_frames
    steps = _count_steps(config, steps_per_epoch, has_fixed_features)
    windows_per_batch = math.ceil(config.batch_frames / window_length)
    plan = Plan(
        windows_per_batch,
        config.learning_rate,
        samples=steps * windows_per_batch,
        weight_decay=WEIGHT_DECAY,
        validations=min(MAX_VALIDATIONS, math.ceil(steps / steps_per_epoch)),
        patience=PATIENCE,
        tie_margin=tie_margin(duration_seconds(data.frames, validation_rows)),
        checkpoint_every=config.checkpoint_every,
        seed=config.seed,
    )

    views = choose_views(is_recurrent, data.flips, epochs=passes * steps / steps_per_epoch)
    training = batch_reader.for_training(training_rows, views)
    task = PolicyTask(policy, squared_loss=config.loss == "l2", flips=data.flips)
    validation = batch_reader.for_validation(validation_rows)
    return TrainingSetup(task, training, validation, plan, feature_cache)


def _count_steps(config: FinetuneConfig, steps_per_epoch: float, has_fixed_features: bool) -> int:
    """Return the length of the schedule. Without `--epochs`, a small set of labels gets more passes."""
    if config.epochs:
        return math.ceil(config.epochs * steps_per_epoch)
    if has_fixed_features:
        return math.ceil(max(20 * steps_per_epoch, 600))
    # The minimum is counted in batches of 32 frames, so that larger batches do not make the run slower.
    min_steps = min(300, 40 * steps_per_epoch) * 32 / config.batch_frames
    return math.ceil(max(6 * steps_per_epoch, min_steps))


def tie_margin(validation_seconds: float) -> float:
    """Return the fraction by which a later model's loss may exceed the lowest so far, and still count as the best.

    A few seconds of validation labels cannot tell two models apart, so without a margin noise would stop a run early.

    Example:
        >>> tie_margin(validation_seconds=40)
        0.05
    """
    return 2 / max(validation_seconds, 0.1)
