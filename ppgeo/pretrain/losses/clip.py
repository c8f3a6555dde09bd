"""The loss of a batch of clips, for both stages."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ppgeo.pose.rigid import invert
from ppgeo.pretrain.losses.photometric import Views, track_loss, view_synthesis_loss
from ppgeo.training.sampler import Batch
from ppgeo.training.task import Metrics


def target_of(clips: Tensor) -> Tensor:
    """Clips (B, T, ...) are the previous frame if T is 3, then the target, then the next frame."""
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
    """`clips` (B, T, 3, H, W) are the clean frames, `motion` (B, T - 1, 6) is `next_from_current`."""

    def per_source(to_previous: Tensor, to_next: Tensor) -> Tensor:
        return torch.cat([to_previous[:, :-1], to_next[:, -1:]], 1)

    views = Views(
        target_of(clips), per_source(clips[:, :-1], clips), per_source(invert(motion), motion), camera, batch["mask"]
    )
    loss, metrics = view_synthesis_loss(views, disparities, smooth)
    sparse, metrics["track_error_px"] = track_loss(
        views, disparities[0], per_source(batch["tracks"].roll(2, -1), batch["tracks"])
    )
    return loss + track_weight * sparse if track_weight else loss, metrics


def summarise_losses(means: dict[str, float]) -> dict[str, float]:
    ratio = means["photometric"] / max(means["no_motion"], 1e-9)
    return {"loss": means["loss"], "photometric_ratio": ratio} | {
        name: means[name] for name in ("track_error_px", "photometric", "no_motion")
    }
