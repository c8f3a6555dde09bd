from dataclasses import dataclass
from pathlib import Path

from ppgeo.errors import require_positive


@dataclass(frozen=True)
class EvaluateConfig:
    tolerance: float | None = None
    """Steering: the error that still counts as right, in the log's units. Default: a quarter of the labels' spread."""
    columns: tuple[str, ...] = ()
    """Steering: ROLE=NAME for each column or topic that cannot be guessed."""
    split: Path | None = None
    """Depth on KITTI raw: a list of frames, as `FOLDER NUMBER l` on each line."""
    camera_height: float | None = None
    """Depth: metres above the road, to score the metric scale too."""
    camera: str | None = None
    """Depth and odometry: FX,FY,CX,CY in pixels of the raw frames. Default: estimated."""
    plot: Path | None = None
    """Odometry: a .png file for the trajectory."""

    def __post_init__(self) -> None:
        require_positive(self, "tolerance", "camera_height")
