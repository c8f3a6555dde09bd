"""Runs a comparison: prepares the data once, fine-tunes and scores each missing run, and writes the report."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath, as_paths
from ppgeo.core.options import checked
from ppgeo.core.outputs.folder import output_folder
from ppgeo.core.outputs.layouts import STUDY
from ppgeo.datasets.logs.combine import to_common_units
from ppgeo.datasets.logs.find import read_drives
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.factory import fingerprint
from ppgeo.evaluation.comparison.grid import load_encoders, run_configs, run_name
from ppgeo.evaluation.comparison.held_out import HeldOutSet
from ppgeo.evaluation.comparison.report import REPORT_NAME, write_report
from ppgeo.evaluation.comparison.results import CSV_NAME, RESULT_NAME, mark_saw_test_footage, read_results, write_table
from ppgeo.evaluation.comparison.scoring import score_run
from ppgeo.evaluation.comparison.settings import pin_study_settings, stored_framing, study_settings
from ppgeo.evaluation.config import CompareConfig
from ppgeo.finetune.data.dataset import FinetuneData, choose_framing, fingerprint_drives, load_depth_network, prepare
from ppgeo.finetune.data.feature_cache import FeatureCache
from ppgeo.finetune.fit import fit_policy
from ppgeo.finetune.starting_point import run_settings
from ppgeo.finetune.training_setup import make_feature_cache
from ppgeo.training.run_folder import open_run_folder, start_accelerator

log = logging.getLogger(__name__)


@checked
def compare(
    logs: StrPath | Sequence[StrPath],
    encoders: Sequence[StrPath],
    out: StrPath,
    config: CompareConfig = CompareConfig(),
    overwrite: bool = False,
) -> serialization.Json:
    """Fine-tune and score the combinations that `out` lacks, then write the table and report of all that it holds.

    Args:
        logs: Labelled drives, or folders of them.
        encoders: Pretraining runs, weights files, `imagenet:NAME` or `random:NAME`.
        out: The study's folder.
        config: The combinations to try, and the options of fine-tuning.
        overwrite: Replace the study in `out` instead of adding to it.

    Returns:
        The paths of the report and the CSV file, and a table with each combination's mean errors over its seeds.
    """
    require(encoders, "--encoder: name at least one")
    require(start_accelerator().num_processes == 1, "compare runs in one process; start it without accelerate launch")
    paths = as_paths(logs)
    drives = read_drives(paths, config.columns, state=config.state, exclude=config.exclude)
    test_drives = read_drives(config.test, config.columns, state=config.state) if config.test else []
    training_count = len(drives)
    converted = to_common_units([*drives, *test_drives])
    drives = converted[:training_count]
    test_drives = converted[training_count:]
    models = load_encoders(encoders, config)
    depth_network = load_depth_network(config)

    inputs = [*paths, *config.test, *encoders, config.depth]
    weights = [fingerprint(model) for model in models.values()]
    identity = (config, fingerprint_drives(drives), fingerprint_drives(test_drives), weights)
    with output_folder(out, STUDY, inputs, overwrite, identity) as folder:
        view = choose_framing(drives, _framing_encoder(list(models.values())), config, stored_framing(folder))
        data = prepare(drives, view, config, depth_network, with_test=not test_drives)
        if test_drives:
            test_set = HeldOutSet.from_test_drives(test_drives, data, config)
        else:
            test_set = HeldOutSet(drives, data.frames, data.test)
        pin_study_settings(folder, study_settings(config, drives, test_drives, view.framing, depth_network))
        for source, model in models.items():
            _run_encoder(folder, source, model, data, test_set, config)
        results = read_results(folder)
        write_table(folder, results)
        write_report(folder, results, test_set)

    table = [result.summary for result in results]
    pretrained_on_test = sorted({row["encoder"] for row in table if row["saw_test_footage"]})
    if pretrained_on_test:
        names = ", ".join(pretrained_on_test)
        log.warning("%s: pretrained on the test footage, so may score better here than on new roads", names)
    return {
        "report": str(Path(out, REPORT_NAME)),
        "csv": str(Path(out, CSV_NAME)),
        "test_frames": len(test_set.rows),
        "pretrained_on_test_footage": pretrained_on_test,
        "alignment": data.frames.alignment + (test_set.frames.alignment if test_drives else []),
        "table": table,
    }


def _framing_encoder(encoders: Sequence[Encoder]) -> Encoder:
    """Return the encoder whose crop and size all are given: the first that knows its pretraining size, if any does."""
    return next((encoder for encoder in encoders if encoder.spec.size), encoders[0])


def _run_encoder(
    folder: Path, source: str, encoder: Encoder, data: FinetuneData, test_set: HeldOutSet, config: CompareConfig
) -> None:
    """Fine-tune and score one encoder in each combination that the study `folder` lacks."""
    saw_test_footage = test_set.was_seen_by(source)
    runs = [(folder / "runs" / run_name(encoder, options), options) for options in run_configs(config)]

    # All frozen runs of this encoder use the same features, so the caches must suit every fusion among them.
    training_cache = make_feature_cache(data, encoder)
    test_cache = FeatureCache(encoder, test_set.frames, data.view.horizon, 0.0, start_accelerator().device)
    needs_maps = any(options.fusion in ("dcn", "zacn") for _, options in runs)
    training_cache.keeps_maps = needs_maps
    test_cache.keeps_maps = needs_maps

    for run, options in runs:
        if (run / RESULT_NAME).exists():
            if saw_test_footage:
                mark_saw_test_footage(run)
            continue
        is_frozen = options.freeze == "frozen"
        # The study's own settings pin the depth network, whose path may change.
        settings = run_settings(options) | {"depth": None}
        with open_run_folder(run, {"policy": settings}, [], overwrite=False):
            run_encoder = encoder if is_frozen else copy.deepcopy(encoder)
            summary, state = fit_policy(data, run_encoder, options, run / "policy", training_cache)
        result = {key: getattr(options, key) for key in ("gray", "head", "fusion", "freeze", "label_fraction", "seed")}
        result |= {
            "encoder": source,
            "weights": fingerprint(encoder),
            "history": state.history,
            "labels": summary["training_frames"] + summary["validation_frames"],
            "saw_test_footage": saw_test_footage,
        }
        result |= score_run(run, test_set, test_cache if is_frozen else None)
        serialization.write_json(run / RESULT_NAME, "run", result)
