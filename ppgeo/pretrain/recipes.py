"""The two ways to pretrain. They share all code and differ only in these values."""

from dataclasses import dataclass, replace

from ppgeo.pretrain.config import PretrainConfig


@dataclass(frozen=True)
class Recipe:
    prior: bool
    """Start from a straight drive, with one camera for each recording; else predict the camera from the frames."""
    scales: int
    """Depth scales in stage 1's photometric loss."""
    motion_clip: int
    """Frames in a stage-2 sample: the target, the next frame and, if 3, the previous one."""
    track_weight: float
    solved_weight: float
    """Of regressing the motion solved from tracks. Above zero, that motion also drives the warp."""
    ground_weight: float
    imitation_weight: float
    bends: bool
    """Bend the road in stage 2's frames."""
    flips: bool
    jitter: bool
    """Show stage 2 its frame as from a slightly different mount."""
    geometry_lr: float
    motion_lr: float
    cyclic: bool
    averaged: bool
    """Stage 2 gives a running average of its weights."""


GUIDED = Recipe(
    prior=True,
    scales=1,
    motion_clip=2,
    track_weight=0.05,
    solved_weight=10.0,
    ground_weight=0.2,
    imitation_weight=10.0,
    bends=True,
    flips=True,
    jitter=True,
    geometry_lr=6e-4,
    motion_lr=4e-4,
    cyclic=False,
    averaged=True,
)
PAPER = Recipe(
    prior=False,
    scales=4,
    motion_clip=3,
    track_weight=0.0,
    solved_weight=0.0,
    ground_weight=0.0,
    imitation_weight=0.0,
    bends=False,
    flips=False,
    jitter=False,
    geometry_lr=1e-4,
    motion_lr=1e-4,
    cyclic=True,
    averaged=False,
)
_INGREDIENT_FIELDS = {
    "tracks": "track_weight",
    "solved-motion": "solved_weight",
    "prior": "prior",
    "ground": "ground_weight",
    "imitation": "imitation_weight",
    "bends": "bends",
}


def recipe_for(config: PretrainConfig) -> Recipe:
    fields = [_INGREDIENT_FIELDS[ingredient] for ingredient in config.without]
    return replace(GUIDED if config.recipe == "guided" else PAPER, **{name: getattr(PAPER, name) for name in fields})
