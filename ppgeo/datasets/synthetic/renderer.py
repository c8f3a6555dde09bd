"""Generates a winding road, and renders a camera's view of it with exact depth.

The scene is flat textured ground, a sky, and upright rectangles (billboards) for roadside objects and cars. As the
camera is level, each column of the image is one direction over the ground and each row is one slope, so casting the
rays takes only a few array operations.

The world has x to the right, y down and z ahead of the start, in metres, with the ground at y = 0. A position is x and
z. A heading is in radians from z towards x, so it grows in a right turn.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ppgeo.imaging.arrays import Array, Image, Size
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.images import resize

# Lengths in metres.
CAMERA_HEIGHT = 1.5
HALF_ROAD = 3.5
"""From the centre line to the road's edge."""
SKY_DEPTH = 1000.0
"""The depth that is reported for the sky."""
_CENTRE_LINE_STEP = 0.25
"""Between the stored points of the centre line."""
_TEXEL_SIZE = 0.08
"""Of one pixel of the ground's texture."""
_GROUND_MARGIN = 25
"""How far the ground's texture reaches beyond the centre line."""
_DRAW_DISTANCE = 70.0
"""Billboards further away are not drawn. The road goes on this far beyond its stated length."""
_CAR_WIDTH = 1.8
_CAR_HEIGHT = 1.5

_STEPS_PER_BILLBOARD = 22
"""Points of the centre line from one roadside billboard to the next."""
_BILLBOARD_TEXELS = 48
"""The side of a billboard's texture, in pixels."""
_SKY_SIZE = (48, 1024)
"""Of the sky's texture, whose width goes once around the horizon."""
_SUPERSAMPLING = 2
"""Frames are rendered this many times larger and then shrunk, which smooths their edges."""


@dataclass(frozen=True)
class Billboard:
    """An upright, textured rectangle that stands on the ground."""

    corner: Array
    """(2,) the position of one bottom corner."""
    base: Array
    """(2,) the vector from that corner to the other bottom corner."""
    height: float
    """In metres."""
    texture: Image


