"""Draws the laps of one model as the layers of an SVG map: the route, its colouring, and markers for events."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppgeo.imaging.arrays import Array
from ppgeo.trials.lap import EARTH_RADIUS, Lap

EVENT_LAYERS = {
    "interventions": "Interventions",
    "emergency_stops": "Emergency stops",
    "slow_downs": "Slow-downs",
    "collisions": "Collisions",
}
"""The label on the page for each kind of event."""
COLOURS = ("#d7191c", "#f17c4a", "#e6b422", "#5aa7cf", "#1f5fa8")
"""The colour scale for autonomy and speed, from low to high."""
MAX_POINTS = 6000
"""About the most points that a map's route is drawn with. Longer logs are subsampled."""
MAX_MARKERS = 5000
"""The most markers for each kind of event."""
GRID_CELLS = 100
"""The number of cells along the map's longer side, in the grid that autonomy and speed are averaged over."""
_MARGIN = 0.06
"""The border around the route, as a fraction of its extent."""
_MIN_EXTENT_METRES = 10
_MIN_DROPOUT_SECONDS = 2
"""Shorter losses of position are ignored: a receiver that is slower than the logger leaves short holes all the time."""
_KMH_PER_MPS = 3.6


class ColourBand(NamedTuple):
    """The parts of the route whose autonomy or speed lies in one range."""

    colour: str
    label: str
    """The range, as the legend shows it."""
    path: str
    """SVG path data."""


@dataclass(frozen=True)
class RouteMap:
    """What the report's page needs to draw one map. Coordinates are metres east and south of its top left corner."""

    width: float
    height: float
    web_corner: tuple[float, float, float] | None
    """The corner's x and y in the unit square of web maps, and that square's side in metres. None without GPS."""
    route: str
    """SVG path data for the parts of the route whose positions are known."""
    dropouts: str
    """SVG path data for the straight lines that bridge a loss of position."""
    colour_layers: dict[str, list[ColourBand]]
    """The route coloured by `autonomy`, and by `speed`."""
    markers: dict[str, list[list[float]]]
    """The x and y of each event, by its kind."""


class _Segments(NamedTuple):
    """The straight pieces that a route is drawn with. Each covers one or more rows of a log; arrays are (S,)."""

    endpoints: Array
    """The x and y of the start, then of the end, shape (S, 4)."""
    seconds: Array
    autonomous_seconds: Array
    metres: Array
    dropout_seconds: Array


def draw_route(laps: Sequence[Lap]) -> RouteMap | None:
    """Return one map with all `laps` on it, or None if none of them has positions."""
    laps = [lap for lap in laps if np.isfinite(lap.positions[:, 0]).any()]
    if not laps:
        return None
    first_origin = laps[0].origin
    # Web Mercator's unit square is as wide as the circle of latitude through the route is long.
    world_metres = 2 * math.pi * EARTH_RADIUS * math.cos(math.radians(first_origin[0])) if first_origin else 0
    points_by_lap = [_world_points(lap, world_metres) for lap in laps]
    corner, width, height = _bounding_box(np.concatenate(points_by_lap))
    for points in points_by_lap:
        points -= corner

    segments = _route_segments(laps, points_by_lap)
    is_located = segments.dropout_seconds <= segments.seconds / 2
    return RouteMap(
        width=width,
        height=height,
        web_corner=(corner[0] / world_metres, corner[1] / world_metres, world_metres) if world_metres else None,
        route=_svg_path(segments.endpoints[is_located]),
        dropouts=_svg_path(segments.endpoints[~is_located]),
        colour_layers=_colour_layers(segments, is_located, max(width, height)),
        markers=_event_markers(laps, points_by_lap),
    )


def _world_points(lap: Lap, world_metres: float) -> Array:
    """Return a lap's positions as metres east and south, in a frame that all laps have in common, shape (N, 2)."""
    origin = world_metres * _web_mercator(*lap.origin) if lap.origin else 0
    return np.asarray(lap.positions * (1, -1) + origin)


def _bounding_box(points: Array) -> tuple[Array, float, float]:
    """Return the top left corner, width and height of a box around `points`, shape (N, 2), with a margin."""
    low = np.nanmin(points, axis=0)
    extent = np.nanmax(points, axis=0) - low
    margin = _MARGIN * max(*extent, _MIN_EXTENT_METRES)
    width, height = extent + 2 * margin
    return low - margin, width, height


def _event_markers(laps: Sequence[Lap], points_by_lap: list[Array]) -> dict[str, list[list[float]]]:
    """Return `RouteMap.markers`. An event during a dropout is placed between the fixes around it."""
    markers: dict[str, list[list[float]]] = {}
    for lap, points in zip(laps, points_by_lap, strict=True):
        fix_rows = np.flatnonzero(np.isfinite(points[:, 0]))
        for name, counts in lap.events.items():
            event_rows = np.flatnonzero(counts)
            event_points = np.column_stack([np.interp(event_rows, fix_rows, axis[fix_rows]) for axis in points.T])
            markers.setdefault(name, []).extend(event_points.round(2).tolist())
            del markers[name][MAX_MARKERS:]
    return markers


