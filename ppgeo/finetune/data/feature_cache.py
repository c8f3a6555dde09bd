"""A frozen encoder's features, computed once for a few views of each frame."""

import numpy as np
import torch

from ppgeo.core.hardware import to_float
from ppgeo.core.progress import progress
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.inference import InferenceModel
from ppgeo.finetune.data.augment import augment_clips
from ppgeo.finetune.data.frames import LabelledFrames, array_on_disk
from ppgeo.imaging.arrays import Array
from ppgeo.policy.fusion import encode, pool

VIEWS = 4
"""As it is, flipped, varied, and varied and flipped."""
_BLOCK = 32


class FeatureCache:
    def __init__(
        self, encoder: Encoder, frames: LabelledFrames, horizon: float, max_shift: float, device: torch.device
    ) -> None:
        self.encoder, self.frames = InferenceModel(encoder, device), frames
        self.horizon, self.max_shift, self.device = horizon, max_shift, device
        self.keeps_maps = False
        """Set it before the first `fill` to store whole feature maps, in place of pooled ones."""
        self._stored: dict[int, tuple[Array, Array]] = {}
        self._done: set[tuple[int, int]] = set()

    def fill(self, rows: Array, views: list[int]) -> None:
        """Computes `views` of `rows`, in fixed and seeded blocks so that the order of asking is moot.

        Views from `VIEWS` up are varied alike throughout a block, as a head with a memory needs.
        """
        wanted = {(block, view) for block in np.unique(rows // _BLOCK).tolist() for view in views}
        for block, view in progress(sorted(wanted - self._done), "features"):
            place = slice(block * _BLOCK, (block + 1) * _BLOCK)
            images = to_float(torch.tensor(self.frames.images[place], device=self.device))
            shifts = images.new_zeros(len(images))
            if view >= 2:
                torch.manual_seed(block * VIEWS + view)
                varied, shifts = augment_clips(
                    images[None] if view >= VIEWS else images[:, None], self.horizon, self.max_shift
                )
                images = varied.flatten(0, 1)
            with self.encoder.running() as encoder:
                (maps,) = encode(encoder, images.flip(3) if view % 2 else images)
            output = (maps.float() if self.keeps_maps else pool(maps)).cpu().numpy()
            if view not in self._stored:
                count = len(self.frames.times)
                self._stored[view] = array_on_disk((count, *output.shape[1:])), array_on_disk((count,))
            self._stored[view][0][place], self._stored[view][1][place] = output, shifts.flatten().cpu().numpy()
            self._done.add((block, view))

    def read(self, rows: Array, views: Array) -> tuple[Array, Array]:
        """The features (B, T, ...) and sideways shifts (B, T) of windows `rows` (B, T) in `views` (B,)."""
        windows = [[part[window] for part in self._stored[view]] for window, view in zip(rows, views, strict=True)]
        features, shifts = map(np.stack, zip(*windows, strict=True))
        return features, shifts


def views_for(memory: bool, flips: bool, epochs: float) -> list[int]:
    """As many as will each be seen about three times: a short run would spend most of its time on the rest."""
    varied = VIEWS if memory else 2
    views = [0, varied + 1, 1, varied] if flips else [0, varied]
    return sorted(views[: max(1, round(epochs / 3))])
