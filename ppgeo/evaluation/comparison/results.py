"""Reads the results that a study's runs have stored, averages them over seeds, and writes them as CSV."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ppgeo.core import serialization
from ppgeo.core.files import write_csv
from ppgeo.encoders.factory import is_timm_source

RESULT_NAME = "result.json"
"""In a run's folder: its options, training history and test metrics. It is written last, and marks the run as done."""
SALIENCY_NAME = "saliency.jpg"
"""In a run's folder: a few test frames under the policy's saliency maps."""
CSV_NAME = "results.csv"
"""In the study's folder: a row for each run."""
_COMBINATION_KEYS = ("encoder", "gray", "freeze", "head", "fusion", "label_fraction")
_METRICS = ("rmse", "mae", "smoothness", "constant_rmse")
_CSV_COLUMNS = ("encoder", "gray", "freeze", "label_fraction", "seed", "labels", *_METRICS, "head", "fusion")


@dataclass(frozen=True)
class CombinationResult:
    """The runs of one encoder with one combination of options. They differ only in their seed."""

    runs: list[serialization.Json]
    """The content of each run's result file, with the run's `folder` added."""

    @cached_property
    def summary(self) -> serialization.Json:
        """The options and the mean metrics. `rmse_spread` is the RMSE's std over the seeds, or None for one seed."""
        means = {name: float(np.mean([run[name] for run in self.runs])) for name in _METRICS}
        rmse_per_seed = [run["rmse"] for run in self.runs]
        return {
            **{key: self.runs[0][key] for key in _COMBINATION_KEYS},
            "saw_test_footage": any(run.get("saw_test_footage") for run in self.runs),
            "seeds": len(self.runs),
            "rmse": means.pop("rmse"),
            "rmse_spread": float(np.std(rmse_per_seed, ddof=1)) if len(self.runs) > 1 else None,
            **means,
        }


def read_results(folder: Path) -> list[CombinationResult]:
    """Return the results of all finished runs in the study `folder`, sorted by their options, baselines last."""
    runs_by_combination = defaultdict(list)
    for path in sorted(folder.glob(f"runs/*/{RESULT_NAME}")):
        run: serialization.Json = serialization.read_json(path, "run") | {"folder": path.parent}
        # One path may have held different weights at different times.
        combination = tuple(run[key] for key in (*_COMBINATION_KEYS, "weights"))
        runs_by_combination[combination].append(run)
    combinations = sorted(runs_by_combination, key=lambda combination: (is_timm_source(combination[0]), combination))
    return [CombinationResult(runs_by_combination[combination]) for combination in combinations]


def write_table(folder: Path, results: list[CombinationResult]) -> None:
    """Write the study's CSV file."""
    rows = [[run[column] for column in _CSV_COLUMNS] for result in results for run in result.runs]
    write_csv(folder / CSV_NAME, _CSV_COLUMNS, rows)


def mark_saw_test_footage(run: Path) -> None:
    """Record in a finished run's result that its encoder was trained on the test footage, unless it says so already."""
    result = serialization.read_json(run / RESULT_NAME, "run")
    if not result.get("saw_test_footage"):
        serialization.write_json(run / RESULT_NAME, "run", serialization.unstamped(result) | {"saw_test_footage": True})
