"""Line charts of training curves, comparisons, routes and steering."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ppgeo.core.files import atomic
from ppgeo.core.serialization import Json
from ppgeo.imaging.arrays import Array

TITLES = {"photometric_ratio": "photometric loss / no-motion loss", "track_error_px": "track error (px)"}
"""Chart titles for the metrics whose names do not explain themselves."""


def save_figure(figure: Figure, path: Path) -> None:
    """Write a Matplotlib figure atomically, in the format that the suffix of `path` names."""
    with atomic(path) as partial:
        figure.savefig(partial, dpi=90)


def save_curves(history: Sequence[Json], metrics: Sequence[str], path: Path) -> None:
    """Plot training and validation curves, with one panel for each metric.

    Args:
        history: Logged rows, each with a `split` (`train` or `validation`), a `step` and the metrics.
        metrics: The names of the metrics to plot.
        path: A PNG file.
    """
    figure = Figure((4.2 * len(metrics), 3.4))
    figure.subplots_adjust(left=0.16 / len(metrics), bottom=0.15, right=0.98, top=0.9, wspace=0.25)
    panels = figure.subplots(1, len(metrics), squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        for split, style in (("train", "-"), ("validation", "o-")):
            rows = [row for row in history if row["split"] == split]
            steps = [row["step"] for row in rows]
            values = [row[metric] for row in rows]
            axes.plot(steps, values, style, label=split)
        axes.set(title=TITLES.get(metric, metric), xlabel="step")
        axes.grid(alpha=0.3)
    axes.legend()
    save_figure(figure, path)


class Line(NamedTuple):
    """One named line of a chart."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    y_error: Sequence[float] | None = None
    """How far each point's error bar reaches above and below it."""


def line_chart(lines: Sequence[Line], x_label: str, y_label: str) -> Figure:
    """Return a chart of `lines` with their error bars and a legend. Its y axis starts at 0."""
    figure = Figure((6, 3.6))
    axes = figure.subplots()
    drawn = [axes.errorbar(line.x, line.y, line.y_error, marker="o", markersize=4, capsize=3) for line in lines]
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, None))
    axes.grid(alpha=0.3)
    names = [line.name for line in lines]
    legend = axes.legend(drawn, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # Names are the user's, and may hold dollar signs.
    return figure


def save_routes(routes: Mapping[str, Array], path: Path) -> None:
    """Plot routes as seen from above.

    Args:
        routes: Positions in metres by name, shape (N, 3). From the start, x points right and z ahead.
        path: A PNG file.
    """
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
        # Matplotlib breaks a line at NaN.
        axes.plot(np.insert(seconds, gaps, np.nan), np.insert(steering, gaps, np.nan), label=name, linewidth=1)
    axes.set(xlabel="seconds of labelled driving", ylabel="steering, in the log's units")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper right")
    save_figure(figure, path)
