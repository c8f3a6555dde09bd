"""Everything that ties a policy to one camera, its other sensors, and one log's units."""

from dataclasses import dataclass, field
from typing import Self

from ppgeo.datasets.arrays import Size
from ppgeo.datasets.framing import Camera, Framing
from ppgeo.stored import Json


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
    """Of the training labels, for each output."""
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

    @property
    def results(self) -> list[str]:
        """What it gives for a frame, in order."""
        return [*self.outputs, *["novelty"] * bool(self.novelty)]

    @property
    def sensor_size(self) -> Size | None:
        """Of the depth sensor's images, if it needs one."""
        return self.depth.sensor_size if self.depth else None

    @classmethod
    def from_json(cls, content: Json) -> Self:
        parts: Json = {"framing": Framing.from_json(content["framing"])}
        if depth := content.get("depth"):
            size = depth["sensor_size"] and tuple(depth["sensor_size"])
            parts["depth"] = DepthSpec(**(depth | {"camera": Camera.from_json(depth["camera"]), "sensor_size": size}))
        spec = cls(**(content | parts))
        numbers = (*spec.mean, *spec.spread, spec.straight, spec.horizon, spec.interval)
        if not (
            spec.outputs[0] == "steering"
            and len({*map(str.lower, spec.outputs)}) == len(spec.mean) == len(spec.spread)
            and all(abs(number) < 1e15 for number in numbers)
        ):
            raise ValueError("its outputs or their statistics are impossible")
        return spec
