"""The laps of one model as the layers of an SVG map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppgeo.imaging.arrays import Array
from ppgeo.trials.lap import EARTH_RADIUS, Lap

EVENT_LAYERS = {
    "interventions": "Interventions",
    "emergency_stops": "Emergency stops",
    "slow_downs": "Slow-downs",
    "collisions": "Collisions",
}
COLOURS = ("#d7191c", "#f17c4a", "#e6b422", "#5aa7cf", "#1f5fa8")
"""From low to high."""
MAX_POINTS, MAX_MARKERS, CELLS = 6000, 5000, 100


@dataclass(frozen=True)
class RouteMap:
    """Coordinates are metres east and south of the box's corner."""

    width: float
    height: float
    corner: tuple[float, float, float] | None
    """Where the corner lies in the unit square of web maps, and the metres in that square's side."""
    route: str
    dropouts: str
    """SVG paths."""
    shaded: dict[str, list[tuple[str, str, str]]]
    """For autonomy and speed: a colour, its meaning and a path."""
    markers: dict[str, list[list[float]]]


def draw_route(laps: Sequence[Lap]) -> RouteMap | None:
    """None if no lap has positions."""
    laps = [lap for lap in laps if np.isfinite(lap.places[:, 0]).any()]
    if not laps:
        return None
    side = 2 * math.pi * EARTH_RADIUS * math.cos(math.radians(laps[0].origin[0])) if laps[0].origin else 0
    places = [lap.places * (1, -1) + (side * _on_web_map(*lap.origin) if lap.origin else 0) for lap in laps]
    low, high = np.nanmin(np.concatenate(places), axis=0), np.nanmax(np.concatenate(places), axis=0)
    margin = 0.06 * max(*(high - low), 10)
    corner, (width, height) = low - margin, high - low + 2 * margin
    stride, pieces = sum(map(len, places)) // MAX_POINTS + 1, []
    markers: dict[str, list[list[float]]] = {}
    for lap, points in zip(laps, (points - corner for points in places), strict=True):
        (fixed,) = np.nonzero(np.isfinite(points[:, 0]))
        for name, began in lap.events.items():
            spots = np.column_stack([np.interp(np.flatnonzero(began), fixed, axis[fixed]) for axis in points.T])
            markers[name] = (markers.get(name, []) + spots.round(2).tolist())[:MAX_MARKERS]
        pieces.append(_pieces(lap, points, np.unique(np.append(fixed[::stride], fixed[-1]))))
    ends, (seconds, autonomous, metres, blind) = np.concatenate(pieces)[:, :4], np.concatenate(pieces)[:, 4:].T
    # Laps are pooled by place, so that the colour shows how often the model managed a stretch.
    cell = np.unique((ends[:, :2] + ends[:, 2:]) // (2 * max(width, height) / CELLS), axis=0, return_inverse=True)[1]
    time, share, speed = (np.bincount(cell.ravel(), values)[cell.ravel()] for values in (seconds, autonomous, metres))
    seen = blind <= seconds / 2
    shown, time = seen & (seconds > 0), np.maximum(time, 1e-9)
    fastest = 3.6 * float((speed / time)[shown].max(initial=0.1))
    shaded = {
        "autonomy": _shade(ends[shown], (share / time)[shown], 100, "%"),
        "speed": _shade(ends[shown], (3.6 * speed / time)[shown] / fastest, fastest, " km/h"),
    }
    on_web = (corner[0] / side, corner[1] / side, side) if side else None
    return RouteMap(width, height, on_web, _path(ends[seen]), _path(ends[~seen]), shaded, markers)


def _pieces(lap: Lap, points: Array, rows: Array) -> Array:
    """From each of `rows` to the next: both ends, then the seconds, autonomous seconds, metres and seconds unfixed."""
    lost = np.isnan(points[:, 0]) | np.roll(np.isnan(points[:, 0]), -1)
    # A receiver that is slower than the logger leaves short holes all the time.
    blind = lap.seconds * lost
    values = np.column_stack([lap.seconds, lap.seconds * lap.autonomous, lap.metres, blind])
    sums = np.diff(np.vstack([np.zeros(4), values.cumsum(axis=0)])[rows], axis=0)
    sums[:, 3] *= sums[:, 3] > 2
    return np.column_stack([points[rows[:-1]], points[rows[1:]], sums])


def _shade(ends: Array, shares: Array, top: float, unit: str) -> list[tuple[str, str, str]]:
    levels, step = (shares * len(COLOURS)).astype(int).clip(0, len(COLOURS) - 1), top / len(COLOURS)
    return [
        (colour, f"{level * step:.3g} to {(level + 1) * step:.3g}{unit}", _path(ends[levels == level]))
        for level, colour in enumerate(COLOURS)
    ]


def _path(ends: Array) -> str:
    return "".join("M{:.2f} {:.2f}L{:.2f} {:.2f}".format(*piece) for piece in ends)


def _on_web_map(latitude: float, longitude: float) -> Array:
    """Web Mercator, from 0 to 1 eastwards and southwards."""
    return np.array([(longitude + 180) % 360 / 360, 0.5 - math.asinh(math.tan(math.radians(latitude))) / (2 * math.pi)])
