"""A generated drive with exact depth, pose and steering, for the demo and the tests.

The world has x to the right, y down and z ahead of the start, in metres, with the ground at y = 0.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ppgeo.datasets.arrays import Array, Image, Size
from ppgeo.datasets.epipolar import rotation_matrices
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video
from ppgeo.datasets.framing import Camera
from ppgeo.datasets.images import resize
from ppgeo.files import write_csv

CAMERA_HEIGHT = 1.5
WHEELBASE = 2.7
HALF_ROAD = 3.5
SKY_DEPTH = 1000.0
_STEP = 0.25
_TEXEL = 0.08
_SIGHT = 70.0


@dataclass(frozen=True)
class _Board:
    """An upright, textured rectangle beside the road."""

    foot: Array
    along: Array
    """From one bottom corner to the other."""
    height: float
    texture: Image


class SyntheticDrive:
    def __init__(
        self,
        seconds: float = 30,
        seed: int = 0,
        size: Size = (144, 256),
        fps: float = 10,
        speed: float = 8,
        focal: float = 0.7,
    ) -> None:
        """`speed` is in m/s, `focal` in image widths."""
        self.size, self.speed = size, speed
        self.camera = Camera.with_square_pixels(focal, (0.5, 0.45), size)
        self.times = np.arange(round(seconds * fps)) / fps
        random = np.random.default_rng(seed)
        self._distance = np.arange(0, seconds * speed + _SIGHT, _STEP)
        waves = zip((0.55, 0.3), random.uniform((17, 8), (24, 11)), random.uniform(0, 2 * math.pi, 2), strict=True)
        self._heading = np.sum(
            [swing * np.sin(self._distance / length + phase) for swing, length, phase in waves], axis=0
        )
        forwards = np.column_stack([np.sin(self._heading), np.cos(self._heading)])
        self._centre, self._right = np.cumsum(forwards, axis=0) * _STEP, forwards[:, ::-1] * (1, -1)
        self._origin = self._centre.min(axis=0) - 25
        self._ground = self._paint_ground(random)
        self._far_ground = cv2.pyrDown(cv2.pyrDown(self._ground))
        self._sky = _noise(random, (48, 1024), (150, 185, 230), 22, 10)
        self._boards = [self._board(random, i, side) for side in (-1, 1) for i in range(0, len(self._centre), 22)]

    @property
    def steering(self) -> Array:
        """(N,) the front wheels' angle in radians, positive to the left."""
        curvature = np.interp(self.times * self.speed, self._distance, np.gradient(self._heading, _STEP))
        return np.asarray(-np.arctan(WHEELBASE * curvature))

    def world_from_camera(self, index: int) -> Array:
        """(4, 4)."""
        x, z, heading = (
            np.interp(self.times[index] * self.speed, self._distance, v) for v in (*self._centre.T, self._heading)
        )
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = rotation_matrices(np.array([[0, heading, 0]]))[0], (x, -CAMERA_HEIGHT, z)
        return pose

    def render(self, index: int) -> tuple[Image, Array]:
        """RGB (H, W, 3) and depth in metres (H, W)."""
        pose, (height, width) = self.world_from_camera(index), (2 * self.size[0], 2 * self.size[1])
        across = (((np.arange(width) + 0.5) / width - self.camera.cx) / self.camera.fx).astype("f4")
        down = (((np.arange(height) + 0.5) / height - self.camera.cy) / self.camera.fy).astype("f4")[:, None]
        eye, rays = pose[::2, 3], np.outer(across, pose[::2, 0]) + pose[::2, 2]
        depth = np.repeat(CAMERA_HEIGHT / np.maximum(down, CAMERA_HEIGHT / SKY_DEPTH), width, axis=1)
        x, z = ((eye[axis] - self._origin[axis] + depth * rays[:, axis]) / _TEXEL for axis in (0, 1))
        far = np.clip(depth / 20 - 0.4, 0, 1)  # Distant ground comes from a blurred copy, or it would shimmer.
        image = cv2.blendLinear(_look_up(self._ground, x, z), _look_up(self._far_ground, x / 4, z / 4), 1 - far, far)
        sky = down[:, 0] <= CAMERA_HEIGHT / SKY_DEPTH
        azimuth = np.arctan2(rays[:, 0], rays[:, 1]) / (2 * math.pi) + 0.5
        image[sky] = _look_up(self._sky, azimuth * 1024, -down[sky] / np.hypot(1, across) * 160)
        for board in self._boards:
            if np.abs(board.foot - eye).max() < _SIGHT:
                _draw(board, eye, rays, down, image, depth)
        return resize(image, self.size), 1 / resize(1 / depth, self.size)

    def frames(self) -> Iterator[Frame]:
        return (Frame(time, self.render(index)[0]) for index, time in enumerate(self.times.tolist()))

    def write(self, video: Path) -> Path:
        """Writes a log: the video, and a table of the same name."""
        write_video(video, self.frames())
        write_csv(
            video.with_suffix(".csv"), ("time", "steering"), np.column_stack([self.times, self.steering]).tolist()
        )
        return video

    def _paint_ground(self, random: np.random.Generator) -> Image:
        width, height = ((self._centre.max(axis=0) + 25 - self._origin) / _TEXEL).astype(int)
        ground = np.full((height, width, 3), (80, 120, 65), np.uint8)

        def stripe(offset: float, half_width: float, colour: tuple[int, int, int], part: slice = slice(None)) -> None:
            sides = [(self._centre + (offset + sign * half_width) * self._right)[part][::sign] for sign in (1, -1)]
            outline = ((np.vstack(sides) - self._origin) / _TEXEL * 16).astype(np.int32)
            cv2.fillPoly(ground, [outline], colour, cv2.LINE_AA, 4)

        stripe(0, HALF_ROAD, (95, 95, 100))
        for offset in (-HALF_ROAD + 0.3, HALF_ROAD - 0.3):
            stripe(offset, 0.08, (220, 220, 220))
        for start in range(0, len(self._centre) - 10, 24):
            stripe(-1.2, 0.08, (220, 190, 60), slice(start, start + 10))
        grain = np.tile(_noise(random, (512, 512), (128,) * 3, 16, 7), (height // 512 + 1, width // 512 + 1, 1))
        return cv2.addWeighted(ground, 1, grain[:height, :width], 1, -128)

    def _board(self, random: np.random.Generator, index: int, side: int) -> _Board:
        foot = self._centre[index] + side * random.uniform(HALF_ROAD + 1.5, HALF_ROAD + 9) * self._right[index]
        angle = self._heading[index] + side * random.uniform(0.5, 1.6)
        along = random.uniform(1.5, 4.5) * np.array([math.sin(angle), math.cos(angle)])
        return _Board(
            foot, along, random.uniform(2, 7), _noise(random, (48, 48), tuple(random.integers(50, 200, 3)), 40, 6)
        )


def _draw(board: _Board, eye: Array, rays: Array, down: Array, image: Image, depth: Array) -> None:
    """`rays` (W, 2) are each column's direction over the ground; `down` (H, 1) is each row's slope."""
    offset = board.foot - eye
    crossing = rays[:, 0] * board.along[1] - rays[:, 1] * board.along[0] + 1e-12
    distance = (offset[0] * board.along[1] - offset[1] * board.along[0]) / crossing
    share = (offset[0] * rays[:, 1] - offset[1] * rays[:, 0]) / crossing
    (hit,) = np.nonzero((distance > 0.1) & (share >= 0) & (share <= 1))
    if len(hit):
        columns = slice(hit[0], hit[-1] + 1)
        up = (CAMERA_HEIGHT - down * distance[columns]) / board.height
        seen = (up >= 0) & (up <= 1) & (distance[columns] < depth[:, columns])
        np.copyto(image[:, columns], _look_up(board.texture, share[columns] * 47, up * 47), where=seen[..., None])
        np.copyto(depth[:, columns], distance[columns], where=seen)


def _look_up(texture: Image, x: Array, y: Array) -> Image:
    x, y = (np.ascontiguousarray(values, "f4") for values in np.broadcast_arrays(x, y))
    return cv2.remap(texture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _noise(random: np.random.Generator, size: Size, colour: tuple[int, ...], contrast: float, grain: int) -> Image:
    coarse = random.normal(0, contrast, (size[0] // grain, size[1] // grain)).astype("f4")
    return np.asarray(
        np.clip(cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)[..., None] + colour, 0, 255), np.uint8
    )
