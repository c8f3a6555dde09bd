"""Choose the clips that a stage of pretraining trains and validates on, and plan how long it trains."""

import math
from dataclasses import dataclass

import numpy as np

from ppgeo.core.errors import require
from ppgeo.datasets.shards.clips import Clips
from ppgeo.datasets.shards.reader import Shards
from ppgeo.pretrain.config import PretrainConfig
from ppgeo.pretrain.recipes import Recipe
from ppgeo.training.sampler import Samples
from ppgeo.training.task import Plan

GEOMETRY_CLIP_LENGTH = 3
"""Frames in a stage-1 clip: the target and its two neighbours."""
DEFAULT_EPOCHS = {"geometry": 30, "motion": 20}
"""How long each stage trains if the user gives no length."""
TIME_FRACTIONS = {"geometry": 0.4, "motion": 0.6}
"""How `--minutes` is divided when both stages run."""
ASSUMED_STEPS_PER_SECOND = 4
"""Only used to decide how much validation suits a run whose length is a time."""
MIN_VALIDATION_CLIPS = 24
"""Even the shortest run validates on about this many clips, if there are so many."""
MAX_VALIDATION_CLIPS = 1500
"""Even the longest run validates on no more."""
MAX_VALIDATIONS = 30
"""The most times that a stage is validated."""
TIE_MARGIN = 0.04
"""A later stage-1 model counts as the best if its score is within this fraction of the lowest.

Depth keeps sharpening after its score has levelled off. Stage 2 has no margin, because it can overfit.
"""


@dataclass(frozen=True)
class StageData:
    """The training clips, the validation clips and the training plan of one stage."""

    training: Samples
    validation: Samples
    plan: Plan
    held_out: bool
    """False if the footage is too short to hold any out, so that validation is on training frames."""


def stage_data(stage: str, shards: Shards, config: PretrainConfig, recipe: Recipe) -> StageData:
    """Return the clips and the plan for `stage`, which is "geometry" or "motion"."""
    is_geometry = stage == "geometry"
    clip_length = GEOMETRY_CLIP_LENGTH if is_geometry else recipe.motion_clip_length
    training_clips = Clips(shards, clip_length, validation=False)
    held_out_clips = Clips(shards, clip_length, validation=True)
    require(
        len(training_clips), f"{shards.name}: has no {clip_length} consecutive frames to train on; ingest more footage"
    )

    seconds = None
    sample_count = None
    expected_steps: float
    if config.minutes:
        seconds = 60 * config.minutes * (TIME_FRACTIONS[stage] if config.stage == "both" else 1)
        expected_steps = seconds * ASSUMED_STEPS_PER_SECOND
    elif config.steps:
        expected_steps = config.steps
    else:
        epochs = config.epochs or DEFAULT_EPOCHS[stage]
        sample_count = math.ceil(epochs * len(training_clips))
        expected_steps = sample_count / (config.batch_size * config.accumulate)

    # Short runs validate on fewer clips, and less often, so that validation stays a small part of them.
    validation_clip_count = min(MAX_VALIDATION_CLIPS, max(MIN_VALIDATION_CLIPS, expected_steps))
    validations = int(np.clip(math.sqrt(expected_steps) / 6, 1, MAX_VALIDATIONS))
    recipe_lr = recipe.geometry_lr if is_geometry else recipe.motion_lr
    plan = Plan(
        batch_size=config.batch_size,
        learning_rate=config.learning_rate or recipe_lr,
        steps=config.steps,
        samples=sample_count,
        seconds=seconds,
        cyclic=recipe.cyclic,
        averaged=recipe.averaged and not is_geometry,
        validations=validations,
        tie_margin=TIE_MARGIN if is_geometry else 0,
        checkpoint_every=config.checkpoint_every,
        accumulate=config.accumulate,
        seed=config.seed,
    )
    held_out = len(held_out_clips) > 0
    training = Samples(len(training_clips), training_clips.read, shards.store.remote)
    validation = _subsample(held_out_clips if held_out else training_clips, validation_clip_count)
    return StageData(training, validation, plan, held_out)


def _subsample(clips: Clips, count: float) -> Samples:
    """Return about `count` evenly spaced clips."""
    stride = math.ceil(len(clips) / count)
    return Samples(math.ceil(len(clips) / stride), lambda indices: clips.read(indices * stride))
