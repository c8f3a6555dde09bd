"""Health checks for pretrained models, which need no labels.

A low loss does not show that the geometry is right: depth can be flat, and a pose network can ignore turns. Each check
has three steps. `health_metrics` and `yaw_moments` measure one batch, `summarise_*` turn the means over all
validation batches into the reported metrics, and `find_*_faults` compare those with thresholds.
"""

import math

import torch
from torch import Tensor

from ppgeo.imaging.camera import FIELD_OF_VIEW_DEGREES
from ppgeo.pose.from_tracks import solved_fraction
from ppgeo.pretrain.losses.ground import GroundPrior, mean_over
from ppgeo.training.sampler import Batch
from ppgeo.training.task import Metrics

MIN_STEPS_TO_JUDGE = 200
"""A model that has trained for fewer steps is not checked."""
MIN_YAW_RMS = 0.003
"""In image widths for each frame pair. With less yaw than this, the footage has no turns to judge rotation by."""
MIN_LOG_DEPTH_DEVIATION = 0.05
"""Depth has collapsed if its logarithm deviates from its mean by less than this, on average."""
MIN_ROAD_NEARER_FRACTION = 0.7
"""The road just ahead must be nearer than the horizon in at least this fraction of the frames."""
MAX_PIXEL_ASPECT = 2.5
"""The largest factor by which the learnt ratio fx / fy may differ from that of the ingested camera."""
MIN_POSE_YAW_CORRELATION = 0.5
"""The least correlation of the pose network's yaw with the yaw solved from tracks."""
MIN_POSE_YAW_SLOPE = 0.3
"""The least slope of the one against the other. Ideally it is 1."""
MIN_ENCODER_YAW_CORRELATION = 0.3
"""The least such correlation for stage 2's encoder, which sees only one frame."""
MIN_ENCODER_YAW_SLOPE = 0.1
"""The least such slope for stage 2's encoder."""
MAX_BAD_NETWORK_FRACTION = 0.5
"""The largest fraction of a teacher's motion that may come from a pose network that has learnt no rotation."""
NO_ROTATION = "no rotation was learnt by the pose network (train longer, with --recipe guided, on footage with turns)"
"""The only fault that does not always rule a model out as a teacher."""


def yaw_moments(predicted: Tensor, solved: Tensor, weight: Tensor, prefix: str = "") -> Metrics:
    """Return the second moments of two yaws, which can be averaged over batches for `summarise_yaw`.

    The moments are about zero, not about the mean, as they would be if each clip also came flipped.

    Args:
        predicted: A network's yaw in view units, shape (B, P).
        solved: The yaw solved from tracks, shape (B, P).
        weight: The tracks' confidence, shape (B, P).
        prefix: Put before each name.
    """
    products = {"yaw_predicted": predicted**2, "yaw_solved": solved**2, "yaw_product": predicted * solved}
    return {prefix + name: (value * weight).mean() for name, value in products.items()}


def summarise_yaw(means: dict[str, float], prefix: str = "") -> dict[str, float]:
    """Return the correlation and slope of the predicted yaw against the solved one, or nothing without turns.

    Example:
        >>> summarise_yaw({"yaw_predicted": 1.0, "yaw_solved": 4.0, "yaw_product": 2.0})["yaw_slope"]
        0.5
    """
    predicted_square = means.get(f"{prefix}yaw_predicted", 0.0)
    solved_square = means.get(f"{prefix}yaw_solved", 0.0)
    product = means.get(f"{prefix}yaw_product", 0.0)
    if solved_square < MIN_YAW_RMS**2:
        return {}
    return {
        f"{prefix}yaw_correlation": product / (math.sqrt(predicted_square * solved_square) + 1e-12),
        f"{prefix}yaw_slope": product / solved_square,
    }


