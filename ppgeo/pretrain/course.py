"""The clips that a stage trains and validates on, and for how long."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppgeo.datasets.arrays import Array
from ppgeo.datasets.clips import Shards
from ppgeo.errors import require
from ppgeo.pretrain.config import PretrainConfig
from ppgeo.pretrain.recipes import Recipe
from ppgeo.training.order import Batch, Indices, Samples
from ppgeo.training.run import start_accelerator
from ppgeo.training.task import Plan

DEFAULT_EPOCHS = {"geometry": 30, "motion": 20}
TIME_SHARES = {"geometry": 0.4, "motion": 0.6}
MAX_VALIDATION_TARGETS = 1500
TIE_MARGIN = 0.04
"""For stage 1 only: depth keeps sharpening after its score has levelled off, where stage 2 can overfit."""


@dataclass(frozen=True)
class Course:
    training: Samples
    validation: Samples
    plan: Plan
    held_out: bool
    """False if the footage is too short for that, and validation is on training frames."""
    frames_per_step: int


def course_for(stage: str, shards: Shards, config: PretrainConfig, recipe: Recipe) -> Course:
    length, rate = (3, recipe.geometry_rate) if stage == "geometry" else (recipe.motion_clip, recipe.motion_rate)
    starts, held_out = (shards.clip_starts(length, validation) for validation in (False, True))
    require(len(starts), f"{shards.folder}: has no {length} consecutive frames to train on; ingest more footage")
    frames_per_step = config.batch_size * config.accumulate * start_accelerator().num_processes
    steps = config.steps or math.ceil((config.epochs or DEFAULT_EPOCHS[stage]) * len(starts) / frames_per_step)
    seconds = config.minutes and 60 * config.minutes * (TIME_SHARES[stage] if config.stage == "both" else 1)
    # Short runs validate on less, and less often, so that it stays a small part of them.
    effort = seconds * 4 if seconds else steps
    checked = held_out if len(held_out) else starts
    checked = checked[:: math.ceil(len(checked) / min(MAX_VALIDATION_TARGETS, max(24, effort)))]
    plan = Plan(
        batch_size=config.batch_size,
        learning_rate=config.learning_rate or rate,
        steps=None if seconds else steps,
        seconds=seconds,
        cyclic=recipe.cyclic,
        validations=int(np.clip(math.sqrt(effort) / 6, 1, 30)),
        tie_margin=TIE_MARGIN if stage == "geometry" else 0,
        checkpoint_every=config.checkpoint_every,
        accumulate=config.accumulate,
        seed=config.seed,
    )
    if recipe.favour_turns:
        starts = shards.favouring_turns(starts, length)
    training, validation = (Samples(len(some), partial(_read, shards, some, length)) for some in (starts, checked))
    return Course(training, validation, plan, len(held_out) > 0, frames_per_step)


def _read(shards: Shards, starts: Array, length: int, indices: Indices) -> Batch:
    return shards.read(starts[indices], length)
