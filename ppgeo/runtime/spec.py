"""Everything that ties a policy to one camera, its other sensors, and one log's units."""

from dataclasses import dataclass, field
from typing import Self, get_args

from pydantic import model_validator

from ppgeo.core.serialization import Json
from ppgeo.imaging.arrays import Size
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Framing
from ppgeo.imaging.signatures import SamplesText
from ppgeo.runtime.kinds import FusionName, HeadName


@dataclass(frozen=True)
class DepthSpec:
    fusion: str
    typical: float
    """The median training depth, in the sensor's or the network's units."""
    camera: Camera
    """For the framed images."""
    sensor_size: Size | None
    network: Json | None
    """The description of the depth network that stands in for a sensor."""


@dataclass(frozen=True)
class PolicySpec:
    framing: Framing
    horizon: float
    """As a share of the crop's height."""
    outputs: list[str]
    """Steering comes first."""
    mean: list[float]
    spread: list[float]
    """Of the training labels, for each output. An output whose spread is zero is a constant."""
    straight: float
    """The steering value that goes straight on."""
    positive_left: bool | None
    head: str
    drives: list[str]
    """Fingerprints of the footage it was trained on."""
    interval: float = 0.1
    """Seconds between the training frames."""
    state: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The mean and spread of each column that it reads."""
    depth: DepthSpec | None = None
    novelty: bool = False
    footage_samples: SamplesText = ""
    """Of the footage it was trained on; see `signatures`."""

    @property
    def fusion(self) -> str:
        return self.depth.fusion if self.depth else "none"

    @property
    def results(self) -> list[str]:
        """What it gives for a frame, in order."""
        return [*self.outputs, *["novelty"] * bool(self.novelty)]

    @property
    def sensor_size(self) -> Size | None:
        """Of the depth sensor's images, if it needs one."""
        return self.depth.sensor_size if self.depth else None

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        state_statistics = [number for pair in self.state.values() for number in pair]
        numbers = (*self.mean, *self.spread, *state_statistics, self.straight, self.horizon, self.interval)
        if not (
            self.outputs[:1] == ["steering"]
            and len({*map(str.lower, self.outputs)}) == len(self.mean) == len(self.spread)
            and all(abs(number) < 1e15 for number in numbers)
        ):
            raise ValueError("its outputs or their statistics are impossible")
        if self.head not in (*get_args(HeadName), "stacked") or self.fusion not in get_args(FusionName):
            raise ValueError("its head or its fusion is unknown")
        return self
