from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require
from ppgeo.core.options import Config, NumbersText, SizeText


@dataclass(frozen=True)
class IngestConfig(Config):
    size: SizeText = "160x320"
    """HEIGHTxWIDTH of the stored frames, and so of the networks' input."""
    crop: NumbersText | None = None
    """TOP,BOTTOM,LEFT,RIGHT to cut away, in pixels or as shares below 1. Default: found around the horizon."""
    fps: float | None = None
    """Frames to keep per second. Default: chosen for each recording from its motion."""
    camera: NumbersText | None = None
    """FX,FY,CX,CY in pixels of the raw frames. Default: estimated."""
    topic: str | None = None
    """The camera topic of ROS bags. Default: all of them."""
    workers: int | None = None
    """Recordings read at once. Default: one for each core, up to 8."""

    def __post_init__(self) -> None:
        require(self.fps is None or 0.1 <= self.fps <= 120, f"--fps {self.fps}: must be from 0.1 to 120")
        require(self.workers is None or self.workers >= 1, f"--workers {self.workers}: must be at least 1")
