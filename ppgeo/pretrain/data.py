"""The clips that a stage trains and validates on, and for how long."""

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

DEFAULT_EPOCHS = {"geometry": 30, "motion": 20}
TIME_SHARES = {"geometry": 0.4, "motion": 0.6}
MAX_VALIDATION_TARGETS = 1500
TIE_MARGIN = 0.04
"""For stage 1 only: depth keeps sharpening after its score has levelled off, where stage 2 can overfit."""


@dataclass(frozen=True)
class StageData:
    training: Samples
    validation: Samples
    plan: Plan
    held_out: bool
    """False if the footage is too short for that, and validation is on training frames."""


def stage_data(stage: str, shards: Shards, config: PretrainConfig, recipe: Recipe) -> StageData:
    length, rate = (3, recipe.geometry_lr) if stage == "geometry" else (recipe.motion_clip, recipe.motion_lr)
    clips, held_out = (Clips(shards, length, validation) for validation in (False, True))
    require(len(clips), f"{shards.name}: has no {length} consecutive frames to train on; ingest more footage")
    samples = math.ceil((config.epochs or DEFAULT_EPOCHS[stage]) * len(clips))
    seconds = config.minutes and 60 * config.minutes * (TIME_SHARES[stage] if config.stage == "both" else 1)
    # Short runs validate on less, and less often, so that it stays a small part of them.
    effort = seconds * 4 if seconds else config.steps or samples / (config.batch_size * config.accumulate)
    checked = held_out if len(held_out) else clips
    stride = math.ceil(len(checked) / min(MAX_VALIDATION_TARGETS, max(24, effort)))
    plan = Plan(
        batch_size=config.batch_size,
        learning_rate=config.learning_rate or rate,
        steps=config.steps,
        samples=None if seconds or config.steps else samples,
        seconds=seconds,
        cyclic=recipe.cyclic,
        averaged=recipe.averaged and stage == "motion",
        validations=int(np.clip(math.sqrt(effort) / 6, 1, 30)),
        tie_margin=TIE_MARGIN if stage == "geometry" else 0,
        checkpoint_every=config.checkpoint_every,
        accumulate=config.accumulate,
        seed=config.seed,
    )
    validation = Samples(math.ceil(len(checked) / stride), lambda indices: checked.read(indices * stride))
    return StageData(Samples(len(clips), clips.read, shards.store.remote), validation, plan, len(held_out) > 0)
