"""Labelled frames as the training loop's samples."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ppgeo.finetune.data.feature_cache import FeatureCache
from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.finetune.data.windows import Windows
from ppgeo.imaging.arrays import Array
from ppgeo.training.sampler import Batch, Indices, Samples


@dataclass(frozen=True)
class BatchReader:
    frames: LabelledFrames
    window: int
    """Frames in a sample."""
    with_depth: bool
    feature_cache: FeatureCache | None
    """Stands in for the images."""

    def for_training(self, rows: Array, views: list[int]) -> Samples:
        """A window from every row, in each of the bank's `views`."""
        return self._samples(rows, views if self.feature_cache else [0], stride=1)

    def for_validation(self, rows: Array) -> Samples:
        """Every row once, as it is."""
        return self._samples(rows, [0], stride=self.window)

    def _samples(self, rows: Array, views: list[int], stride: int) -> Samples:
        if self.feature_cache:
            self.feature_cache.fill(rows, views)
        windows = Windows(self.frames, rows, self.window, stride)
        return Samples(len(windows) * len(views), partial(self._read, windows, np.array(views)))

    def _read(self, windows: Windows, views: Array, indices: Indices) -> Batch:
        frames, (rows, counted), views = (
            self.frames,
            windows.rows(indices % len(windows)),
            views[indices // len(windows)],
        )
        batch = {
            "labels": frames.labels[rows],
            "state": frames.state[rows],
            "side": frames.side[rows],
            "counted": counted,
        }
        if self.feature_cache:
            batch["features"], batch["shift"] = self.feature_cache.read(rows, views)
            batch["flipped"] = np.repeat(views[:, None] % 2 == 1, self.window, axis=1)
        else:
            batch["images"] = frames.images[rows]
        if self.with_depth and frames.depth is not None:
            batch["depth"] = frames.depth[rows]
        return {name: torch.from_numpy(array) for name, array in batch.items()}
