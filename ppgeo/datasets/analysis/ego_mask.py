"""Finds what is fixed to the camera: black bars, a bonnet, a dashboard, a mirror, a timestamp, a logo.

These move with the vehicle, so they break the assumption of a static scene and must be masked out.

Looking for pixels that hardly change does not work: sky and asphalt hardly change either. An edge that stays put
does give them away. Averaged over a drive, the scene's edges point every way and cancel, while a fixed edge keeps its
direction. The exception is an edge that runs along the flow, such as a lane line, which slides along itself. So:

1. Find the edges that stay put although they lie across the flow.
2. Mask what those edges wall off from the road ahead, such as a bonnet or a mirror.
3. Mask a box around each dense group of crisp fixed edges, which is text or a logo.

Two-dimensional vectors, such as image gradients, are complex numbers here: x + iy.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.framing import Box

BLACK_LEVEL = 20
"""The brightest gray level, of 255, that a black bar may have."""
MAX_ENCLOSED_SKY = 0.1
"""Above the horizon, a walled-off part over this fraction of the picture is sky behind a skyline, not a mirror."""
_FOREGROUND_BELOW_HORIZON = 0.15
"""The foreground begins this far below the horizon, as a fraction of the height."""
_STEADY_DIRECTION = 0.85
"""If a pixel's mean edge direction is longer than this, it has nearly the same edge in every frame."""
_CRISP_GRADIENT = 18
"""The mean gradient of a crisp edge, in gray levels per pixel."""
_STRONG_GRADIENT = 8
"""The gradient of a strong edge in one frame, in gray levels per pixel."""
_NOISE_GRADIENT = 2.0
"""Gradients weaker than this, in gray levels per pixel, count for little in the mean edge direction."""
_WALL_SIZE = (5, 15)
"""The height and width in pixels to which fixed edges are thickened, to close the gaps in them."""


class _EdgeStatistics(NamedTuple):
    """Averages over many frames for each pixel, all (H, W)."""

    direction: Array
    """The mean of the gradient's unit vector: near length 1 on a fixed edge, and near 0 on the passing scene."""
    gradient: Array
    """The mean gradient."""
    unchanged_fraction: Array
    """The fraction of pairs in which a strong edge is there in both frames."""


def find_picture(frames: Sequence[Image]) -> Box:
    """Return the part of gray `frames` (H, W) that lies inside their black bars.

    Example:
        >>> letterboxed = np.pad(np.full((60, 100), 128, np.uint8), ((20, 20), (0, 0)))
        >>> find_picture([letterboxed])
        Box(top=0.21, bottom=0.79, left=0.0, right=1.0)
    """
    always_black = np.max(frames, axis=0) <= BLACK_LEVEL
    rows = _between_bars(always_black.mean(axis=1) > 0.9)
    columns = _between_bars(always_black.mean(axis=0) > 0.9)
    if rows is None or columns is None:
        return Box()
    return Box(*rows, *columns)


def _between_bars(is_bar: Array) -> tuple[float, float] | None:
    """Return the picture's start and end along one axis, as fractions. None if over 3/4 of the lines are black."""
    line_count = len(is_bar)
    (lit,) = np.nonzero(~is_bar)
    if len(lit) < 0.25 * line_count:
        return None
    start = lit[0]
    stop = lit[-1] + 1
    # The line next to a bar is blended with it.
    if start > 0:
        start += 1
    if stop < line_count:
        stop -= 1
    return float(start / line_count), float(stop / line_count)


def find_ego_mask(pairs: Sequence[tuple[Image, Image]], travel_point: tuple[float, float]) -> Image:
    """Find the parts of the picture that are fixed to the camera.

    Args:
        pairs: Gray images (H, W) from `tracking_image`. The two of a pair lie a moment apart, and the pairs cover the
            time in which the vehicle moves.
        travel_point: x and y of where the vehicle heads, as fractions of the width and height.

    Returns:
        uint8 (H, W): 0 on what is fixed to the camera, and 255 on the scene.
    """
    height, width = pairs[0][0].shape
    travel_x, horizon = travel_point
    rows, columns = np.mgrid[:height, :width].astype(np.float32)
    edges = _edge_statistics(pairs)

    # The scene flows outwards from the point of travel. An edge lies across the flow if its gradient points along it.
    outward = (columns - travel_x * width) + 1j * (rows - horizon * height)
    across_flow = np.abs((edges.direction * outward.conj()).real) / (np.abs(outward) + 1e-6)
    steady = np.abs(edges.direction) > _STEADY_DIRECTION

    # Distant things keep still as well, so outside the foreground only crisp edges count, and none straight ahead.
    foreground = rows > (horizon + _FOREGROUND_BELOW_HORIZON) * height
    crisp = (np.abs(edges.gradient) > _CRISP_GRADIENT) & steady & (np.abs(outward) > 0.12 * width)
    crisp_across_flow = crisp & (across_flow > 0.6)
    fixed_edges = np.where(foreground, across_flow > 0.5, crisp_across_flow)

    # A bonnet's outline runs along the flow where it curves down; follow it there.
    for _ in range(8):
        fixed_edges |= _dilate(fixed_edges, 5, 9) & foreground & steady

    vehicle_parts = _find_walled_off(fixed_edges, foreground, travel_point)
    overlays = _find_overlays(certain=crisp_across_flow, likely=crisp | (edges.unchanged_fraction > 0.4))
    scene = ~_dilate(vehicle_parts | overlays, 5, 5)
    return np.asarray(255 * scene, np.uint8)


