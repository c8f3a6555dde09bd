"""A drive along a generated road with exact depth, pose and steering, for the demo and the tests."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ppgeo.core.files import write_csv
from ppgeo.datasets.analysis.epipolar import rotation_matrices
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video
from ppgeo.datasets.synthetic.renderer import CAMERA_HEIGHT, Board, Road
from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera

WHEELBASE = 2.7
FULL_LOCK = 0.5
"""The front wheels' largest angle, in radians."""
FRAME_SIZE, FPS, SPEED, FOCAL, CENTRE = (144, 256), 10, 8.0, 0.7, (0.5, 0.45)
_ONCOMING_SPACING = 50.0


def steering_for(curvature: Array) -> Array:
    """The share of full lock, positive to the left, that drives a `curvature` in 1/m to the right."""
    return np.asarray(-np.arctan(WHEELBASE * curvature) / FULL_LOCK)


class SyntheticDrive:
    def __init__(
        self,
        seconds: float = 30,
        seed: int = 0,
        size: Size = FRAME_SIZE,
        fps: float = FPS,
        speed: float = SPEED,
        focal: float = FOCAL,
    ) -> None:
        """`speed` is in m/s, `focal` in image widths."""
        self.size, self.speed, self.road = size, speed, Road(seconds * speed, seed)
        self.camera = Camera.with_square_pixels(focal, CENTRE, size)
        self.times = np.arange(round(seconds * fps)) / fps

    @property
    def steering(self) -> Array:
        return steering_for(self.road.curvature(self.times * self.speed))

    def world_from_camera(self, index: int) -> Array:
        """(4, 4)."""
        (x, z), heading = self.road.place(self.times[index] * self.speed)
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = rotation_matrices(np.array([[0, heading, 0]]))[0], (x, -CAMERA_HEIGHT, z)
        return pose

    def lead_car(self, index: int) -> Board:
        """It keeps our pace, give or take."""
        time = self.times[index]
        return self.road.car(time * self.speed + 9 + 2 * math.sin(time / 3), 0, seed=int(time // 10))

    def oncoming_car(self, index: int) -> Board:
        driven = self.times[index] * self.speed
        passed, closed = divmod(2 * driven, _ONCOMING_SPACING)
        return self.road.car(driven + _ONCOMING_SPACING - closed, -2.4, seed=1000 + int(passed))

    def render(self, index: int, *cars: Board) -> tuple[Image, Array]:
        """RGB (H, W, 3) and depth in metres (H, W)."""
        return self.road.render(*self.road.place(self.times[index] * self.speed), self.camera, self.size, cars)

    def frames(self) -> Iterator[Frame]:
        return (Frame(time, self.render(index)[0]) for index, time in enumerate(self.times.tolist()))

    def write(self, video: Path) -> Path:
        """Writes a log: the video, and a table of the same name."""
        write_video(video, self.frames())
        write_csv(
            video.with_suffix(".csv"), ("time", "steering"), np.column_stack([self.times, self.steering]).tolist()
        )
        return video
