"""Runs a policy over labelled frames."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ppgeo.core.hardware import channels_last, to_float
from ppgeo.core.progress import counter
from ppgeo.finetune.data.feature_cache import FeatureCache
from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.finetune.data.windows import stretches
from ppgeo.imaging.arrays import Array
from ppgeo.policy.model import Policy, PolicyFeatures
from ppgeo.policy.novelty import log_brightness
from ppgeo.training.run_folder import start_accelerator

BATCH = 16
Disturbance = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor | None]]
"""Of images and their depth."""


class DatasetPredictor:
    def __init__(self, policy: Policy, frames: LabelledFrames, feature_cache: FeatureCache | None = None) -> None:
        """`feature_cache` holds the features that the policy's frozen encoder gives for these frames."""
        self.device, self.frames, self.feature_cache = start_accelerator().device, frames, feature_cache
        self.policy = channels_last(policy.eval(), self.device)

    def inputs(self, rows: Array) -> tuple[Tensor, Tensor | None]:
        """Images and depth."""
        return to_float(self._tensor(self.frames.images[rows])), self._depth(rows)

    def encode_rows(self, rows: Array, disturb: Disturbance | None = None) -> Iterator[tuple[Array, PolicyFeatures]]:
        for part in np.split(rows, range(BATCH, len(rows), BATCH)):
            if self.feature_cache and not disturb:
                self.feature_cache.fill(part, [0])
                (maps,), _ = self.feature_cache.read(part[None], np.zeros(1, int))
                stored, (images, depth) = self._tensor(maps), self.inputs(part)
                yield part, PolicyFeatures(stored, self.policy.fuse_cached(stored, depth), log_brightness(images))
            else:
                yield part, self.policy.encode(*(disturb(*self.inputs(part)) if disturb else self.inputs(part)))

    def predict(self, rows: Array, disturb: Disturbance | None = None) -> Array:
        """The policy's results (N, R) for ascending `rows`. Its memory starts afresh after each gap."""
        return self.predict_dropping(rows, [0.0], disturb)[0]

    @torch.no_grad()
    def predict_dropping(self, rows: Array, shares: Sequence[float], disturb: Disturbance | None = None) -> list[Array]:
        """The same with each of `shares` of the frames lost at random. The last command holds until the next frame."""
        results, random = [list[Array]() for _ in shares], np.random.default_rng(0)
        parts = stretches(self.frames, rows) if self.policy.head.hidden_size or any(shares) else [rows]
        with counter("predict", total=len(rows), leave=False) as bar:
            for stretch in parts:
                memories: list[Tensor | None] = [None] * len(shares)
                for part, encoded in self.encode_rows(stretch, disturb):
                    luck, state = np.where(part == stretch[0], 1, random.random(len(part))), self.frames.state[part]
                    for number, share in enumerate(shares):
                        kept, known = luck >= share, results[number][-1:] or [np.zeros(len(self.policy.spec.results))]
                        if kept.any():
                            seen = PolicyFeatures(*(tensor[self._tensor(kept)] for tensor in encoded))
                            fresh, memories[number] = self.policy.predict(
                                seen, self._tensor(state[kept]), memories[number]
                            )
                            known = [*known, *fresh.cpu().numpy()]
                        results[number] += [known[count] for count in kept.cumsum()]
                    bar.update(len(part))
        return [np.array(result) for result in results]

    def _depth(self, rows: Array) -> Tensor | None:
        return (
            None if self.frames.depth is None or not self.policy.spec.depth else self._tensor(self.frames.depth[rows])
        )

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.device)
