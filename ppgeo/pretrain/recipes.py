"""The two ways to pretrain, "guided" and "paper". They run the same code, and differ only in these values."""

from dataclasses import dataclass, replace

from ppgeo.pretrain.config import PretrainConfig


@dataclass(frozen=True)
class Recipe:
    """The losses, augmentations and learning rates of both stages."""

    prior: bool
    """Build the guided networks, which start from a straight drive and learn one camera for each recording.
    Otherwise build the published ones, which predict the camera from the frames."""
    scales: int
    """How many resolutions of depth enter stage 1's photometric loss."""
    motion_clip_length: int
    """Frames in a stage-2 clip: the target, the next frame and, if 3, the previous one."""
    track_weight: float
    """The weight of the corner tracks' reprojection error, in both stages."""
    solved_weight: float
    """The weight of the pose network's error against the motion solved from tracks, in stage 1.
    Above zero, the solved motion also drives the warp."""
    ground_weight: float
    """The weight of the loss that keeps objects standing on the road, in stage 1."""
    imitation_weight: float
    """The weight of the encoder's error against stage 1's motion, in stage 2."""
    bends: bool
    """Augment stage 2's frames by curving the road left or right."""
    flips: bool
    """Flip half of the clips horizontally, in both stages."""
    jitter: bool
    """Zoom and shift stage 2's frames, as if the camera were mounted slightly differently."""
    geometry_lr: float
    """The peak learning rate of stage 1."""
    motion_lr: float
    """The peak learning rate of stage 2."""
    cyclic: bool
    """Use the published triangular learning-rate schedule, instead of one warm-up and one decay."""
    averaged: bool
    """Make stage 2's result a running average of its weights."""


GUIDED = Recipe(
    prior=True,
    scales=1,
    motion_clip_length=2,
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
"""The default, which also learns from corner tracks and from how vehicles move."""
PAPER = Recipe(
    prior=False,
    scales=4,
    motion_clip_length=3,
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
"""The published networks and objective (Wu et al., ICLR 2023)."""
_INGREDIENT_FIELDS = {
    "tracks": "track_weight",
    "solved-motion": "solved_weight",
    "prior": "prior",
    "ground": "ground_weight",
    "imitation": "imitation_weight",
    "bends": "bends",
}
"""The field of `Recipe` that each value of `--without` turns off."""


def recipe_for(config: PretrainConfig) -> Recipe:
    """Return the recipe that `config` names, with each ingredient in `config.without` set as in the paper recipe.

    Example:
        >>> recipe = recipe_for(PretrainConfig(without=("ground",)))
        >>> recipe.ground_weight, recipe.track_weight
        (0.0, 0.05)
    """
    recipe = GUIDED if config.recipe == "guided" else PAPER
    fields = [_INGREDIENT_FIELDS[ingredient] for ingredient in config.without]
    paper_values = {field: getattr(PAPER, field) for field in fields}
    return replace(recipe, **paper_values)
