"""Turns the logs of real or simulated road trials into a report, with a table of metrics and route maps."""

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
    """Write an HTML report on trial logs.

    Args:
        logs: Tables that a vehicle or `drive` wrote, or folders of them. docs/trials.md lists their columns.
        out: The HTML file.
        config: How to read the logs, and the street map to offer.
        overwrite: Replace `out` if it exists.

    Returns:
        The report's path, and its `table`: a row of metrics for each model, over all its laps.
    """
    log_paths = as_paths(logs)
    with output_file(out, (".html", ".htm"), log_paths, overwrite) as page_path:
        table = _write_report(log_paths, page_path, config)
    return {"out": str(out), "table": table}


def _write_report(logs: Sequence[Path], page_path: Path, config: TrialConfig) -> list[Json]:
    """Write the page, and return the rows of its table."""
    laps_by_model = defaultdict(list)
    for lap in read_laps(logs, config.columns):
        laps_by_model[lap.model].append(without_courtesy(lap) if config.skip_courtesy else lap)
    table = [{"model": model} | lap_metrics(laps) for model, laps in laps_by_model.items()]
    logged_events = {name: label for name, label in EVENT_LAYERS.items() if any(row[name] is not None for row in table)}
    maps = {}
    for model, laps in laps_by_model.items():
        route_map = draw_route(laps)
        if route_map:
            maps[model] = route_map
    write_page(page_path, "trial.html", table=table, events=logged_events, maps=maps, config=config)
    return table
