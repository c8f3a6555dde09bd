"""Checks on a geometry model that need no labels. A low loss alone says little."""

import math

import torch
from torch import Tensor

from ppgeo.imaging.camera import FIELD_OF_VIEW_DEGREES
from ppgeo.pose.from_tracks import solved_fraction
from ppgeo.pretrain.losses.ground import Ground, mean_over
from ppgeo.training.sampler import Batch
from ppgeo.training.task import Metrics

MIN_STEPS_TO_JUDGE = 200
MIN_YAW_SPREAD = 0.003
"""In image widths a pair. Below it the footage has no turns to judge rotation by."""
MAX_BAD_NETWORK_SHARE = 0.5
"""The most that a teacher's motion may come from a pose network that has learnt no rotation."""
NO_ROTATION = "no rotation was learnt by the pose network (train longer, with --recipe guided, on footage with turns)"


def yaw_moments(predicted: Tensor, solved: Tensor, weight: Tensor, prefix: str = "") -> Metrics:
    """Means that add up over batches, for comparing two yaws. About zero, as a flipped copy would make them."""
    products = {"yaw_predicted": predicted**2, "yaw_solved": solved**2, "yaw_product": predicted * solved}
    return {prefix + name: (value * weight).mean() for name, value in products.items()}


def yaw_figures(means: dict[str, float], prefix: str = "") -> dict[str, float]:
    predicted, solved, product = (means.get(f"{prefix}yaw_{name}", 0.0) for name in ("predicted", "solved", "product"))
    if solved < MIN_YAW_SPREAD**2:
        return {}
    return {
        f"{prefix}yaw_correlation": product / (math.sqrt(predicted * solved) + 1e-12),
        f"{prefix}yaw_slope": product / solved,
    }


def health_metrics(disparity: Tensor, camera: Tensor, batch: Batch, network_yaw: Tensor, uses_tracks: bool) -> Metrics:
    """Returns the means over a batch from which `health_figures` are made.

    Args:
        disparity: The depth network's output, shape (B, 1, H, W).
        camera: The model's cameras, shape (B, 4).
        batch: The clips that they were predicted for.
        network_yaw: The pose network's own yaw in view units, shape (B, T - 1).
        uses_tracks: Whether the model prefers the motion solved from tracks to the pose network's.
    """
    ground, solved = Ground(disparity, batch), batch["guide"][..., 1]
    nearness, mask = ground.log_nearness, ground.mask
    stretch = camera[:, 0] / camera[:, 1] * batch["camera"][:, 1] / batch["camera"][:, 0]
    return {
        **yaw_moments(network_yaw, solved, batch["confidence"], "network_"),
        "network_share": 1 - uses_tracks * solved_fraction(batch["confidence"]).mean(),
        "depth_spread": mean_over((nearness - mean_over(nearness, mask)[..., None, None]).abs(), mask).mean(),
        "road_nearer_share": (ground.road_level() > ground.horizon_level()).float().mean(),
        "field_of_view": torch.rad2deg(2 * torch.atan(0.5 / camera[:, 0])).mean(),
        "pixel_stretch": stretch.log().abs().exp().mean(),
    }


def health_figures(means: dict[str, float]) -> dict[str, float]:
    names = ("network_share", "depth_spread", "road_nearer_share", "field_of_view", "pixel_stretch")
    return yaw_figures(means, "network_") | {name: means[name] for name in names if name in means}


def find_encoder_faults(figures: dict[str, float]) -> list[str]:
    """The same for stage 2."""
    blind = figures.get("yaw_correlation", 1) < 0.3 or figures.get("yaw_slope", 1) < 0.1
    return ["the encoder does not foresee turns (train longer, or on more footage with bends)"] * blind


def find_faults(figures: dict[str, float]) -> list[str]:
    """What is wrong with a model whose validation gave `figures`, and what to try."""
    low, high = FIELD_OF_VIEW_DEGREES
    checks = {
        "depth has collapsed to a constant (train longer, with --recipe guided)": figures["depth_spread"] < 0.05,
        "the road is farther away than the horizon (check the crop and the mask in the ingest report)": (
            figures["road_nearer_share"] < 0.7
        ),
        NO_ROTATION: figures.get("network_yaw_correlation", 1) < 0.5 or figures.get("network_yaw_slope", 1) < 0.3,
        "the camera is implausible (use --recipe guided, and give ingest a --camera)": (
            not low <= figures["field_of_view"] <= high or figures["pixel_stretch"] > 2.5
        ),
    }
    return [fault for fault, failed in checks.items() if failed]


def find_teacher_faults(figures: dict[str, float]) -> list[str]:
    """Returns those of `find_faults` that would mislead stage 2.

    A poor pose network does little harm where the teacher takes its motion from the tracks.
    """
    relies_on_network = figures["network_share"] > MAX_BAD_NETWORK_SHARE
    return [fault for fault in find_faults(figures) if fault != NO_ROTATION or relies_on_network]
