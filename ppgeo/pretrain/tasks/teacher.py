"""Stage 1's outputs for stage 2, computed the first time a clip is seen and then read from disk."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from ppgeo.core.hardware import to_float
from ppgeo.datasets.shards.cache import DiskCache
from ppgeo.encoders.inference import InferenceModel
from ppgeo.imaging.arrays import Array, Size
from ppgeo.pretrain.tasks.networks import Geometry
from ppgeo.training.run_folder import start_accelerator
from ppgeo.training.sampler import Batch

_GROUP = 6


class Teacher:
    def __init__(self, model: Geometry, size: Size, clip_length: int, cache_gb: float, folder: Path) -> None:
        self.model = InferenceModel(model, start_accelerator().device)
        self.half_size = (size[0] // 2, size[1] // 2)
        self.entry = np.dtype(
            [("disparity", "f2", (1, *self.half_size)), ("motion", "f4", (clip_length - 1, 6)), ("camera", "f4", 4)]
        )
        self.cache = DiskCache(self.entry.itemsize, cache_gb, folder)

    @torch.no_grad()
    def annotate(self, batch: Batch) -> Batch:
        """Adds `disparity` (B, 1, H / 2, W / 2) and `motion` (B, T - 1, 6), and sets the learnt `camera`."""
        keys, device = batch["frame"][:, 0].tolist(), batch["frames"].device
        entries, missing = np.empty(len(keys), self.entry), []
        for row, key in enumerate(keys):
            if cached := self.cache.get(key):
                entries[row] = np.frombuffer(cached, self.entry)[0]
            else:
                missing.append(row)
        # Always in groups of one size: kernels are chosen, and round differently, by batch size.
        for start in range(0, len(missing), _GROUP):
            rows = missing[start : start + _GROUP]
            entries[rows] = self._compute(batch, np.resize(rows, _GROUP))[: len(rows)]
        for row in missing:
            self.cache.put(keys[row], entries[row].tobytes())
        return batch | {
            name: torch.from_numpy(entries[name].astype("f4")).to(device) for name in ("disparity", "motion", "camera")
        }

    def _compute(self, batch: Batch, rows: Array) -> Array:
        part = {name: batch[name][rows] for name in ("frames", "camera", "recording", "guide", "confidence", "tracks")}
        with self.model.running() as model:
            disparities, motion, _, camera = model(to_float(part["frames"]), part)
        entries = np.empty(len(rows), self.entry)
        entries["disparity"] = functional.interpolate(disparities[0], self.half_size, mode="area").cpu().numpy()
        entries["motion"], entries["camera"] = motion.cpu().numpy(), camera.cpu().numpy()
        return entries