def health_metrics(disparity: Tensor, camera: Tensor, batch: Batch, network_yaw: Tensor, uses_tracks: bool) -> Metrics:
    """Measure the health of a geometry model on one batch.

    Args:
        disparity: The depth network's output, shape (B, 1, H, W).
        camera: The model's cameras, shape (B, 4).
        batch: The clips that they were predicted for.
        network_yaw: The pose network's own yaw in view units, shape (B, T - 1).
        uses_tracks: Whether the model prefers the motion solved from tracks to the pose network's.

    Returns:
        The `yaw_moments` of the pose network, and these means over the batch:

        network_share: The fraction of the motion that comes from the pose network rather than from tracks.
        depth_spread: The mean absolute deviation of log depth within a frame.
        road_nearer_share: The fraction of frames in which the road just ahead is nearer than the horizon.
        field_of_view: Horizontal, in degrees.
        pixel_stretch: The factor, at least 1, by which fx / fy differs from that of the ingested camera.
    """
    ground = GroundPrior(disparity, batch)
    solved_yaw = batch["guide"][..., 1]
    frame_mean = mean_over(ground.log_inverse_depth, ground.mask)
    deviation = (ground.log_inverse_depth - frame_mean[..., None, None]).abs()
    road_is_nearer = ground.road_log_inverse_depth() > ground.horizon_log_inverse_depth()
    ingested_camera = batch["camera"]
    pixel_aspect = camera[:, 0] / camera[:, 1] * ingested_camera[:, 1] / ingested_camera[:, 0]
    return {
        **yaw_moments(network_yaw, solved_yaw, batch["confidence"], "network_"),
        "network_share": 1 - uses_tracks * solved_fraction(batch["confidence"]).mean(),
        "depth_spread": mean_over(deviation, ground.mask).mean(),
        "road_nearer_share": road_is_nearer.float().mean(),
        "field_of_view": torch.rad2deg(2 * torch.atan(0.5 / camera[:, 0])).mean(),
        "pixel_stretch": pixel_aspect.log().abs().exp().mean(),
    }


def summarise_health(means: dict[str, float]) -> dict[str, float]:
    """Return the health metrics to report, given the means of `health_metrics` over all batches."""
    names = ("network_share", "depth_spread", "road_nearer_share", "field_of_view", "pixel_stretch")
    return summarise_yaw(means, "network_") | {name: means[name] for name in names if name in means}


def find_geometry_faults(metrics: dict[str, float]) -> list[str]:
    """Return what is wrong with a stage-1 model, and what to try, given its validation metrics."""
    faults = []
    if metrics["depth_spread"] < MIN_LOG_DEPTH_DEVIATION:
        faults.append("depth has collapsed to a constant (train longer, with --recipe guided)")
    if metrics["road_nearer_share"] < MIN_ROAD_NEARER_FRACTION:
        faults.append(
            "the road is predicted to be farther away than the horizon "
            "(check the crop and the mask in the ingest report)"
        )
    yaw_correlation = metrics.get("network_yaw_correlation", 1)
    yaw_slope = metrics.get("network_yaw_slope", 1)
    if yaw_correlation < MIN_POSE_YAW_CORRELATION or yaw_slope < MIN_POSE_YAW_SLOPE:
        faults.append(NO_ROTATION)
    narrowest, widest = FIELD_OF_VIEW_DEGREES
    if not narrowest <= metrics["field_of_view"] <= widest or metrics["pixel_stretch"] > MAX_PIXEL_ASPECT:
        faults.append("the learnt focal length is implausible (use --recipe guided, and give ingest a --camera)")
    return faults


def find_teacher_faults(metrics: dict[str, float]) -> list[str]:
    """Return those faults of a stage-1 model that would mislead stage 2.

    A poor pose network does little harm where the model takes its motion from the tracks.
    """
    relies_on_network = metrics["network_share"] > MAX_BAD_NETWORK_FRACTION
    return [fault for fault in find_geometry_faults(metrics) if fault != NO_ROTATION or relies_on_network]


def find_encoder_faults(metrics: dict[str, float]) -> list[str]:
    """Return what is wrong with a stage-2 model, and what to try, given its validation metrics."""
    yaw_correlation = metrics.get("yaw_correlation", 1)
    yaw_slope = metrics.get("yaw_slope", 1)
    if yaw_correlation < MIN_ENCODER_YAW_CORRELATION or yaw_slope < MIN_ENCODER_YAW_SLOPE:
        return ["the encoder does not predict turns (train longer, or on more footage with turns)"]
    return []
