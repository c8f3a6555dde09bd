"""The options of fine-tuning. Each field's docstring is its `--help` text."""

from dataclasses import field
from typing import Literal

from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require, require_positive
from ppgeo.core.options import Config, NumbersText, SizeText
from ppgeo.runtime.kinds import FusionName, HeadName

FreezeMode = Literal["frozen", "partial", "unfrozen"]
"""How much of the encoder is trained: none of it, its stem and first stage, or all of it."""
DEFAULT_FUSION: FusionName = "zacn"
"""How depth is combined with the image if `--depth` is given without `--fusion`."""


@dataclass(frozen=True)
class PolicyConfig(Config):
    """The options that `finetune` and `compare` have in common."""

    gray: bool = False
    """Convert the encoder to take grayscale images."""
    depth: str | None = None
    """Add depth as a second input: `sensor` reads it from the logs, and a pretraining run's folder predicts it."""
    state: tuple[str, ...] = ()
    """Numeric columns of the logs that the policy reads beside the image, such as speed."""
    epochs: float | None = None
    """At most this many passes over the labels. Default: 20 with a frozen encoder, else 6; more for few labels."""
    batch_size: int | None = None
    """Frames in a batch. Default: 32, or 128 for a recurrent head."""
    learning_rate: float = 2e-4
    """The learning rate at the peak of its schedule."""
    loss: Literal["l1", "l2"] = "l1"
    """Absolute (l1) or squared (l2) error, with each label divided by its standard deviation."""
    size: SizeText | None = None
    """HEIGHTxWIDTH of the network's input. Default: the size that the encoder was pretrained at, or 160x320."""
    crop: NumbersText | None = None
    """TOP,BOTTOM,LEFT,RIGHT to cut away from each frame. Default: a crop like the one used in pretraining."""
    columns: tuple[str, ...] = ()
    """ROLE=NAME for each log column or ROS topic that cannot be guessed, such as steering=wheel."""
    exclude: tuple[str, ...] = field(default=(), kw_only=True)
    """Parts of the logs to leave out, as times (10s-25s, 1:30-2:05) or record numbers (1200-1350)."""
    time_offset: float | None = field(default=None, kw_only=True)
    """Seconds to add to the times of the labels. Default: measured from the picture's turning."""
    positive: Literal["left", "right"] | None = None
    """Which way a positive steering value turns the vehicle. Default: measured from the footage."""
    seed: int = 0
    """Seeds the new weights, the order of the batches, the augmentation and the choice of labels."""

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "batch_size", "learning_rate")
        require(self.seed >= 0, f"--seed {self.seed}: must not be negative")


@dataclass(frozen=True)
class FinetuneConfig(PolicyConfig):
    """The options of one fine-tuning run."""

    head: HeadName | None = None
    """The network that turns the encoder's features into commands. All but mlp are recurrent: they remember earlier
    frames. Default: mlp, or the head of the policy given as --encoder."""
    fusion: FusionName | None = None
    """How --depth is combined with the image. Default: zacn."""
    freeze: FreezeMode = "frozen"
    """How much of the encoder to train: none (frozen), its stem and first stage (partial), or all (unfrozen)."""
    label_fraction: float = 1.0
    """The fraction of the labels to use, for training and validation alike, in blocks of consecutive frames."""
    checkpoint_every: int | None = None
    """Steps between checkpoints. There is always one every five minutes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "checkpoint_every")
        require_label_fraction(self.label_fraction)
        require_depth_for_fusion(self.depth, self.fusion_kind)

    @property
    def fusion_kind(self) -> FusionName:
        """`fusion`, with its default filled in."""
        return self.fusion or (DEFAULT_FUSION if self.depth else "none")

    @property
    def head_kind(self) -> HeadName:
        """`head`, with its default filled in."""
        return self.head or "mlp"

    @property
    def batch_frames(self) -> int:
        """`batch_size`, with its default filled in."""
        return self.batch_size or (32 if self.head_kind == "mlp" else 128)


def require_depth_for_fusion(depth: str | None, fusion: str) -> None:
    """Raise `UserError` if `--fusion` asks for depth and `--depth` names no source of it."""
    require(depth or fusion == "none", f"--fusion {fusion}: needs --depth sensor, or --depth SOURCE")


def require_label_fraction(fraction: float) -> None:
    """Raise `UserError` unless `fraction` is above 0 and at most 1."""
    require(0 < fraction <= 1, f"--label-fraction {fraction}: must be above 0 and at most 1")
