"""Runs a policy over the labelled frames of a dataset, for validation and evaluation.

A row is an index into `LabelledFrames`, whose images are already cropped and resized.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ppgeo.core.hardware import channels_last, to_float
from ppgeo.core.progress import counter
from ppgeo.finetune.data.feature_cache import FeatureCache
from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.finetune.data.windows import split_into_segments
from ppgeo.imaging.arrays import Array
from ppgeo.policy.model import Policy, PolicyFeatures
from ppgeo.policy.novelty import log_brightness
from ppgeo.policy.runner import TorchRunner
from ppgeo.training.run_folder import start_accelerator

BATCH_FRAMES = 16
"""The most frames that go through the policy at once."""
Disturbance = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor | None]]
"""A function that alters a batch of images and their depth, such as by adding noise, to test robustness."""


class DatasetPredictor:
    """A policy together with the frames to run it on.

    Args:
        policy: It is moved to the device and put in evaluation mode.
        frames: The frames that rows index.
        feature_cache: The features that the policy's frozen encoder gives for these frames, to save running it.
    """

    def __init__(self, policy: Policy, frames: LabelledFrames, feature_cache: FeatureCache | None = None) -> None:
        self.device = start_accelerator().device
        self.frames = frames
        self.feature_cache = feature_cache
        self.policy = channels_last(policy.eval(), self.device)

    def inputs(self, rows: Array) -> tuple[Tensor, Tensor | None]:
        """Return the images (N, 3, H, W) in 0..1 of `rows`, and their depth if there is any and the policy uses it."""
        images = to_float(self._tensor(self.frames.images[rows]))
        if self.frames.depth is None or not self.policy.spec.depth:
            return images, None
        return images, self._tensor(self.frames.depth[rows])

    def encode_rows(self, rows: Array, disturb: Disturbance | None = None) -> Iterator[tuple[Array, PolicyFeatures]]:
        """Encode `rows` in batches, and yield each batch's rows with their features."""
        for batch_rows in np.split(rows, range(BATCH_FRAMES, len(rows), BATCH_FRAMES)):
            yield batch_rows, self._encode(batch_rows, disturb)

    def predict(self, rows: Array, disturb: Disturbance | None = None) -> Array:
        """Return the policy's results (N, R) for N ascending `rows`. The hidden state is reset after each gap."""
        return self.predict_dropping(rows, [0.0], disturb)[0]

    @torch.no_grad()
    def predict_dropping(
        self, rows: Array, drop_fractions: Sequence[float], disturb: Disturbance | None = None
    ) -> list[Array]:
        """Predict as if the camera lost frames at random. For a lost frame, the previous command still holds.

        Args:
            rows: N ascending rows. The first frame after a gap is never lost.
            drop_fractions: The fractions of the frames to lose. The frames are encoded once for all of them.
            disturb: Applied to the inputs first.

        Returns:
            The policy's results (N, R) for each of `drop_fractions`.
        """
        random = np.random.default_rng(0)
        runs = [_RunWithDroppedFrames(self.policy, fraction) for fraction in drop_fractions]
        gaps_matter = self.policy.head.hidden_size > 0 or any(drop_fractions)
        segments = split_into_segments(self.frames, rows) if gaps_matter else [rows]
        with counter("predict", total=len(rows), leave=False) as bar:
            for segment in segments:
                for run in runs:
                    run.runner.reset()
                for batch_rows, encoded in self.encode_rows(segment, disturb):
                    draws = np.where(batch_rows == segment[0], 1, random.random(len(batch_rows)))
                    state = self._tensor(self.frames.state[batch_rows])
                    for run in runs:
                        run.advance(encoded, state, draws)
                    bar.update(len(batch_rows))
        return [np.array(run.results) for run in runs]

    def _encode(self, rows: Array, disturb: Disturbance | None) -> PolicyFeatures:
        images, depth = self.inputs(rows)
        if disturb:
            return self.policy.encode(*disturb(images, depth))
        if not self.feature_cache:
            return self.policy.encode(images, depth)
        # The cache holds several augmented views of each frame. View 0 is the frame as it is.
        self.feature_cache.fill(rows, [0])
        (cached,), _ = self.feature_cache.read(rows[None], np.zeros(1, int))
        maps = self._tensor(cached)
        return PolicyFeatures(maps, self.policy.fuse_cached(maps, depth), log_brightness(images))

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self.device)


class _RunWithDroppedFrames:
    """One pass of a policy over the frames, in which it never sees `drop_fraction` of them."""

    def __init__(self, policy: Policy, drop_fraction: float) -> None:
        self.runner = TorchRunner(policy)
        self.drop_fraction = drop_fraction
        self.results: list[Array] = []

    def advance(self, encoded: PolicyFeatures, state: Tensor, draws: Array) -> None:
        """Append a result for each of N frames. A frame is lost if its random draw in 0..1 is below the fraction."""
        is_seen = draws >= self.drop_fraction
        new_results: Iterator[Array] = iter(())
        if is_seen.any():
            mask = torch.as_tensor(is_seen, device=state.device)
            seen = PolicyFeatures(encoded.maps[mask], encoded.features[mask], encoded.light[mask])
            new_results = iter(self.runner.run_encoded(seen, state[mask]))
        for frame_is_seen in is_seen:
            self.results.append(next(new_results) if frame_is_seen else self.results[-1])
