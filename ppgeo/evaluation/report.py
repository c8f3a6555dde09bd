"""Gathers a comparison's runs into its table and report."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from ppgeo.core import serialization
from ppgeo.core.files import write_csv
from ppgeo.datasets.footage.sequence import read_image
from ppgeo.imaging.arrays import Image
from ppgeo.viz.curves import Line, line_chart
from ppgeo.viz.pages import embed_figure, embed_image, write_page

RESULT_NAME, SALIENCY_NAME = "result.json", "saliency.jpg"
REPORT_NAME = "report.html"
CSV_NAME = "results.csv"
_KEY = ("encoder", "gray", "freeze", "head", "fusion", "label_fraction")
_COLUMNS = (*_KEY[:3], "label_fraction", "seed", "labels", "rmse", "mae", "smoothness", "constant_rmse", *_KEY[3:5])


def publish(folder: Path, shown: Image, test_frames: int) -> list[serialization.Json]:
    """`shown` (N, H, W, 3) are the frames under the saliency maps."""
    groups = defaultdict(list)
    for path in sorted(folder.glob(f"runs/*/{RESULT_NAME}")):
        run: serialization.Json = serialization.read_json(path, "run") | {"folder": path.parent}
        groups[(*(run[key] for key in _KEY), run["weights"])].append(run)
    cells = [groups[key] for key in sorted(groups, key=lambda key: (key[0].startswith(("imagenet:", "random:")), key))]
    write_csv(folder / CSV_NAME, _COLUMNS, ([run[column] for column in _COLUMNS] for runs in cells for run in runs))
    table = [_summary(runs) for runs in cells]
    by_model = defaultdict(list)
    for row, runs in zip(table, cells, strict=True):
        extras = [
            part for part in (row["head"], row["fusion"], row["gray"] and "gray") if part not in ("mlp", "none", False)
        ]
        by_model[", ".join([row["encoder"], row["freeze"], *extras])].append((row, runs[0]))
    efficiency, losses, saliency = [], [], [("input", embed_image(np.hstack(list(shown))))]
    for name, entries in by_model.items():
        shares, errors, spreads = (
            [row[key] or 0 for row, _ in entries] for key in ("label_fraction", "rmse", "rmse_spread")
        )
        efficiency.append(Line(name, [100 * share for share in shares], errors, spreads))
        fullest = entries[-1][1]
        history = [row for row in fullest["history"] if row["split"] == "validation"]
        losses.append(Line(name, [row["step"] for row in history], [row["loss"] for row in history]))
        if (picture := read_image(fullest["folder"] / SALIENCY_NAME)) is not None:
            saliency.append((name, embed_image(picture)))
    write_page(
        folder / REPORT_NAME,
        "compare.html",
        table=table,
        best={
            share: min(row["rmse"] for row in table if row["label_fraction"] == share)
            for share in {row["label_fraction"] for row in table}
        },
        test_frames=test_frames,
        efficiency=embed_figure(line_chart(efficiency, "labels used (%)", "steering RMSE on the test frames")),
        losses=embed_figure(line_chart(losses, "step", "validation loss")),
        saliency=saliency,
    )
    return table


def _summary(runs: list[serialization.Json]) -> serialization.Json:
    means = {
        name: float(np.mean([run[name] for run in runs])) for name in ("rmse", "mae", "smoothness", "constant_rmse")
    }
    spread = float(np.std([run["rmse"] for run in runs], ddof=1)) if len(runs) > 1 else None
    seen = {"saw_test_footage": any(run.get("saw_test_footage") for run in runs)}
    return (
        {key: runs[0][key] for key in _KEY}
        | seen
        | {"seeds": len(runs), "rmse": means["rmse"], "rmse_spread": spread}
        | means
    )
