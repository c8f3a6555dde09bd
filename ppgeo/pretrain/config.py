from typing import Literal

from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require, require_positive
from ppgeo.core.options import Config

Ingredient = Literal["tracks", "solved-motion", "prior", "ground", "imitation", "bends"]


@dataclass(frozen=True)
class PretrainConfig(Config):
    stage: Literal["geometry", "motion", "both"] = "both"
    """geometry: depth, pose and camera. motion: the encoder, taught by this run's geometry or by --init."""
    recipe: Literal["guided", "paper"] = "guided"
    """guided also learns from corner tracks and a driving prior; paper is the published objective."""
    encoder: str | None = None
    """The timm model to pretrain. Default: resnet34, or that of --init."""
    init: str | None = None
    """A SOURCE to start from. Default: ImageNet weights."""
    steps: int | None = None
    """Optimiser steps for each stage."""
    epochs: float | None = None
    """Passes over the footage for each stage. Default: 30, then 20."""
    minutes: float | None = None
    """Training time for all stages together."""
    batch_size: int = 12
    """Target frames in a batch, for each process."""
    accumulate: int = 1
    """Batches in an optimiser step."""
    learning_rate: float | None = None
    """The peak rate. Default: the recipe's."""
    grayscale: float = 0.5
    """The chance that a clip is shown in gray."""
    without: tuple[Ingredient, ...] = ()
    """Ingredients of the guided recipe to leave out, for ablations."""
    trust_teacher: bool = False
    """Run stage 2 even if stage 1 fails its health checks."""
    checkpoint_every: int | None = None
    """Steps between checkpoints. There is always one every five minutes."""
    cache_gb: float = 16.0
    """Disk space for each process's cache of stage 1's outputs, and as much for shards read from a URL."""
    seed: int = 0

    def __post_init__(self) -> None:
        lengths = [length for length in (self.steps, self.epochs, self.minutes) if length is not None]
        require(len(lengths) <= 1, "give only one of --steps, --epochs and --minutes")
        require_positive(self, "steps", "epochs", "minutes", "batch_size", "accumulate", "learning_rate")
        require_positive(self, "checkpoint_every", "cache_gb")
        require(0 <= self.grayscale <= 1, f"--grayscale {self.grayscale}: must be from 0 to 1")
        require(self.seed >= 0, f"--seed {self.seed}: must not be negative")
