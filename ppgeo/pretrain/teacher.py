"""Stage 1's outputs for stage 2, computed the first time a clip is seen and then read from disk."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from ppgeo.hardware import channels_last, to_float
from ppgeo.pretrain.networks import Geometry
from ppgeo.training.order import Batch

_GROUP = 6


class Teacher:
    """The cache is a nameless file that ends with the process, so it never meets another teacher or other shards."""

    def __init__(self, model: Geometry, frames: int, size: tuple[int, int], clip_length: int, folder: Path) -> None:
        self.model = model.eval().requires_grad_(False)
        self.half_size = (size[0] // 2, size[1] // 2)
        self.entry = np.dtype(
            [("disparity", "f2", (1, *self.half_size)), ("motion", "f4", (clip_length - 1, 6)), ("camera", "f4", 4)]
        )
        self.places = np.full(frames, -1, np.int32)
        self.count = 0
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def close(self) -> None:
        self.file.close()

    @torch.no_grad()
    def annotate(self, batch: Batch) -> Batch:
        """Adds `disparity` (B, 1, H / 2, W / 2) and `motion` (B, T - 1, 6), and sets the learnt `camera`."""
        keys, device = batch["frame"][:, 0].numpy(), batch["frames"].device
        entries = np.empty(len(keys), self.entry)
        (missing,) = np.nonzero(self.places[keys] < 0)
        # Always in groups of one size: kernels are chosen, and round differently, by batch size.
        for start in range(0, len(missing), _GROUP):
            self._compute(batch, keys, np.resize(missing[start : start + _GROUP], _GROUP))
        for row, key in enumerate(keys):
            self.file.seek(int(self.places[key]) * self.entry.itemsize)
            entries[row] = np.frombuffer(self.file.read(self.entry.itemsize), self.entry)[0]
        return batch | {
            name: torch.from_numpy(entries[name].astype("f4")).to(device) for name in ("disparity", "motion", "camera")
        }

    def _compute(self, batch: Batch, keys: np.ndarray, rows: np.ndarray) -> None:
        part = {name: batch[name][rows] for name in ("frames", "camera", "recording", "guide", "confidence", "tracks")}
        if not self.count:
            channels_last(self.model, part["frames"].device)
        disparities, motion, _, camera = self.model(to_float(part["frames"]), part)
        entries = np.empty(len(rows), self.entry)
        entries["disparity"] = functional.interpolate(disparities[0], self.half_size, mode="area").cpu().numpy()
        entries["motion"], entries["camera"] = motion.cpu().numpy(), camera.cpu().numpy()
        for key, entry in zip(keys[rows], entries, strict=True):
            if self.places[key] < 0:
                self.file.seek(self.count * self.entry.itemsize)
                self.file.write(entry.tobytes())
                self.places[key], self.count = self.count, self.count + 1
