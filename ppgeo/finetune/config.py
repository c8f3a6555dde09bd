from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ppgeo.errors import require, require_positive

FreezeMode = Literal["frozen", "partial", "unfrozen"]


@dataclass(frozen=True)
class PolicyConfig:
    """What a single fine-tuning and a comparison have in common."""

    gray: bool = False
    """Use a one-channel encoder."""
    head: Literal["mlp"] = "mlp"
    """What turns features into commands."""
    epochs: float | None = None
    """At most this many passes over the labels. Default: 20 if frozen, else 6; more for few labels."""
    batch_size: int = 32
    """Frames in a batch."""
    learning_rate: float = 2e-4
    """The peak rate."""
    loss: Literal["l1", "l2"] = "l1"
    """On labels divided by their spread."""
    size: str | None = None
    """HEIGHTxWIDTH of the network's input. Default: the encoder's, or 160x320."""
    crop: str | None = None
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


@dataclass(frozen=True)
class CompareConfig(PolicyConfig):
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
        require(self.freeze and self.label_fraction, "--freeze and --label-fraction each need a value")
        for share in self.label_fraction:
            _require_share(share)


def _require_share(share: float) -> None:
    require(0 < share <= 1, f"--label-fraction {share}: must be above 0 and at most 1")
