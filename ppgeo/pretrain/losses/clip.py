"""The self-supervised loss of a batch of clips, which both stages use.

A clip is T consecutive frames: the previous frame if T is 3, then the target, then the next frame.
The frames around the target are its "sources", which are warped into it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ppgeo.pose.from_tracks import reverse_tracks
from ppgeo.pose.rigid import invert
from ppgeo.pretrain.losses.photometric import Views, view_synthesis_loss
from ppgeo.pretrain.losses.tracks import track_loss
from ppgeo.training.sampler import Batch
from ppgeo.training.task import Metrics


def target_of(clips: Tensor) -> Tensor:
    """Return the target frames (B, ...) of clips (B, T, ...)."""
    return clips[:, -2]


def clip_loss(
    batch: Batch,
    clips: Tensor,
    disparities: Sequence[Tensor],
    motion: Tensor,
    camera: Tensor,
    track_weight: float,
    smooth: bool,
) -> tuple[Tensor, Metrics]:
    """Return the view-synthesis loss plus the weighted track loss.

    Args:
        batch: Supplies the ego `mask` and the corner `tracks`.
        clips: The frames in 0..1 without colour augmentation, shape (B, T, 3, H, W).
        disparities: Of the target frames, finest first, each of shape (B, 1, h, w).
        motion: `next_from_current` of each pair of frames, shape (B, T - 1, 6).
        camera: Shape (B, 4).
        track_weight: The weight of the track loss. Its error is measured even if this is zero.
        smooth: Add the smoothness loss of the disparities.

    Returns:
        The loss, and the metrics `photometric`, `no_motion` and `track_error_px`.
    """
    views = Views(
        target=target_of(clips),
        sources=_per_source(clips[:, :-1], clips),
        source_from_target=_per_source(invert(motion), motion),
        camera=camera,
        mask=batch["mask"],
    )
    loss, metrics = view_synthesis_loss(views, disparities, smooth)
    tracks_from_target = _per_source(reverse_tracks(batch["tracks"]), batch["tracks"])
    reprojection_loss, metrics["track_error_px"] = track_loss(views, disparities[0], tracks_from_target)
    if track_weight:
        loss = loss + track_weight * reprojection_loss
    return loss, metrics


def _per_source(backwards: Tensor, forwards: Tensor) -> Tensor:
    """Pick one value for each source frame, shape (B, T - 1, ...).

    The last pair leads forwards from the target to the next frame. An earlier pair leads backwards from it.
    """
    return torch.cat([backwards[:, :-1], forwards[:, -1:]], 1)


def summarise_losses(means: dict[str, float]) -> dict[str, float]:
    """Return the loss metrics to report, given their means over all batches.

    This adds `photometric_ratio`, the error with warping over that without. At 1, warping is no better than
    assuming that the camera stands still.
    """
    return {
        "loss": means["loss"],
        "photometric_ratio": means["photometric"] / max(means["no_motion"], 1e-9),
        "track_error_px": means["track_error_px"],
        "photometric": means["photometric"],
        "no_motion": means["no_motion"],
    }