class Road:
    """A winding road with lane lines, and billboards on both sides.

    A place on it is given in metres, by its distance along the centre line and its offset to the right of that line.

    Args:
        length: In metres.
        seed: Picks the bends, the textures and the billboards.
    """

    def __init__(self, length: float, seed: int) -> None:
        random = np.random.default_rng(seed)
        # These hold a value for each point of the centre line.
        self._distance = np.arange(0, length + _DRAW_DISTANCE, _CENTRE_LINE_STEP)
        self._heading = _random_headings(random, self._distance)
        self._curvature = np.gradient(self._heading, _CENTRE_LINE_STEP)
        forwards = np.column_stack([np.sin(self._heading), np.cos(self._heading)])
        self._centre = np.cumsum(forwards, axis=0) * _CENTRE_LINE_STEP
        self._right = forwards[:, ::-1] * (1, -1)

        self._ground_origin = self._centre.min(axis=0) - _GROUND_MARGIN
        self._ground = self._paint_ground(random)
        self._quarter_size_ground = cv2.pyrDown(cv2.pyrDown(self._ground))
        self._sky = _noise_texture(random, _SKY_SIZE, colour=(150, 185, 230), contrast=22, grain=10)
        self._billboards = [
            self._roadside_billboard(random, point, side)
            for side in (-1, 1)
            for point in range(0, len(self._centre), _STEPS_PER_BILLBOARD)
        ]
        self._billboard_corners = np.array([billboard.corner for billboard in self._billboards])

    def place(self, distance: float, offset: float = 0.0) -> tuple[Array, float]:
        """Return the position (2,) of a place on the road, and the road's heading there."""
        x = float(np.interp(distance, self._distance, self._centre[:, 0]))
        z = float(np.interp(distance, self._distance, self._centre[:, 1]))
        heading = float(np.interp(distance, self._distance, self._heading))
        return np.array([x + offset * math.cos(heading), z - offset * math.sin(heading)]), heading

    def locate(self, position: Array) -> tuple[float, float]:
        """Return the distance along the road and the offset of a `position` (2,). This is the inverse of `place`."""
        nearest = np.square(self._centre - position).sum(axis=1).argmin()
        from_nearest = position - self._centre[nearest]
        right_x, right_z = self._right[nearest]
        distance = self._distance[nearest] + from_nearest @ (-right_z, right_x)
        offset = from_nearest @ (right_x, right_z)
        return float(distance), float(offset)

    def curvature(self, distances: Array) -> Array:
        """Return the road's curvature at `distances` along it, in 1/m, positive to the right."""
        return np.asarray(np.interp(distances, self._distance, self._curvature))

    def car(self, distance: float, offset: float, seed: int) -> Billboard:
        """Return a car at a place on the road, as seen from behind or ahead. `seed` picks its colours."""
        left, _ = self.place(distance, offset - _CAR_WIDTH / 2)
        right, _ = self.place(distance, offset + _CAR_WIDTH / 2)
        texture = _billboard_texture(np.random.default_rng(seed), grain=12)
        return Billboard(left, right - left, _CAR_HEIGHT, texture)

    def render(
        self, position: Array, heading: float, camera: Camera, size: Size, cars: Sequence[Billboard] = ()
    ) -> tuple[Image, Array]:
        """Render the view of a level camera, `CAMERA_HEIGHT` above `position` (2,), that faces along `heading`.

        Returns:
            The RGB image (H, W, 3) and the depth in metres (H, W), both of `size`.
        """
        height = _SUPERSAMPLING * size[0]
        width = _SUPERSAMPLING * size[1]
        # x/z of each column (W,) and y/z of each row (H, 1), in the camera's axes.
        column_slope = (((np.arange(width) + 0.5) / width - camera.cx) / camera.fx).astype(np.float32)
        row_slope = (((np.arange(height) + 0.5) / height - camera.cy) / camera.fy).astype(np.float32)[:, None]
        # How far each column's ray moves over the ground for a metre of depth, (W, 2).
        forwards = np.array([math.sin(heading), math.cos(heading)])
        right = forwards[::-1] * (1, -1)
        rays = (np.outer(column_slope, right) + forwards).astype(np.float32)

        horizon_slope = CAMERA_HEIGHT / SKY_DEPTH
        sky_rows = int((row_slope <= horizon_slope).sum())
        depth = np.repeat(CAMERA_HEIGHT / np.maximum(row_slope, horizon_slope), width, axis=1)
        image = np.empty((height, width, 3), np.uint8)
        image[:sky_rows] = self._render_sky(rays, column_slope, row_slope[:sky_rows])
        image[sky_rows:] = self._render_ground(position, rays, depth[sky_rows:])
        for billboard in [*self._billboards_in_view(position, forwards), *cars]:
            _draw_billboard(billboard, position, rays, row_slope, image, depth)
        return resize(image, size), 1 / resize(1 / depth, size)

    def _render_sky(self, rays: Array, column_slope: Array, row_slope: Array) -> Image:
        azimuth_in_turns = np.arctan2(rays[:, 0], rays[:, 1]) / (2 * math.pi) + 0.5
        elevation_slope = -row_slope / np.hypot(1, column_slope)
        return _sample(self._sky, azimuth_in_turns * _SKY_SIZE[1], elevation_slope * 160)

    def _render_ground(self, position: Array, rays: Array, depth: Array) -> Image:
        texel_x = (float(position[0] - self._ground_origin[0]) + depth * rays[:, 0]) / _TEXEL_SIZE
        texel_z = (float(position[1] - self._ground_origin[1]) + depth * rays[:, 1]) / _TEXEL_SIZE
        sharp = _sample(self._ground, texel_x, texel_z)
        # Distant ground comes from a blurred copy, or it shimmers. The blend runs from 8 to 28 metres.
        blurred = _sample(self._quarter_size_ground, texel_x / 4, texel_z / 4)
        blurred_weight = np.clip(depth / 20 - 0.4, 0, 1)
        return cv2.blendLinear(sharp, blurred, 1 - blurred_weight, blurred_weight)

    def _billboards_in_view(self, position: Array, forwards: Array) -> list[Billboard]:
        """Return the roadside billboards that are near enough, and not well behind the camera."""
        offsets = self._billboard_corners - position
        visible = (np.abs(offsets).max(axis=1) < _DRAW_DISTANCE) & (offsets @ forwards > -5)
        return [self._billboards[number] for number in np.flatnonzero(visible)]

    def _paint_ground(self, random: np.random.Generator) -> Image:
        """Return the ground as seen from above: grass, asphalt and lane lines, with noise over all of it."""
        extent = self._centre.max(axis=0) + _GROUND_MARGIN - self._ground_origin
        width, height = (extent / _TEXEL_SIZE).astype(int)
        ground = np.full((height, width, 3), (80, 120, 65), np.uint8)

        def paint_stripe(
            offset: float, half_width: float, colour: tuple[int, int, int], points: slice = slice(None)
        ) -> None:
            right_edge = (self._centre + (offset + half_width) * self._right)[points]
            left_edge = (self._centre + (offset - half_width) * self._right)[points]
            outline = (np.vstack([right_edge, left_edge[::-1]]) - self._ground_origin) / _TEXEL_SIZE
            # In sixteenths of a pixel, which OpenCV takes as four fractional bits.
            cv2.fillPoly(ground, [(outline * 16).astype(np.int32)], colour, cv2.LINE_AA, shift=4)

        paint_stripe(0, HALF_ROAD, (95, 95, 100))  # The asphalt.
        for offset in (-HALF_ROAD + 0.3, HALF_ROAD - 0.3):  # White edge lines.
            paint_stripe(offset, 0.08, (220, 220, 220))
        for start in range(0, len(self._centre) - 10, 24):  # Yellow dashes.
            paint_stripe(-1.2, 0.08, (220, 190, 60), slice(start, start + 10))

        tile = _noise_texture(random, (512, 512), colour=(128, 128, 128), contrast=16, grain=7)
        noise = np.tile(tile, (height // 512 + 1, width // 512 + 1, 1))[:height, :width]
        return cv2.addWeighted(ground, 1, noise, 1, -128)

    def _roadside_billboard(self, random: np.random.Generator, point: int, side: int) -> Billboard:
        """Return a random billboard beside a `point` of the centre line, on the left (-1) or the right (1) `side`."""
        offset = side * random.uniform(HALF_ROAD + 1.5, HALF_ROAD + 9)
        angle = self._heading[point] + side * random.uniform(0.5, 1.6)
        width = random.uniform(1.5, 4.5)
        height = random.uniform(2, 7)
        return Billboard(
            corner=self._centre[point] + offset * self._right[point],
            base=width * np.array([math.sin(angle), math.cos(angle)]),
            height=height,
            texture=_billboard_texture(random, grain=6),
        )


def _random_headings(random: np.random.Generator, distances: Array) -> Array:
    """Return the heading at `distances` (N,) along a new road: the sum of a long and a short sine wave."""
    amplitudes = (0.55, 0.3)
    metres_per_radian = random.uniform((17, 8), (24, 11))
    phases = random.uniform(0, 2 * math.pi, 2)
    waves = [
        amplitude * np.sin(distances / scale + phase)
        for amplitude, scale, phase in zip(amplitudes, metres_per_radian, phases, strict=True)
    ]
    return np.asarray(np.sum(waves, axis=0))


def _draw_billboard(
    billboard: Billboard, position: Array, rays: Array, row_slope: Array, image: Image, depth: Array
) -> None:
    """Draw `billboard` into `image` and `depth`, wherever it is nearer than what they hold.

    `position`, `rays` (W, 2) and `row_slope` (H, 1) describe the camera, as in `Road.render`.
    """
    # Intersect each column's ray with the base: position + hit_depth * ray = corner + along_base * base.
    to_corner = billboard.corner - position
    base = billboard.base
    determinant = rays[:, 0] * base[1] - rays[:, 1] * base[0] + 1e-12
    hit_depth = (to_corner[0] * base[1] - to_corner[1] * base[0]) / determinant
    along_base = (to_corner[0] * rays[:, 1] - to_corner[1] * rays[:, 0]) / determinant
    (hit_columns,) = np.nonzero((hit_depth > 0.1) & (along_base >= 0) & (along_base <= 1))
    if not len(hit_columns):
        return

    columns = slice(hit_columns[0], hit_columns[-1] + 1)
    hit_depth = hit_depth[columns]
    height_fraction = (CAMERA_HEIGHT - row_slope * hit_depth) / billboard.height
    visible = (height_fraction >= 0) & (height_fraction <= 1) & (hit_depth < depth[:, columns])
    last_texel = _BILLBOARD_TEXELS - 1
    colours = _sample(billboard.texture, along_base[columns] * last_texel, height_fraction * last_texel)
    np.copyto(image[:, columns], colours, where=visible[..., None])
    np.copyto(depth[:, columns], hit_depth, where=visible)


def _sample(texture: Image, x: Array, y: Array) -> Image:
    """Interpolate `texture` at the pixel coordinates `x` and `y`, which broadcast to (H, W)."""
    x, y = np.broadcast_arrays(x, y)
    map_x = np.ascontiguousarray(x, np.float32)
    map_y = np.ascontiguousarray(y, np.float32)
    return cv2.remap(texture, map_x, map_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _billboard_texture(random: np.random.Generator, grain: int) -> Image:
    colour = tuple(random.integers(50, 200, 3).tolist())
    return _noise_texture(random, (_BILLBOARD_TEXELS, _BILLBOARD_TEXELS), colour, contrast=40, grain=grain)


def _noise_texture(
    random: np.random.Generator, size: Size, colour: tuple[int, ...], contrast: float, grain: int
) -> Image:
    """Return `colour` with blotches `grain` pixels wide, whose brightness has a std of `contrast` gray levels."""
    coarse = random.normal(0, contrast, (size[0] // grain, size[1] // grain)).astype(np.float32)
    brightness = cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)
    return np.asarray(np.clip(brightness[..., None] + colour, 0, 255), np.uint8)