def _route_segments(laps: Sequence[Lap], points_by_lap: list[Array]) -> _Segments:
    """Return the segments of all laps, subsampled to about `MAX_POINTS`."""
    stride = sum(map(len, points_by_lap)) // MAX_POINTS + 1
    segments_by_lap = [_lap_segments(lap, points, stride) for lap, points in zip(laps, points_by_lap, strict=True)]
    fields = zip(*segments_by_lap, strict=True)
    return _Segments(*[np.concatenate(arrays) for arrays in fields])


def _lap_segments(lap: Lap, points: Array, stride: int) -> _Segments:
    """Return segments that join every `stride`-th fix of a lap, and end at its last."""
    fix_rows = np.flatnonzero(np.isfinite(points[:, 0]))
    boundaries = np.unique(np.append(fix_rows[::stride], fix_rows[-1]))

    def sum_by_segment(values: Array) -> Array:
        total_before_row = np.append(0.0, values.cumsum())
        return np.asarray(np.diff(total_before_row[boundaries]))

    lacks_fix = np.isnan(points[:, 0])
    is_dropout = lacks_fix | np.roll(lacks_fix, -1)
    dropout_seconds = sum_by_segment(lap.seconds * is_dropout)
    dropout_seconds[dropout_seconds <= _MIN_DROPOUT_SECONDS] = 0
    return _Segments(
        endpoints=np.column_stack([points[boundaries[:-1]], points[boundaries[1:]]]),
        seconds=sum_by_segment(lap.seconds),
        autonomous_seconds=sum_by_segment(lap.seconds * lap.autonomous),
        metres=sum_by_segment(lap.metres),
        dropout_seconds=dropout_seconds,
    )


def _colour_layers(segments: _Segments, is_located: Array, map_metres: float) -> dict[str, list[ColourBand]]:
    """Colour the located segments by autonomy and by speed. `map_metres` is the map's longer side.

    All laps are pooled by grid cell, so that the colour shows how often the model managed a stretch of road.
    """
    midpoints = (segments.endpoints[:, :2] + segments.endpoints[:, 2:]) / 2
    grid_coordinates = midpoints // (map_metres / GRID_CELLS)
    cell_indices = np.unique(grid_coordinates, axis=0, return_inverse=True)[1].ravel()
    is_shown = is_located & (segments.seconds > 0)

    def cell_total(values: Array) -> Array:
        """Return, for each shown segment, the sum of `values` over all segments in its cell."""
        return np.asarray(np.bincount(cell_indices, values)[cell_indices[is_shown]])

    seconds = np.maximum(cell_total(segments.seconds), 1e-9)
    metres = cell_total(segments.metres)
    autonomy = cell_total(segments.autonomous_seconds) / seconds
    speed_kmh = _KMH_PER_MPS * metres / seconds
    top_speed_kmh = _KMH_PER_MPS * float((metres / seconds).max(initial=0.1))
    endpoints = segments.endpoints[is_shown]
    return {
        "autonomy": _colour_bands(endpoints, autonomy, 100, "%"),
        "speed": _colour_bands(endpoints, speed_kmh / top_speed_kmh, top_speed_kmh, " km/h"),
    }


def _colour_bands(endpoints: Array, fractions: Array, full_scale: float, unit: str) -> list[ColourBand]:
    """Sort segments into a band for each of `COLOURS`, by their values as `fractions` of `full_scale`."""
    levels = (fractions * len(COLOURS)).astype(int).clip(0, len(COLOURS) - 1)
    band_width = full_scale / len(COLOURS)
    bands = []
    for level, colour in enumerate(COLOURS):
        label = f"{level * band_width:.3g} to {(level + 1) * band_width:.3g}{unit}"
        bands.append(ColourBand(colour, label, _svg_path(endpoints[levels == level])))
    return bands


def _svg_path(endpoints: Array) -> str:
    return "".join("M{:.2f} {:.2f}L{:.2f} {:.2f}".format(*segment) for segment in endpoints)


def _web_mercator(latitude: float, longitude: float) -> Array:
    """Project degrees onto the unit square of web maps, in which x grows eastwards and y southwards.

    Example:
        >>> _web_mercator(0.0, 90.0).tolist()
        [0.75, 0.5]
    """
    x = (longitude + 180) % 360 / 360
    y = 0.5 - math.asinh(math.tan(math.radians(latitude))) / (2 * math.pi)
    return np.array([x, y])
