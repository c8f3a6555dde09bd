"""The options of `inspect`, `evaluate` and `compare`. Each field's docstring is its `--help` text."""

from pathlib import Path
from typing import Literal

from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require, require_positive
from ppgeo.core.options import Config, NumbersText
from ppgeo.finetune.config import FreezeMode, PolicyConfig, require_depth_for_fusion, require_label_fraction
from ppgeo.runtime.kinds import FusionName, HeadName


@dataclass(frozen=True)
class InspectConfig(Config):
    """How `inspect` reads logs. `finetune` takes the same options."""

    columns: tuple[str, ...] = ()
    """ROLE=NAME for each log column or ROS topic that cannot be guessed, such as steering=wheel."""
    exclude: tuple[str, ...] = ()
    """Parts of the logs to leave out, as times (10s-25s, 1:30-2:05) or record numbers (1200-1350)."""
    time_offset: float | None = None
    """Seconds to add to the times of the labels. Default: measured from the picture's turning."""


@dataclass(frozen=True)
class EvaluateConfig(Config):
    """The options of `evaluate`. Each applies to steering, depth or odometry, as its help text says."""

    tolerance: float | None = None
    """Steering: the largest error that counts as correct, in the log's units. Default: a quarter of the training
    labels' standard deviation."""
    columns: tuple[str, ...] = ()
    """Steering: ROLE=NAME for each log column or ROS topic that cannot be guessed, such as steering=wheel."""
    split: Path | None = None
    """Depth on KITTI raw: a text file that lists the frames to score, as `FOLDER NUMBER l` on each line."""
    camera_height: float | None = None
    """Depth: the camera's height above the road in metres, to score the metric scale too."""
    camera: NumbersText | None = None
    """Depth and odometry: the intrinsics FX,FY,CX,CY in pixels of the raw frames. Default: estimated."""
    plot: Path | None = None
    """A .png file in which to draw the steering, or for odometry the route."""
    exclude: tuple[str, ...] = ()
    """Steering: parts of the logs to leave out, as times (10s-25s, 1:30-2:05) or record numbers (1200-1350)."""
    time_offset: float | None = None
    """Steering: seconds to add to the times of the labels. Default: measured from the picture's turning."""

    def __post_init__(self) -> None:
        require_positive(self, "tolerance", "camera_height")


@dataclass(frozen=True)
class CompareConfig(PolicyConfig):
    """The options of `compare`, which fine-tunes each encoder with every combination of the listed values."""

    head: tuple[HeadName, ...] = ("mlp",)
    """The networks to try for turning the encoder's features into commands. All but mlp are recurrent."""
    fusion: tuple[FusionName, ...] = ()
    """The ways to try of combining --depth with the image. Default: none and zacn."""
    freeze: tuple[FreezeMode, ...] = ("frozen",)
    """How much of the encoder to train: none (frozen), its stem and first stage (partial), or all (unfrozen)."""
    label_fraction: tuple[float, ...] = (0.1, 0.3, 1.0)
    """The fractions of the labels to try."""
    seeds: int = 3
    """Runs for each combination, with seeds that count up from --seed."""
    test: tuple[Path, ...] = ()
    """Logs to score the policies on. Default: a part of the logs that is held out from every run."""
    baselines: tuple[Literal["imagenet", "random"], ...] = ("imagenet", "random")
    """What to compare each encoder with: the same architecture with ImageNet weights, and with random weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "seeds")
        require(self.head and self.freeze and self.label_fraction, "--head, --freeze and --label-fraction need values")
        for fusion in self.fusion:
            require_depth_for_fusion(self.depth, fusion)
        for fraction in self.label_fraction:
            require_label_fraction(fraction)
