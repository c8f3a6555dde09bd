"""Line charts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ppgeo.core.files import atomic
from ppgeo.core.serialization import Json
from ppgeo.imaging.arrays import Array

TITLES = {"photometric_ratio": "photometric loss / no-motion loss", "track_error_px": "track error (px)"}


def save_figure(figure: Figure, path: Path) -> None:
    with atomic(path) as partial:
        figure.savefig(partial, dpi=90)


def save_curves(history: Sequence[Json], metrics: Sequence[str], path: Path) -> None:
    """A panel for each of `metrics`, from rows with a `split` and a `step`."""
    figure = Figure((4.2 * len(metrics), 3.4))
    figure.subplots_adjust(0.16 / len(metrics), 0.15, 0.98, 0.9, 0.25)
    for axes, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        for split, style in (("train", "-"), ("validation", "o-")):
            rows = [row for row in history if row["split"] == split]
            axes.plot([row["step"] for row in rows], [row[metric] for row in rows], style, label=split)
        axes.set(title=TITLES.get(metric, metric), xlabel="step")
        axes.grid(alpha=0.3)
    axes.legend()
    save_figure(figure, path)


class Line(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float] | None = None


def line_chart(lines: Sequence[Line], x_label: str, y_label: str) -> Figure:
    figure = Figure((6, 3.6))
    axes = figure.subplots()
    drawn = [axes.errorbar(line.x, line.y, line.spread, marker="o", markersize=4, capsize=3) for line in lines]
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, None))
    axes.grid(alpha=0.3)
    legend = axes.legend(drawn, [line.name for line in lines], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # Names are the user's, and may hold dollar signs.
    return figure


def save_routes(routes: Mapping[str, Array], path: Path) -> None:
    """Positions in metres (N, 3), from above."""
    figure = Figure((6, 6), layout="constrained")
    axes = figure.subplots()
    for name, route in routes.items():
        axes.plot(route[:, 0], route[:, 2], label=name)
    axes.set(xlabel="right of the start (m)", ylabel="ahead of the start (m)")
    axes.axis("equal")
    axes.grid(alpha=0.3)
    axes.legend()
    save_figure(figure, path)


def save_steering(curves: Mapping[str, Array], times: Array, joined: Array, path: Path) -> None:
    """Draw steering against time, with the gaps closed up and the lines broken there.

    Args:
        curves: Steering (N,) in the log's units, by name.
        times: Seconds (N,).
        joined: False where a gap separates two frames, (N - 1,).
        path: A PNG file.
    """
    seconds = np.append(0, np.cumsum(np.diff(times) * joined))
    gaps = np.flatnonzero(~joined) + 1
    figure = Figure((12, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, steering in curves.items():
        axes.plot(np.insert(seconds, gaps, np.nan), np.insert(steering, gaps, np.nan), label=name, linewidth=1)
    axes.set(xlabel="seconds of labelled driving", ylabel="steering, in the log's units")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper right")
    save_figure(figure, path)
