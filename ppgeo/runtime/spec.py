"""The description that is stored with a policy's weights.

It ties the network to one camera, to the vehicle's other sensors and to the units of the training logs.
The names of the fields are part of the file format.
"""

from dataclasses import dataclass, field
from typing import Self, get_args

from pydantic import model_validator

from ppgeo.core.serialization import Json
from ppgeo.imaging.arrays import Size
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Framing
from ppgeo.imaging.signatures import SamplesText
from ppgeo.runtime.kinds import FusionName, HeadName

_MAX_MAGNITUDE = 1e15
"""A stored statistic that is not below this is taken as damage."""


@dataclass(frozen=True)
class DepthSpec:
    """Where a policy's depth input comes from, and how the policy uses it."""

    fusion: str
    """How depth is combined with the image: a `FusionName`."""
    typical: float
    """The median training depth, in the sensor's or the network's units."""
    camera: Camera
    """The intrinsics of the cropped and resized images."""
    sensor_size: Size | None
    """The height and width of the depth sensor's images, or None if a network predicts the depth."""
    network: Json | None
    """The description of the depth network that stands in for a sensor, if there is one."""


@dataclass(frozen=True)
class PolicySpec:
    """A policy's inputs, outputs and architecture, apart from its encoder."""

    framing: Framing
    """How a camera frame is cropped and resized for the network."""
    horizon: float
    """How far down the crop the horizon lies, as a fraction of the crop's height."""
    outputs: list[str]
    """The names of the commands. Steering comes first."""
    mean: list[float]
    """The mean of the training labels, for each output."""
    spread: list[float]
    """Their standard deviation, for each output. An output for which it is zero is a constant."""
    straight: float
    """The steering value that goes straight on."""
    positive_left: bool | None
    """Whether positive steering turns left, or None if that is not known."""
    head: str
    """A `HeadName`, or "stacked" for the head that reinforcement learning trains."""
    drives: list[str]
    """Fingerprints of the footage it was trained on."""
    interval: float = 0.1
    """Seconds between the training frames."""
    state: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The mean and standard deviation of each log column that it reads beside the image, such as the speed."""
    depth: DepthSpec | None = None
    """Its depth input, if it has one."""
    novelty: bool = False
    """Whether it also scores how unlike the training frames each frame is."""
    footage_samples: SamplesText = ""
    """Signatures of some of the training frames, to recognise that footage by; see `imaging.signatures`."""
    steering_unit: str | None = None
    """What the steering is measured in, such as "rad", if the logs said so."""

    @property
    def fusion(self) -> str:
        """The name of the depth fusion, which is "none" for a policy without depth."""
        return self.depth.fusion if self.depth else "none"

    @property
    def results(self) -> list[str]:
        """The names of the values that it gives for a frame, in order: the commands, then any novelty score."""
        return [*self.outputs, "novelty"] if self.novelty else list(self.outputs)

    @property
    def sensor_size(self) -> Size | None:
        """The height and width of the depth sensor's images, or None if the policy needs no sensor."""
        return self.depth.sensor_size if self.depth else None

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        numbers = [*self.mean, *self.spread, self.straight, self.horizon, self.interval]
        for mean_and_std in self.state.values():
            numbers.extend(mean_and_std)
        distinct_outputs = {name.lower() for name in self.outputs}
        if not (
            self.outputs[:1] == ["steering"]
            and len(distinct_outputs) == len(self.mean) == len(self.spread)
            and all(abs(number) < _MAX_MAGNITUDE for number in numbers)
        ):
            raise ValueError("its outputs or their statistics are impossible")
        if self.head not in (*get_args(HeadName), "stacked") or self.fusion not in get_args(FusionName):
            raise ValueError("its head or its fusion is unknown")
        return self
