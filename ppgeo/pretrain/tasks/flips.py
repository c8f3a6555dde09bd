"""Flip clips horizontally, together with the masks, tracks, motions and cameras that describe them."""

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


def _mirror_travel_point(travel: Tensor) -> Tensor:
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
    "travel": _mirror_travel_point,
}
"""How to flip each entry of a batch. A flip leaves the other entries as they are."""


def random_flip(batch: Batch, probability: float = 0.5) -> Batch:
    """Return a copy of `batch` in which each clip is flipped horizontally with the given probability."""
    frames = batch["frames"]
    is_flipped = chance(len(frames), probability, frames.device)
    result = dict(batch)
    for name, value in batch.items():
        if name in _MIRRORS:
            trailing_axes = [1] * (value.ndim - 1)
            result[name] = torch.where(is_flipped.view(-1, *trailing_axes), _MIRRORS[name](value), value)
    return result
