"""The interface for running a trained policy frame by frame, whether PyTorch or onnxruntime executes its network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppgeo.core.errors import require
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.images import image_size, to_rgb
from ppgeo.runtime.spec import PolicySpec

GAP_INTERVALS = 2.5
"""Frames that are further apart than this many usual frame intervals have a gap between them."""


def is_gap(elapsed: Array, interval: Array | float) -> Array:
    """Return whether each of the `elapsed` seconds between two frames is a gap, after which a runner must be reset.

    Example:
        >>> is_gap(np.array([0.1, 0.2, 0.3]), interval=0.1).tolist()
        [False, False, True]
    """
    return np.asarray(elapsed > GAP_INTERVALS * interval)


class Observation(NamedTuple):
    """What the vehicle's sensors give at one time."""

    image: Image
    """The camera's frame before any cropping: uint8 RGB, shape (H, W, 3)."""
    state: Array
    """Measurements such as the speed, in the order of the policy's `spec.state`: float32, shape (S,)."""
    depth: Array | None
    """The depth sensor's image before any cropping, shape (h, w); None if there is none."""


class PolicyRunner(ABC):
    """A trained policy that turns raw camera frames into commands.

    A recurrent head keeps its hidden state between calls to `act`. The state advances once a call, so such a policy
    must run at the frame rate it was trained at.
    """

    spec: PolicySpec
    hidden_state: Any = None

    def reset(self) -> None:
        """Clear the hidden state. Call this before each drive, and after a gap in the frames."""
        self.hidden_state = None

    def act(
        self, frame: Image, state: Mapping[str, float] | None = None, depth: Array | None = None
    ) -> dict[str, float]:
        """Return the commands for the next camera frame.

        Args:
            frame: The raw uint8 frame: RGB (H, W, 3) or gray (H, W).
            state: The value of each column that the policy was trained to read, such as `{"speed": 3.2}`.
            depth: The depth sensor's image (h, w), if the policy was trained with one.

        Returns:
            Each command by name, in the units of the training logs, and `novelty` if the policy has that score.
        """
        image = self._checked_image(frame)
        state_values = self._checked_state(state or {})
        if self.spec.sensor_size:
            require(getattr(depth, "ndim", 0) == 2, "depth: this policy needs its sensor's image (h, w)")
        (results,) = self.run([Observation(image, state_values, depth)])
        return dict(zip(self.spec.results, results.tolist(), strict=True))

    def check_shape(self, size: Size, name: str) -> None:
        """Raise `UserError`, naming `name`, unless frames of this height and width suit the policy's crop."""
        height, width = self.spec.framing.frame_size
        require(
            self.spec.framing.fits(size),
            f"{name}: is {size[1]}x{size[0]}, but the policy's crop is for frames of the shape {width}x{height}",
        )

    @abstractmethod
    def run(self, observations: Sequence[Observation]) -> Array:
        """Return the values of `spec.results` (N, R) for the next N frames of a drive."""

    def _checked_image(self, frame: Image) -> Image:
        """Check a caller's frame and return it as RGB."""
        frame = np.asarray(frame)
        is_gray_or_rgb = frame.ndim == 2 or (frame.ndim == 3 and frame.shape[2] in (1, 3))
        require(
            frame.dtype == np.uint8 and is_gray_or_rgb,
            f"frame: must be uint8 (H, W, 3) RGB or (H, W) gray, not {frame.dtype} {frame.shape}",
        )
        self.check_shape(image_size(frame), "frame")
        return to_rgb(np.ascontiguousarray(frame))

    def _checked_state(self, state: Mapping[str, float]) -> Array:
        """Check a caller's state and return its values in the policy's order."""
        names = self.spec.state
        values = np.array([state.get(name, np.nan) for name in names], np.float32)
        require(np.isfinite(values).all(), f"state: this policy needs a number for each of {', '.join(names)}")
        return values
