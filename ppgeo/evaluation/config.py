from pathlib import Path

from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require_positive
from ppgeo.core.options import Config, NumbersText


@dataclass(frozen=True)
class EvaluateConfig(Config):
    tolerance: float | None = None
    """Steering: the error that still counts as right, in the log's units. Default: a quarter of the labels' spread."""
    columns: tuple[str, ...] = ()
    """Steering: ROLE=NAME for each column or topic that cannot be guessed."""
    split: Path | None = None
    """Depth on KITTI raw: a list of frames, as `FOLDER NUMBER l` on each line."""
    camera_height: float | None = None
    """Depth: metres above the road, to score the metric scale too."""
    camera: NumbersText | None = None
    """Depth and odometry: FX,FY,CX,CY in pixels of the raw frames. Default: estimated."""
    plot: Path | None = None
    """A .png file in which to draw the steering, or for odometry the route."""

    def __post_init__(self) -> None:
        require_positive(self, "tolerance", "camera_height")
