"""The options of `ppgeo ingest`."""

from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require
from ppgeo.core.options import Config, NumbersText, SizeText


@dataclass(frozen=True)
class IngestConfig(Config):
    """How footage is cropped, resized and sampled on its way into shards."""

    size: SizeText = "160x320"
    """HEIGHTxWIDTH of the stored frames in pixels, and so of the networks' input."""
    crop: NumbersText | None = None
    """TOP,BOTTOM,LEFT,RIGHT: how much to cut from each edge, in pixels, or as fractions if all four are below 1.
    Default: a crop around the horizon, which is found automatically."""
    fps: float | None = None
    """Frames to keep per second. Default: chosen for each recording, so that the scene moves enough between frames."""
    camera: NumbersText | None = None
    """FX,FY,CX,CY: the focal lengths and the principal point, in pixels of the uncropped frames.
    Default: those that the recording states, or else estimated from the footage."""
    topic: str | None = None
    """The camera topic to read from ROS bags. Default: every camera topic."""
    workers: int | None = None
    """How many recordings to process at once. Default: one for each CPU core, up to 8."""

    def __post_init__(self) -> None:
        require(self.fps is None or 0.1 <= self.fps <= 120, f"--fps {self.fps}: must be from 0.1 to 120")
        require(self.workers is None or self.workers >= 1, f"--workers {self.workers}: must be at least 1")
