"""A drive along a generated road with exact depth, pose and steering, for the demo and the tests."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ppgeo.core.files import write_csv
from ppgeo.datasets.analysis.epipolar import rotation_matrices
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video
from ppgeo.datasets.synthetic.renderer import CAMERA_HEIGHT, Billboard, Road
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera

WHEELBASE = 2.7
"""The distance between the axles, in metres."""
FULL_LOCK = 0.5
"""The front wheels' largest angle, in radians."""
FRAME_SIZE = (144, 256)
"""Height and width in pixels."""
FPS = 10
SPEED = 8.0
"""In metres a second."""
FOCAL = 0.7
"""The focal length, in image widths."""
CENTRE = (0.5, 0.45)
"""The camera's principal point, as fractions of the width and the height."""
_ONCOMING_SPACING = 50.0
"""Metres between oncoming cars."""


def steering_for(curvature: Array) -> Array:
    """Return the steering that drives a path of this `curvature`, by the bicycle model.

    Args:
        curvature: In 1/m, positive to the right.

    Returns:
        A fraction of `FULL_LOCK`, positive to the left.

    Example:
        >>> steering_for(np.array([0.05])).round(2)
        array([-0.27])
    """
    return np.asarray(-np.arctan(WHEELBASE * curvature) / FULL_LOCK)


class SyntheticDrive:
    """A camera that follows the centre line of a generated road at a steady speed.

    Args:
        seconds: How long the drive lasts.
        seed: Picks the road and its scenery.
        size: Height and width of the frames.
        fps: Frames a second.
        speed: In metres a second.
        focal: The focal length, in image widths.

    Attributes:
        times: (N,) the time of each frame in seconds. A method's `index` is the number of a frame.
    """

    def __init__(
        self,
        seconds: float = 30,
        seed: int = 0,
        size: Size = FRAME_SIZE,
        fps: float = FPS,
        speed: float = SPEED,
        focal: float = FOCAL,
    ) -> None:
        self.size = size
        self.speed = speed
        self.road = Road(seconds * speed, seed)
        self.camera = Camera.with_square_pixels(focal, CENTRE, size)
        self.times = np.arange(round(seconds * fps)) / fps

    @property
    def steering(self) -> Array:
        """(N,) the steering at each frame, as a fraction of full lock, positive to the left."""
        return steering_for(self.road.curvature(self.times * self.speed))

    def world_from_camera(self, index: int) -> Array:
        """Return the camera's pose at a frame, as a (4, 4) transform in metres."""
        (x, z), heading = self.road.place(self._distance_driven(index))
        pose = np.eye(4)
        pose[:3, :3] = rotation_matrices(np.array([[0, heading, 0]]))[0]
        pose[:3, 3] = (x, -CAMERA_HEIGHT, z)
        return pose

    def lead_car(self, index: int) -> Billboard:
        """Return a car that keeps between 7 and 11 metres ahead. It changes its colours every ten seconds."""
        time = self.times[index]
        distance = self._distance_driven(index) + 9 + 2 * math.sin(time / 3)
        return self.road.car(distance, offset=0, seed=int(time // 10))

    def oncoming_car(self, index: int) -> Billboard:
        """Return the next car in the left lane, which comes the other way at the camera's own speed."""
        driven = self._distance_driven(index)
        cars_passed, gap_closed = divmod(2 * driven, _ONCOMING_SPACING)
        return self.road.car(driven + _ONCOMING_SPACING - gap_closed, offset=-2.4, seed=1000 + int(cars_passed))

    def render(self, index: int, *cars: Billboard) -> tuple[Image, Array]:
        """Return a frame's RGB image (H, W, 3) and its depth in metres (H, W), with any `cars` on the road."""
        position, heading = self.road.place(self._distance_driven(index))
        return self.road.render(position, heading, self.camera, self.size, cars)

    def frames(self) -> Iterator[Frame]:
        """Yield all frames, without other traffic."""
        for index, time in enumerate(self.times.tolist()):
            image, _ = self.render(index)
            yield Frame(time, image)

    def write(self, video: Path) -> Path:
        """Write a driving log: the `video`, and a CSV file of the same name with the steering. Return `video`."""
        write_video(video, self.frames())
        rows = np.column_stack([self.times, self.steering]).tolist()
        write_csv(video.with_suffix(".csv"), ("time", "steering"), rows)
        return video

    def _distance_driven(self, index: int) -> float:
        return float(self.times[index] * self.speed)
