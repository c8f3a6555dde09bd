"""Running a trained policy frame by frame, whatever executes its network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppgeo.core.errors import require
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.images import image_size, to_rgb
from ppgeo.runtime.spec import PolicySpec


class Observation(NamedTuple):
    image: Image
    """A raw RGB frame."""
    state: Array
    """(S,) in the order of the policy's `spec.state`."""
    depth: Array | None
    """The sensor's raw image."""


class PolicyRunner(ABC):
    spec: PolicySpec
    memory: Any = None

    def reset(self) -> None:
        """Call before each drive, so that a head with a memory forgets the last."""
        self.memory = None

    def act(
        self, frame: Image, state: Mapping[str, float] | None = None, depth: Array | None = None
    ) -> dict[str, float]:
        """Commands in the log's units, and `novelty`, for a raw uint8 camera frame: RGB (H, W, 3) or gray (H, W).

        A policy that was trained on them also needs the `state` columns by name, and the sensor's `depth` (h, w).
        """
        frame, spec = np.asarray(frame), self.spec
        require(
            frame.dtype == np.uint8 and frame.ndim in (2, 3) and frame.shape[2:] in ((), (1,), (3,)),
            f"frame: must be uint8 (H, W, 3) RGB or (H, W) gray, not {frame.dtype} {frame.shape}",
        )
        self.check_shape(image_size(frame), "frame")
        values = np.array([(state or {}).get(name, np.nan) for name in spec.state], np.float32)
        require(np.isfinite(values).all(), f"state: this policy needs a number for each of {', '.join(spec.state)}")
        require(
            not spec.sensor_size or getattr(depth, "ndim", 0) == 2, "depth: this policy needs its sensor's image (h, w)"
        )
        (results,) = self.run([Observation(to_rgb(np.ascontiguousarray(frame)), values, depth)])
        return dict(zip(spec.results, results.tolist(), strict=True))

    def check_shape(self, size: Size, name: str) -> None:
        height, width = self.spec.framing.frame_size
        require(
            self.spec.framing.fits(size),
            f"{name}: is {size[1]}x{size[0]}, but the policy's crop is for frames of the shape {width}x{height}",
        )

    @abstractmethod
    def run(self, observations: Sequence[Observation]) -> Array:
        """The next moments of a drive to `spec.results` (N, R)."""
