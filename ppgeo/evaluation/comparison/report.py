"""Writes a comparison's HTML report: the table, two charts and the saliency maps."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from ppgeo.core.serialization import Json
from ppgeo.datasets.footage.sequence import read_image
from ppgeo.evaluation.comparison.held_out import HeldOutSet
from ppgeo.evaluation.comparison.results import SALIENCY_NAME, CombinationResult
from ppgeo.viz.curves import Line, line_chart
from ppgeo.viz.pages import embed_figure, embed_image, write_page

REPORT_NAME = "report.html"


def write_report(folder: Path, results: list[CombinationResult], test_set: HeldOutSet) -> None:
    """Write the report into the study `folder`. `results` must be in the order of `read_results`."""
    results_by_model = defaultdict(list)
    for result in results:
        results_by_model[_model_name(result.summary)].append(result)

    efficiency_lines = []
    loss_lines = []
    input_frames = test_set.frames.images[test_set.saliency_rows]
    saliency = [("input", embed_image(np.hstack(list(input_frames))))]
    for name, model_results in results_by_model.items():
        efficiency_lines.append(_efficiency_line(name, [result.summary for result in model_results]))
        example_run = model_results[-1].runs[0]  # The first seed, with the most labels.
        loss_lines.append(_loss_line(name, example_run["history"]))
        picture = read_image(example_run["folder"] / SALIENCY_NAME)
        if picture is not None:
            saliency.append((name, embed_image(picture)))

    table = [result.summary for result in results]
    write_page(
        folder / REPORT_NAME,
        "compare.html",
        table=table,
        best=_lowest_rmse_by_label_fraction(table),
        test_frames=len(test_set.rows),
        efficiency=embed_figure(line_chart(efficiency_lines, "labels used (%)", "steering RMSE on the test frames")),
        losses=embed_figure(line_chart(loss_lines, "step", "validation loss")),
        saliency=saliency,
    )


def _model_name(row: Json) -> str:
    """Return a legend entry: the encoder, its freezing mode, and whichever other options are not the plain ones."""
    parts = [row["encoder"], row["freeze"]]
    if row["head"] != "mlp":
        parts.append(row["head"])
    if row["fusion"] != "none":
        parts.append(row["fusion"])
    if row["gray"]:
        parts.append("gray")
    return ", ".join(parts)


def _efficiency_line(name: str, rows: list[Json]) -> Line:
    """Return one model's test RMSE against the percentage of the labels, with its std as error bars."""
    percentages = [100 * row["label_fraction"] for row in rows]
    errors = [row["rmse"] for row in rows]
    stds = [row["rmse_spread"] or 0 for row in rows]
    return Line(name, percentages, errors, stds)


def _loss_line(name: str, history: list[Json]) -> Line:
    validations = [row for row in history if row["split"] == "validation"]
    return Line(name, [row["step"] for row in validations], [row["loss"] for row in validations])


def _lowest_rmse_by_label_fraction(table: list[Json]) -> dict[float, float]:
    errors = defaultdict(list)
    for row in table:
        errors[row["label_fraction"]].append(row["rmse"])
    return {fraction: min(values) for fraction, values in errors.items()}
