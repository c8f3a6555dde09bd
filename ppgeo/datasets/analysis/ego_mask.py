"""Finds what is fixed to the camera: black bars, a bonnet, a dashboard, a mirror, a timestamp, a logo.

Sky and asphalt hardly change either, so stillness is no evidence. An edge that stays put is,
unless it runs along the flow as a lane line does.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.framing import Box

BLACK_LEVEL = 20
MAX_ENCLOSED_SKY = 0.1
"""Above the horizon, a larger enclosed share of the picture is sky behind a skyline, not a mirror."""


def find_picture(frames: Sequence[Image]) -> Box:
    """The part of gray `frames` (H, W) inside their black bars."""
    black = np.max(frames, axis=0) <= BLACK_LEVEL
    edges: list[float] = []
    for is_bar in (black.mean(axis=1) > 0.9, black.mean(axis=0) > 0.9):
        (lit,) = np.nonzero(~is_bar)
        if len(lit) < 0.25 * len(is_bar):
            return Box()
        # The line next to a bar is blended with it.
        start, stop = lit[0] + (lit[0] > 0), lit[-1] + 1 - (lit[-1] + 1 < len(is_bar))
        edges += [float(start / len(is_bar)), float(stop / len(is_bar))]
    return Box(*edges)


def find_ego_mask(pairs: Sequence[tuple[Image, Image]], travel_point: tuple[float, float]) -> Image:
    """A mask (H, W): 0 on fixtures, 255 on the scene.

    `pairs` are tracking images a moment apart, spread over the time that the vehicle moves.
    `travel_point` is where it heads, as shares of the width and height.
    """
    height, width = pairs[0][0].shape
    rows, columns = np.mgrid[:height, :width].astype(np.float32)
    outward = (columns - travel_point[0] * width) + 1j * (rows - travel_point[1] * height)
    direction, gradient, unchanged = _edge_statistics(pairs)
    across_flow = np.abs((direction * outward.conj()).real) / (np.abs(outward) + 1e-6)

    # Distant things keep still as well, so near and above the horizon only crisp edges count.
    low = rows > (travel_point[1] + 0.15) * height
    crisp = (np.abs(gradient) > 18) & (np.abs(direction) > 0.85) & (np.abs(outward) > 0.12 * width)
    edges = np.where(low, across_flow > 0.5, crisp & (across_flow > 0.6))
    for _ in range(8):  # A bonnet's outline runs along the flow where it curves down; follow it there.
        edges |= _dilate(edges, 5, 9) & low & (np.abs(direction) > 0.85)
    fixed = _enclosed(edges, low, travel_point) | _overlays(crisp & (across_flow > 0.6), crisp | (unchanged > 0.4))
    return np.asarray(255 * ~_dilate(fixed, 5, 5), np.uint8)


def _edge_statistics(pairs: Sequence[tuple[Image, Image]]) -> tuple[Array, Array, Array]:
    """Per pixel: mean edge direction and mean gradient (complex), and how often a strong edge survives a pair."""
    direction, gradient, unchanged = (np.zeros(pairs[0][0].shape, kind) for kind in ("c8", "c8", "f4"))
    for pair in pairs:
        first, second = (
            cv2.merge([cv2.Sobel(image, cv2.CV_32F, dx, 1 - dx, scale=1 / 8) for dx in (1, 0)]).view("c8")[..., 0]
            for image in pair
        )
        strength = np.abs(first)
        direction += first * (1 / np.sqrt(strength**2 + 2.0**2))
        gradient += first
        unchanged += (strength > 8) & (np.abs(first - second) < 0.3 * strength)
    return direction / len(pairs), gradient / len(pairs), unchanged / len(pairs)


def _enclosed(edges: Array, low: Array, travel_point: tuple[float, float]) -> Array:
    """What fixed edges wall off from the point of travel."""
    height, width = edges.shape
    walls = _dilate(edges, 5, 15)
    count, regions = cv2.connectedComponents((~walls).astype(np.uint8), connectivity=4)
    areas = np.bincount(regions.ravel(), minlength=count)
    areas[0] = 0
    row, column = np.clip((travel_point[1] * height, travel_point[0] * width), 0, (height - 1, width - 1))
    scene = regions == (regions[int(row), int(column)] or areas.argmax())
    beyond = ~_dilate(scene, 5, 15)
    count, parts = cv2.connectedComponents(beyond.astype(np.uint8))
    fixed = np.zeros_like(beyond)
    for part in (parts == label for label in range(1, count)):
        at_bottom = part[-1].sum() > 0.1 * width
        at_border = part[0].any() or part[:, 0].any() or part[:, -1].any()
        is_mirror = at_border and (part & ~walls).any() and (part & ~low).mean() < MAX_ENCLOSED_SKY
        if at_bottom or is_mirror:
            fixed |= part
    return fixed


def _overlays(certain: Array, likely: Array) -> Array:
    """Boxes around text and logos: groups of `likely` edges with enough `certain` ones among them."""
    count, groups, boxes, _ = cv2.connectedComponentsWithStats(_dilate(likely, 3, 9).astype(np.uint8))
    votes = np.bincount(groups[certain], minlength=count)
    members = np.bincount(groups[likely], minlength=count)
    fixed = np.zeros_like(certain)
    for label in range(1, count):
        left, top, width, height, area = boxes[label]
        if votes[label] >= max(12, 0.15 * members[label]) and area > 0.6 * width * height:
            # The last digits of a clock change too often to be seen as fixed.
            spare = height if width > 3 * height else 0
            fixed[top : top + height, max(0, left - spare) : left + width + spare] = True
    return fixed


def _dilate(mask: Array, height: int, width: int) -> Array:
    return cv2.dilate(mask.astype(np.uint8), np.ones((height, width), np.uint8)) > 0
