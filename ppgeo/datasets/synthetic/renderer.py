"""A generated road and a camera's view of it, with exact depth.

The world has x to the right, y down and z ahead of the start, in metres, with the ground at y = 0.
A heading is in radians from z towards x, so it grows in a right turn.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.images import resize

CAMERA_HEIGHT = 1.5
HALF_ROAD = 3.5
SKY_DEPTH = 1000.0
_STEP = 0.25
_TEXEL = 0.08
_SIGHT = 70.0
_CAR_WIDTH, _CAR_HEIGHT = 1.8, 1.5


@dataclass(frozen=True)
class Board:
    """An upright, textured rectangle."""

    foot: Array
    along: Array
    """From one bottom corner to the other."""
    height: float
    texture: Image


class Road:
    """Places on it are given by their distance along the centre line, and their offset to its right."""

    def __init__(self, length: float, seed: int) -> None:
        random = np.random.default_rng(seed)
        self._distance = np.arange(0, length + _SIGHT, _STEP)
        waves = zip((0.55, 0.3), random.uniform((17, 8), (24, 11)), random.uniform(0, 2 * math.pi, 2), strict=True)
        self._heading = np.sum(
            [swing * np.sin(self._distance / length + phase) for swing, length, phase in waves], axis=0
        )
        self._curvature = np.gradient(self._heading, _STEP)
        forwards = np.column_stack([np.sin(self._heading), np.cos(self._heading)])
        self._centre, self._right = np.cumsum(forwards, axis=0) * _STEP, forwards[:, ::-1] * (1, -1)
        self._origin = self._centre.min(axis=0) - 25
        self._ground = self._paint_ground(random)
        self._far_ground = cv2.pyrDown(cv2.pyrDown(self._ground))
        self._sky = _noise(random, (48, 1024), (150, 185, 230), 22, 10)
        self._boards = [self._board(random, i, side) for side in (-1, 1) for i in range(0, len(self._centre), 22)]
        self._feet = np.array([board.foot for board in self._boards])

    def place(self, distance: float, offset: float = 0.0) -> tuple[Array, float]:
        """x and z (2,), and the road's heading there."""
        x, z, heading = (float(np.interp(distance, self._distance, v)) for v in (*self._centre.T, self._heading))
        return np.array([x + offset * math.cos(heading), z - offset * math.sin(heading)]), heading

    def locate(self, position: Array) -> tuple[float, float]:
        """The distance and the offset of x and z (2,)."""
        nearest = np.square(self._centre - position).sum(axis=1).argmin()
        away, (right_x, right_z) = position - self._centre[nearest], self._right[nearest]
        return float(self._distance[nearest] + away @ (-right_z, right_x)), float(away @ (right_x, right_z))

    def curvature(self, distances: Array) -> Array:
        """In 1/m, positive to the right."""
        return np.asarray(np.interp(distances, self._distance, self._curvature))

    def car(self, distance: float, offset: float, seed: int) -> Board:
        """Seen from behind or ahead."""
        left, right = (self.place(distance, offset + side * _CAR_WIDTH / 2)[0] for side in (-1, 1))
        return Board(left, right - left, _CAR_HEIGHT, _paint(np.random.default_rng(seed), grain=12))

    def render(
        self, eye: Array, heading: float, camera: Camera, size: Size, cars: Sequence[Board] = ()
    ) -> tuple[Image, Array]:
        """RGB (H, W, 3) and depth in metres (H, W), from a level camera above x and z (2,)."""
        height, width = 2 * size[0], 2 * size[1]
        across = (((np.arange(width) + 0.5) / width - camera.cx) / camera.fx).astype("f4")
        down = (((np.arange(height) + 0.5) / height - camera.cy) / camera.fy).astype("f4")[:, None]
        forwards = np.array([math.sin(heading), math.cos(heading)])
        rays = (np.outer(across, forwards[::-1] * (1, -1)) + forwards).astype("f4")
        depth = np.repeat(CAMERA_HEIGHT / np.maximum(down, CAMERA_HEIGHT / SKY_DEPTH), width, axis=1)
        horizon, image = int((down <= CAMERA_HEIGHT / SKY_DEPTH).sum()), np.empty((height, width, 3), np.uint8)
        azimuth = np.arctan2(rays[:, 0], rays[:, 1]) / (2 * math.pi) + 0.5
        image[:horizon] = _look_up(self._sky, azimuth * 1024, -down[:horizon] / np.hypot(1, across) * 160)
        x, z = ((float(eye[axis] - self._origin[axis]) + depth[horizon:] * rays[:, axis]) / _TEXEL for axis in (0, 1))
        far = np.clip(depth[horizon:] / 20 - 0.4, 0, 1)  # Distant ground comes from a blurred copy, or it shimmers.
        image[horizon:] = cv2.blendLinear(
            _look_up(self._ground, x, z), _look_up(self._far_ground, x / 4, z / 4), 1 - far, far
        )
        visible = (np.abs(self._feet - eye).max(axis=1) < _SIGHT) & ((self._feet - eye) @ forwards > -5)
        for board in (*(self._boards[number] for number in np.flatnonzero(visible)), *cars):
            _draw(board, eye, rays, down, image, depth)
        return resize(image, size), 1 / resize(1 / depth, size)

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

    def _board(self, random: np.random.Generator, index: int, side: int) -> Board:
        foot = self._centre[index] + side * random.uniform(HALF_ROAD + 1.5, HALF_ROAD + 9) * self._right[index]
        angle = self._heading[index] + side * random.uniform(0.5, 1.6)
        along = random.uniform(1.5, 4.5) * np.array([math.sin(angle), math.cos(angle)])
        return Board(foot, along, random.uniform(2, 7), _paint(random, grain=6))


def _paint(random: np.random.Generator, grain: int) -> Image:
    return _noise(random, (48, 48), tuple(random.integers(50, 200, 3)), 40, grain)


def _draw(board: Board, eye: Array, rays: Array, down: Array, image: Image, depth: Array) -> None:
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
