"""Horizontal flips of clips, with everything that describes them."""

from collections.abc import Callable

import torch
from torch import Tensor

from ppgeo.encoders.augment import chance
from ppgeo.pose.from_tracks import mirror_track_motion
from ppgeo.pose.projection import mirror_camera
from ppgeo.pose.rigid import mirror
from ppgeo.training.sampler import Batch


def _mirror_tracks(tracks: Tensor) -> Tensor:
    first_x, first_y, second_x, second_y = tracks.unbind(-1)
    return torch.stack([1 - first_x, first_y, 1 - second_x, second_y], -1)


def _mirror_travel(travel: Tensor) -> Tensor:
    column, horizon = travel.unbind(-1)
    return torch.stack([1 - column, horizon], -1)


_MIRRORS: dict[str, Callable[[Tensor], Tensor]] = {
    "frames": lambda frames: frames.flip(-2),
    "mask": lambda mask: mask.flip(-1),
    "disparity": lambda disparity: disparity.flip(-1),
    "tracks": _mirror_tracks,
    "guide": mirror_track_motion,
    "motion": mirror,
    "camera": mirror_camera,
    "travel": _mirror_travel,
}


def flip_some(batch: Batch, probability: float = 0.5) -> Batch:
    chosen = chance(len(batch["frames"]), probability, batch["frames"].device)
    return {
        name: torch.where(chosen.view(-1, *[1] * (value.ndim - 1)), _MIRRORS[name](value), value)
        if name in _MIRRORS
        else value
        for name, value in batch.items()
    }
