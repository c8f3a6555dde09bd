from pathlib import Path
from typing import Literal

from pydantic.dataclasses import dataclass

from ppgeo.core.errors import require, require_positive
from ppgeo.core.options import Config, NumbersText, SizeText
from ppgeo.runtime.kinds import FusionName, HeadName

FreezeMode = Literal["frozen", "partial", "unfrozen"]
DEFAULT_FUSION: FusionName = "late"


@dataclass(frozen=True)
class PolicyConfig(Config):
    """What a single fine-tuning and a comparison have in common."""

    gray: bool = False
    """Use a one-channel encoder."""
    depth: str | None = None
    """Depth as a second input: `sensor` for that in the logs, or a SOURCE whose depth network predicts it."""
    state: tuple[str, ...] = ()
    """Numeric columns of the logs to read beside the image, such as speed."""
    epochs: float | None = None
    """At most this many passes over the labels. Default: 20 if frozen, else 6; more for few labels."""
    batch_size: int | None = None
    """Frames in a batch. Default: 32, or 128 for a head with a memory."""
    learning_rate: float = 2e-4
    """The peak rate."""
    loss: Literal["l1", "l2"] = "l1"
    """On labels divided by their spread."""
    size: SizeText | None = None
    """HEIGHTxWIDTH of the network's input. Default: the encoder's, or 160x320."""
    crop: NumbersText | None = None
    """TOP,BOTTOM,LEFT,RIGHT to cut away. Default: framed like the encoder's footage."""
    columns: tuple[str, ...] = ()
    """ROLE=NAME for each column or topic that cannot be guessed, such as steering=wheel."""
    positive: Literal["left", "right"] | None = None
    """Which way positive steering turns. Default: measured from the footage."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(self, "epochs", "batch_size", "learning_rate")
        require(self.seed >= 0, f"--seed {self.seed}: must not be negative")


@dataclass(frozen=True)
class FinetuneConfig(PolicyConfig):
    head: HeadName | None = None
    """What turns features into commands. All but mlp have a memory. Default: mlp, or that of a policy to continue."""
    fusion: FusionName | None = None
    """How --depth joins the image. Default: late."""
    freeze: FreezeMode = "frozen"
    """partial trains the stem and the first stage."""
    label_fraction: float = 1.0
    """The share of the labels to use, for training and validation alike, in contiguous blocks."""
    checkpoint_every: int | None = None
    """Steps between checkpoints. There is always one every five minutes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "checkpoint_every")
        _require_share(self.label_fraction)
        _require_depth(self.depth, self.fusion_kind)

    @property
    def fusion_kind(self) -> FusionName:
        return self.fusion or (DEFAULT_FUSION if self.depth else "none")

    @property
    def head_kind(self) -> HeadName:
        return self.head or "mlp"

    @property
    def batch_frames(self) -> int:
        return self.batch_size or (32 if self.head_kind == "mlp" else 128)


@dataclass(frozen=True)
class CompareConfig(PolicyConfig):
    head: tuple[HeadName, ...] = ("mlp",)
    """The heads to try."""
    fusion: tuple[FusionName, ...] = ()
    """The ways to join --depth to try. Default: none and late."""
    freeze: tuple[FreezeMode, ...] = ("frozen",)
    """The freezing modes to try."""
    label_fraction: tuple[float, ...] = (0.1, 0.3, 1.0)
    """The shares of the labels to try."""
    seeds: int = 3
    """Runs for each combination, counting up from --seed."""
    test: tuple[Path, ...] = ()
    """Logs to score on. Default: a part of the logs that no run sees."""
    baselines: tuple[Literal["imagenet", "random"], ...] = ("imagenet", "random")
    """Encoders of the same architecture to add."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "seeds")
        require(self.head and self.freeze and self.label_fraction, "--head, --freeze and --label-fraction need values")
        for fusion in self.fusion:
            _require_depth(self.depth, fusion)
        for share in self.label_fraction:
            _require_share(share)


def _require_depth(depth: str | None, fusion: str) -> None:
    require(depth or fusion == "none", f"--fusion {fusion}: needs --depth sensor, or --depth SOURCE")


def _require_share(share: float) -> None:
    require(0 < share <= 1, f"--label-fraction {share}: must be above 0 and at most 1")
