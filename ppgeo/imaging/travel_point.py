"""Where in the picture a vehicle is heading."""

from dataclasses import dataclass
from typing import Self

from pydantic import model_validator

from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Box

SAME_MOUNT_DISTANCE = 0.03
"""How far one camera's point of travel strays from drive to drive, as a share of the frame."""


@dataclass(frozen=True)
class TravelPoint:
    """The point that the scene flows away from on a straight road. It lies on the horizon.

    It is the camera's centre only if the camera points straight along the road.
    """

    column: float
    """As a share of the image's width."""
    horizon: float
    """As a share of the image's height."""

    @classmethod
    def at_centre(cls, camera: Camera) -> Self:
        return cls(camera.cx, camera.cy)

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        if not (abs(self.column) < 1e3 and abs(self.horizon) < 1e3):
            raise ValueError("its point of travel is impossible")
        return self

    def cropped(self, box: Box) -> "TravelPoint":
        return TravelPoint((self.column - box.left) / box.width, (self.horizon - box.top) / box.height)

    def uncropped(self, box: Box) -> "TravelPoint":
        return TravelPoint(box.left + self.column * box.width, box.top + self.horizon * box.height)

    def heading(self, camera: Camera) -> tuple[float, float]:
        """Returns x/z and y/z of the direction of travel, in the axes of `camera`."""
        return (self.column - camera.cx) / camera.fx, (self.horizon - camera.cy) / camera.fy

    def same_mount(self, other: "TravelPoint", slack: float = 1) -> bool:
        """Returns whether two points in whole frames are as close as those of one camera on two drives."""
        distance = max(abs(self.column - other.column), abs(self.horizon - other.horizon))
        return distance < SAME_MOUNT_DISTANCE * slack
