"""The point of travel: where in the image the vehicle is heading, also known as the focus of expansion."""

from dataclasses import dataclass
from typing import Self

from pydantic import model_validator

from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Box

SAME_MOUNT_DISTANCE = 0.03
"""How far one camera's point of travel varies from drive to drive, as a fraction of the frame."""


@dataclass(frozen=True)
class TravelPoint:
    """The point that the scene flows away from on a straight road. It lies on the horizon.

    It is the camera's principal point only if the camera points straight along the road.
    """

    column: float
    """The distance from the left edge, as a fraction of the image's width."""
    horizon: float
    """The distance from the top edge, as a fraction of the image's height."""

    @classmethod
    def at_centre(cls, camera: Camera) -> Self:
        """Return the point of travel of a camera that points straight along the road: its principal point."""
        return cls(camera.cx, camera.cy)

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        """Reject impossible values in a file. Only `serialization.load` runs this; the constructor does not."""
        if not (abs(self.column) < 1e3 and abs(self.horizon) < 1e3):
            raise ValueError("its point of travel is impossible")
        return self

    def cropped(self, box: Box) -> TravelPoint:
        """Convert this point in a whole frame to the coordinates of its crop `box`."""
        return TravelPoint((self.column - box.left) / box.width, (self.horizon - box.top) / box.height)

    def uncropped(self, box: Box) -> TravelPoint:
        """Convert this point in the crop `box` to the coordinates of the whole frame."""
        return TravelPoint(box.left + self.column * box.width, box.top + self.horizon * box.height)

    def heading(self, camera: Camera) -> tuple[float, float]:
        """Return x/z and y/z of the direction of travel, in the axes of `camera`."""
        return (self.column - camera.cx) / camera.fx, (self.horizon - camera.cy) / camera.fy

    def same_mount(self, other: TravelPoint, slack: float = 1) -> bool:
        """Return whether two points are close enough to come from one camera, mounted the same way, on two drives.

        Args:
            other: The other point. Both must be in the coordinates of whole frames.
            slack: A factor on the allowed distance, `SAME_MOUNT_DISTANCE`.
        """
        distance = max(abs(self.column - other.column), abs(self.horizon - other.horizon))
        return distance < SAME_MOUNT_DISTANCE * slack
