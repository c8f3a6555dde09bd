"""The settings of `ppgeo pretrain`."""

from typing import Literal

from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require, require_positive
from ppgeo.core.options import Config

Ingredient = Literal["tracks", "solved-motion", "prior", "ground", "imitation", "bends"]
"""The additions of the guided recipe that can be left out one by one."""


@dataclass(frozen=True)
class PretrainConfig(Config):
    """Settings for pretraining. Give at most one of `steps`, `epochs` and `minutes`."""

    stage: Literal["geometry", "motion", "both"] = "both"
    """geometry (stage 1) learns depth, camera motion and focal length. motion (stage 2) trains the encoder to predict
    that motion from one frame; it learns from the stage-1 model of this run, or of --init."""
    recipe: Literal["guided", "paper"] = "guided"
    """paper is the published PPGeo method. guided also learns from tracked corners and from how vehicles move."""
    encoder: str | None = None
    """The timm model to pretrain. Default: resnet34, or that of --init."""
    init: str | None = None
    """Weights to start from: a run folder, an exported file, another project's checkpoint, or random:NAME.
    Default: ImageNet weights."""
    steps: int | None = None
    """Optimiser steps for each stage."""
    epochs: float | None = None
    """Passes over the footage for each stage. Default: 30 in stage 1, 20 in stage 2."""
    minutes: float | None = None
    """Training time for all stages together."""
    batch_size: int = 12
    """Clips (a frame with its neighbours) in a batch, for each process."""
    accumulate: int = 1
    """Batches whose gradients are added up for each optimiser step."""
    learning_rate: float | None = None
    """The peak learning rate. Default: the recipe's."""
    grayscale: float = 0.5
    """The probability that a training clip is converted to grayscale."""
    without: tuple[Ingredient, ...] = ()
    """Parts of the guided recipe to leave out, for ablations. tracks: a loss on tracked corners. solved-motion: camera
    motion computed from those corners. prior: starting from a straight drive. ground: a loss that keeps objects on the
    road. imitation: stage 2 copies stage 1's motion. bends: an augmentation that curves the road."""
    trust_teacher: bool = False
    """Run stage 2 even if the stage-1 model that it learns from (its teacher) fails the health checks."""
    checkpoint_every: int | None = None
    """Steps between checkpoints. There is always one every five minutes."""
    cache_gb: float = 16.0
    """Disk space in GB for each process's cache of stage 1's outputs, and as much for shards read from a URL."""
    seed: int = 0
    """Seeds the initial weights, the order of the clips and the augmentation."""

    def __post_init__(self) -> None:
        lengths = [length for length in (self.steps, self.epochs, self.minutes) if length is not None]
        require(len(lengths) <= 1, "give only one of --steps, --epochs and --minutes")
        require_positive(self, "steps", "epochs", "minutes", "batch_size", "accumulate", "learning_rate")
        require_positive(self, "checkpoint_every", "cache_gb")
        require(0 <= self.grayscale <= 1, f"--grayscale {self.grayscale}: must be from 0 to 1")
        require(self.seed >= 0, f"--seed {self.seed}: must not be negative")
