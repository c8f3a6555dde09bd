"""The frozen stage-1 model that supplies stage 2 with depth, motion and a camera for each clip.

Its outputs never change, so they are computed the first time that a clip is seen, and then read from a disk cache.
"""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from ppgeo.core.hardware import to_float
from ppgeo.datasets.shards.cache import DiskCache
from ppgeo.encoders.inference import InferenceModel
from ppgeo.imaging.arrays import Array, Size
from ppgeo.pretrain.tasks.networks import GeometryModel
from ppgeo.training.run_folder import start_accelerator
from ppgeo.training.sampler import Batch

_GROUP_SIZE = 6
"""The model always runs on this many clips at once: kernels are chosen by batch size, and each rounds differently."""
_INPUT_KEYS = ("frames", "camera", "recording", "guide", "confidence", "tracks")
"""The entries of a batch that the model reads."""
_OUTPUT_KEYS = ("disparity", "motion", "camera")
"""The entries that the teacher sets."""


class Teacher:
    """A frozen geometry model with a disk cache of its outputs.

    Args:
        model: The stage-1 model. It is copied.
        size: The frames' height and width.
        clip_length: Frames in a clip.
        cache_gb: The most disk space that the cache may take.
        folder: Where the cache's temporary file goes.
    """

    def __init__(self, model: GeometryModel, size: Size, clip_length: int, cache_gb: float, folder: Path) -> None:
        self.model = InferenceModel(model, start_accelerator().device)
        self.half_size = (size[0] // 2, size[1] // 2)
        self.entry_dtype = np.dtype(
            [("disparity", "f2", (1, *self.half_size)), ("motion", "f4", (clip_length - 1, 6)), ("camera", "f4", 4)]
        )
        self.cache = DiskCache(self.entry_dtype.itemsize, cache_gb, folder)

    @torch.no_grad()
    def annotate(self, batch: Batch) -> Batch:
        """Return a copy of `batch` with the model's outputs.

        It gains `disparity` (B, 1, H / 2, W / 2) and `motion` (B, T - 1, 6), and its `camera` becomes the learnt one.
        """
        keys = batch["frame"][:, 0].tolist()  # A clip is identified by the number of its first frame.
        entries = np.empty(len(keys), self.entry_dtype)
        missing_rows = []
        for row, key in enumerate(keys):
            cached = self.cache.get(key)
            if cached:
                entries[row] = np.frombuffer(cached, self.entry_dtype)[0]
            else:
                missing_rows.append(row)

        for start in range(0, len(missing_rows), _GROUP_SIZE):
            rows = missing_rows[start : start + _GROUP_SIZE]
            full_group = np.resize(rows, _GROUP_SIZE)  # Repeats rows if there are too few.
            entries[rows] = self._compute(batch, full_group)[: len(rows)]
        for row in missing_rows:
            self.cache.put(keys[row], entries[row].tobytes())

        device = batch["frames"].device
        outputs = {name: torch.from_numpy(entries[name].astype("f4")).to(device) for name in _OUTPUT_KEYS}
        return batch | outputs

    def _compute(self, batch: Batch, rows: Array) -> Array:
        """Run the model on some `rows` of `batch`, and return one cache entry for each."""
        group = {name: batch[name][rows] for name in _INPUT_KEYS}
        with self.model.running() as model:
            estimate = model(to_float(group["frames"]), group)
        half_disparity = functional.interpolate(estimate.disparities[0], self.half_size, mode="area")
        entries = np.empty(len(rows), self.entry_dtype)
        entries["disparity"] = half_disparity.cpu().numpy()
        entries["motion"] = estimate.motion.cpu().numpy()
        entries["camera"] = estimate.camera.cpu().numpy()
        return entries