def _edge_statistics(pairs: Sequence[tuple[Image, Image]]) -> _EdgeStatistics:
    shape = pairs[0][0].shape
    direction_sum = np.zeros(shape, np.complex64)
    gradient_sum = np.zeros(shape, np.complex64)
    unchanged_count = np.zeros(shape, np.float32)
    for first, second in pairs:
        gradient = _gradient(first)
        strength = np.abs(gradient)
        change = np.abs(gradient - _gradient(second))
        direction_sum += gradient * (1 / np.sqrt(strength**2 + _NOISE_GRADIENT**2))
        gradient_sum += gradient
        unchanged_count += (strength > _STRONG_GRADIENT) & (change < 0.3 * strength)
    return _EdgeStatistics(direction_sum / len(pairs), gradient_sum / len(pairs), unchanged_count / len(pairs))


def _gradient(image: Image) -> Array:
    """Return the complex gradient (H, W) of a gray image, in gray levels per pixel."""
    along_x = cv2.Sobel(image, cv2.CV_32F, 1, 0, scale=1 / 8)
    along_y = cv2.Sobel(image, cv2.CV_32F, 0, 1, scale=1 / 8)
    return cv2.merge([along_x, along_y]).view(np.complex64)[..., 0]


def _find_walled_off(fixed_edges: Array, foreground: Array, travel_point: tuple[float, float]) -> Array:
    """Return the parts of the vehicle (H, W) that `fixed_edges` separate from the point of travel."""
    width = fixed_edges.shape[1]
    walls = _dilate(fixed_edges, *_WALL_SIZE)
    # Growing the scene by as much gives back what the thickened walls took from it.
    outside_scene = ~_dilate(_open_region_around(travel_point, walls), *_WALL_SIZE)

    count, labels = cv2.connectedComponents(outside_scene.astype(np.uint8))
    fixed = np.zeros_like(outside_scene)
    for label in range(1, count):
        part = labels == label
        is_bonnet = part[-1].sum() > 0.1 * width
        touches_top_or_side = part[0].any() or part[:, 0].any() or part[:, -1].any()
        # A mirror has an inside, unlike a lone edge, and is too small to be the sky.
        is_mirror = touches_top_or_side and (part & ~walls).any() and (part & ~foreground).mean() < MAX_ENCLOSED_SKY
        if is_bonnet or is_mirror:
            fixed |= part
    return fixed


def _open_region_around(point: tuple[float, float], walls: Array) -> Array:
    """Return the region (H, W) between `walls` that holds `point`, or the largest one if the point is on a wall."""
    height, width = walls.shape
    count, labels = cv2.connectedComponents((~walls).astype(np.uint8), connectivity=4)
    row, column = np.clip((point[1] * height, point[0] * width), 0, (height - 1, width - 1))
    label = labels[int(row), int(column)]
    if label == 0:  # The label of the walls.
        areas = np.bincount(labels.ravel().astype(int), minlength=count)
        areas[0] = 0
        label = areas.argmax()
    return np.asarray(labels == label)


def _find_overlays(certain: Array, likely: Array) -> Array:
    """Return boxes (H, W) around text and logos: groups of `likely` fixed edges with enough `certain` ones."""
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(_dilate(likely, 3, 9).astype(np.uint8))
    certain_pixels = np.bincount(labels[certain].astype(int), minlength=count)
    likely_pixels = np.bincount(labels[likely].astype(int), minlength=count)
    fixed = np.zeros_like(certain)
    for label in range(1, count):
        left, top, width, height, area = boxes[label]
        is_certain = certain_pixels[label] >= max(12, 0.15 * likely_pixels[label])
        fills_its_box = area > 0.6 * width * height
        if is_certain and fills_its_box:
            # The last digits of a clock change too often to be seen as fixed, so a line of text gets a margin.
            margin = height if width > 3 * height else 0
            fixed[top : top + height, max(0, left - margin) : left + width + margin] = True
    return fixed


def _dilate(mask: Array, height: int, width: int) -> Array:
    return cv2.dilate(mask.astype(np.uint8), np.ones((height, width), np.uint8)) > 0
