"""From the logs of real or simulated trials to a table and a map."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ppgeo.core.files import StrPath, as_paths
from ppgeo.core.options import checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.serialization import Json
from ppgeo.trials.config import TrialConfig
from ppgeo.trials.metrics import lap_metrics, without_courtesy
from ppgeo.trials.reader import read_laps
from ppgeo.trials.route_map import EVENT_LAYERS, draw_route
from ppgeo.viz.pages import write_page


@checked
def trial(
    logs: StrPath | Sequence[StrPath], out: StrPath, config: TrialConfig = TrialConfig(), overwrite: bool = False
) -> Json:
    """Writes an HTML page, and returns its table: a row for each model, over all its laps."""
    paths = as_paths(logs)
    with output_file(out, (".html", ".htm"), paths, overwrite) as path:
        table = _write_report(paths, path, config)
    return {"out": str(out), "table": table}


def _write_report(logs: Sequence[Path], path: Path, config: TrialConfig) -> list[Json]:
    by_model = defaultdict(list)
    for lap in read_laps(logs, config.columns):
        by_model[lap.model].append(without_courtesy(lap) if config.skip_courtesy else lap)
    table = [{"model": model} | lap_metrics(laps) for model, laps in by_model.items()]
    write_page(
        path,
        "trial.html",
        table=table,
        events={name: label for name, label in EVENT_LAYERS.items() if any(row[name] is not None for row in table)},
        maps={model: route for model, laps in by_model.items() if (route := draw_route(laps))},
        config=config,
    )
    return table
