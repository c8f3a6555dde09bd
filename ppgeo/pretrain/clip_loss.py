"""The loss of a batch of clips, for both stages."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ppgeo.pose.rigid import invert
from ppgeo.pretrain.losses import Views, track_loss, view_synthesis_loss
from ppgeo.training.order import Batch
from ppgeo.training.task import Metrics


def targets_of(clips: Tensor) -> Tensor:
    """Of frames (B, T, ...), those with a neighbour on each side; of a bare pair, the first."""
    return clips[:, 1:-1] if clips.shape[1] > 2 else clips[:, :1]


def clip_loss(
    batch: Batch,
    clips: Tensor,
    disparities: Sequence[Tensor],
    motion: Tensor,
    camera: Tensor,
    track_weight: float,
    smooth: bool,
) -> tuple[Tensor, Metrics]:
    """`clips` (B, T, 3, H, W) are the clean frames, `motion` (B, T - 1, 6) is `next_from_current`."""

    def per_target(to_previous: Tensor, to_next: Tensor) -> Tensor:
        """Values for each pair (B, T - 1, ...) to values for each target's sources (B * targets, S, ...)."""
        if clips.shape[1] == 2:
            return to_next
        return torch.stack([to_previous[:, :-1], to_next[:, 1:]], 2).flatten(0, 1)

    targets = targets_of(clips)
    views = Views(
        target=targets.flatten(0, 1),
        sources=per_target(clips[:, :-1], clips[:, 1:]),
        source_from_target=per_target(invert(motion), motion),
        camera=camera.repeat_interleave(targets.shape[1], 0),
        mask=batch["mask"].repeat_interleave(targets.shape[1], 0),
    )
    loss, metrics = view_synthesis_loss(views, disparities, smooth)
    sparse, metrics["track_error_px"] = track_loss(
        views, disparities[0], per_target(batch["tracks"].roll(2, -1), batch["tracks"])
    )
    return loss + track_weight * sparse if track_weight else loss, metrics


def summarise_losses(means: dict[str, float]) -> dict[str, float]:
    ratio = means["photometric"] / max(means["no_motion"], 1e-9)
    return {"loss": means["loss"], "photometric_ratio": ratio} | {
        name: means[name] for name in ("track_error_px", "photometric", "no_motion")
    }
