"""A frozen encoder's features, computed once for a few views of each frame."""

import tempfile

import numpy as np
import torch

from ppgeo.datasets.arrays import Array
from ppgeo.encoders.encoder import Encoder
from ppgeo.finetune.augment import vary
from ppgeo.finetune.frames import LabelledFrames
from ppgeo.finetune.policy import COLUMNS, encode, pool
from ppgeo.hardware import autocast, channels_last, to_float
from ppgeo.progress import progress

VIEWS = 4
"""As it is, flipped, varied, and varied and flipped."""
_BLOCK = 32


class FeatureBank:
    def __init__(
        self, encoder: Encoder, frames: LabelledFrames, horizon: float, max_shift: float, device: torch.device
    ) -> None:
        self.encoder, self.frames = channels_last(encoder, device).eval(), frames
        self.horizon, self.max_shift, self.device = horizon, max_shift, device
        count = len(frames.labels)
        with tempfile.TemporaryFile() as file:
            self.features = np.memmap(file, np.float32, "w+", shape=(VIEWS, count, encoder.width * COLUMNS))
        self.shifts = np.zeros((VIEWS, count), np.float32)
        self._done: set[tuple[int, int]] = set()

    @torch.no_grad()
    def fill(self, rows: Array, views: int) -> None:
        """Computes the first `views` of `rows`, in fixed and seeded blocks so that the order of asking is moot."""
        wanted = {(block, view) for block in np.unique(rows // _BLOCK).tolist() for view in range(views)}
        for block, view in progress(sorted(wanted - self._done), "features"):
            place = slice(block * _BLOCK, (block + 1) * _BLOCK)
            images = to_float(torch.tensor(self.frames.images[place], device=self.device))
            if view >= 2:
                torch.manual_seed(block * VIEWS + view)
                images, shifts = vary(images, self.horizon, self.max_shift)
                self.shifts[view, place] = shifts.cpu().numpy()
            with autocast(self.device):
                self.features[view, place] = (
                    pool(encode(self.encoder, images.flip(3) if view % 2 else images)).cpu().numpy()
                )
            self._done.add((block, view))
