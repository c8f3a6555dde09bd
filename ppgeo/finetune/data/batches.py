"""Serves labelled frames to the training loop in batches. `PolicyTask` describes a batch's keys."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ppgeo.finetune.data.feature_cache import PLAIN_VIEW, FeatureCache, is_flipped
from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.finetune.data.windows import Windows
from ppgeo.imaging.arrays import Array
from ppgeo.training.sampler import Batch, Indices, Samples


@dataclass(frozen=True)
class BatchReader:
    """A source of samples, each of which is a window of consecutive frames."""

    frames: LabelledFrames
    window_length: int
    """Frames in a sample: 1 unless the head is recurrent."""
    with_depth: bool
    """Whether batches include the depth maps."""
    feature_cache: FeatureCache | None
    """If given, batches hold its features instead of images."""

    def for_training(self, rows: Array, views: list[int]) -> Samples:
        """Return a window that starts at each of `rows`. With a feature cache, there is one for each of `views`."""
        return self._samples(rows, views if self.feature_cache else [PLAIN_VIEW], stride=1)

    def for_validation(self, rows: Array) -> Samples:
        """Return windows that cover each of `rows` once, without augmentation."""
        return self._samples(rows, [PLAIN_VIEW], stride=self.window_length)

    def _samples(self, rows: Array, views: list[int], stride: int) -> Samples:
        if self.feature_cache:
            self.feature_cache.fill(rows, views)
        windows = Windows(self.frames, rows, self.window_length, stride)
        return Samples(len(windows) * len(views), partial(self._read_batch, windows, np.array(views)))

    def _read_batch(self, windows: Windows, views: Array, indices: Indices) -> Batch:
        """Read the samples `indices`, which count through all windows in the first view, then in the next."""
        frames = self.frames
        rows, counted = windows.rows(indices % len(windows))
        view_per_sample = views[indices // len(windows)]
        batch = {
            "labels": frames.labels[rows],
            "state": frames.state[rows],
            "side": frames.side[rows],
            "stopped": frames.stopped[rows],
            "counted": counted,
        }
        if self.feature_cache:
            batch["features"], batch["shift"] = self.feature_cache.read(rows, view_per_sample)
            batch["flipped"] = np.repeat(is_flipped(view_per_sample)[:, None], self.window_length, axis=1)
        else:
            batch["images"] = frames.images[rows]
        if self.with_depth and frames.depth is not None:
            batch["depth"] = frames.depth[rows]
        return {name: torch.from_numpy(array) for name, array in batch.items()}
