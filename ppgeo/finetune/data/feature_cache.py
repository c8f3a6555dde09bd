"""Caches a frozen encoder's features, so that training the head does not run the encoder in every epoch.

Augmentation must then be fixed in advance, so each frame is cached in a few numbered "views":

- 0: the frame as it is.
- 2: with random lighting and a random sideways shift, drawn for each frame.
- 4: likewise, but drawn once for a block of consecutive frames, as a recurrent head needs.
- 1, 3 and 5: augmented like the view before, and then mirrored.
"""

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

PLAIN_VIEW = 0
FRAME_AUGMENTED_VIEW = 2
BLOCK_AUGMENTED_VIEW = 4
_BLOCK_FRAMES = 32
"""Frames that are augmented and encoded together."""
_SEEDS_PER_BLOCK = 4
"""One for each augmented view."""
_EPOCHS_PER_VIEW = 3
"""A view is worth computing if training will see it about this often."""


class FeatureCache:
    """An encoder's features for some views of some frames, kept in temporary files.

    Args:
        encoder: A copy of it computes the features.
        frames: The frames that rows refer to.
        horizon: The horizon's distance from the top of the images, as a fraction of their height.
        max_shift: The largest sideways shift of an augmented view, in image widths.
        device: Where the encoder runs.
    """

    def __init__(
        self, encoder: Encoder, frames: LabelledFrames, horizon: float, max_shift: float, device: torch.device
    ) -> None:
        self.encoder = InferenceModel(encoder, device)
        self.frames = frames
        self.horizon = horizon
        self.max_shift = max_shift
        self.device = device
        self.keeps_maps = False
        """Set it before the first `fill` to store whole feature maps instead of pooled ones."""
        self._features: dict[int, Array] = {}
        """For each view, the features of every row."""
        self._shifts: dict[int, Array] = {}
        """For each view, the sideways shift of every row."""
        self._filled: set[tuple[int, int]] = set()
        """The (block, view) pairs that have been computed."""

    def fill(self, rows: Array, views: list[int]) -> None:
        """Compute the features of `rows` in each of `views`, unless they are cached already.

        Frames are computed in fixed blocks, each with its own seed, so the result does not depend on the order of
        the calls.
        """
        blocks = np.unique(rows // _BLOCK_FRAMES).tolist()
        wanted = {(block, view) for block in blocks for view in views}
        for block, view in progress(sorted(wanted - self._filled), "features"):
            self._fill_block(block, view)
            self._filled.add((block, view))

    def _fill_block(self, block: int, view: int) -> None:
        rows = slice(block * _BLOCK_FRAMES, (block + 1) * _BLOCK_FRAMES)
        images = to_float(torch.tensor(self.frames.images[rows], device=self.device))
        shifts = images.new_zeros(len(images))
        if view >= FRAME_AUGMENTED_VIEW:
            torch.manual_seed(block * _SEEDS_PER_BLOCK + view)
            clips = images[None] if view >= BLOCK_AUGMENTED_VIEW else images[:, None]
            clips, shifts = augment_clips(clips, self.horizon, self.max_shift)
            images = clips.flatten(0, 1)
        if is_flipped(view):
            images = images.flip(3)
        with self.encoder.running() as encoder:
            (maps,) = encode(encoder, images)
        features = maps.float() if self.keeps_maps else pool(maps)

        if view not in self._features:
            frame_count = len(self.frames.times)
            self._features[view] = array_on_disk((frame_count, *features.shape[1:]))
            self._shifts[view] = array_on_disk((frame_count,))
        self._features[view][rows] = features.cpu().numpy()
        self._shifts[view][rows] = shifts.flatten().cpu().numpy()

    def read(self, rows: Array, views: Array) -> tuple[Array, Array]:
        """Look up windows of frames that `fill` has computed.

        Args:
            rows: The rows of each window, shape (B, T).
            views: The view of each window, shape (B,).

        Returns:
            The features, shape (B, T, ...), and the sideways shifts in image widths, shape (B, T).
        """
        windows = list(zip(rows, views, strict=True))
        features = np.stack([self._features[view][window] for window, view in windows])
        shifts = np.stack([self._shifts[view][window] for window, view in windows])
        return features, shifts


def is_flipped(views: Array | int) -> Array:
    """Return whether a view, or each of several, is mirrored."""
    return np.asarray(views % 2 == 1)


def choose_views(is_recurrent: bool, flips: bool, epochs: float) -> list[int]:
    """Return the views to train on: as many as will each be seen about three times.

    With all of them, a short run would spend most of its time computing features.

    Example:
        >>> choose_views(is_recurrent=False, flips=True, epochs=20)
        [0, 1, 2, 3]
        >>> choose_views(is_recurrent=True, flips=True, epochs=6)
        [0, 5]
    """
    augmented = BLOCK_AUGMENTED_VIEW if is_recurrent else FRAME_AUGMENTED_VIEW
    by_priority = [PLAIN_VIEW, augmented + 1, PLAIN_VIEW + 1, augmented] if flips else [PLAIN_VIEW, augmented]
    count = max(1, round(epochs / _EPOCHS_PER_VIEW))
    return sorted(by_priority[:count])
