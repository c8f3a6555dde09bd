"""Did pretraining help? Encoders by freezing modes by label fractions by seeds, scored on unseen frames."""

import copy
import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import torch

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, as_paths
from ppgeo.core.options import checked
from ppgeo.core.outputs.folder import output_folder
from ppgeo.core.outputs.layouts import STUDY
from ppgeo.datasets.analysis.framed_footage import TrainingRecording
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.logs.find import read_drives
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.factory import default_source, fingerprint, is_timm_source, load_encoder
from ppgeo.encoders.weights import read_model
from ppgeo.evaluation.report import CSV_NAME, REPORT_NAME, RESULT_NAME, SALIENCY_NAME, publish
from ppgeo.evaluation.steering import mean_change
from ppgeo.finetune.config import DEFAULT_FUSION, CompareConfig, FinetuneConfig, PolicyConfig
from ppgeo.finetune.data.dataset import (
    FinetuneData,
    choose_framing,
    fingerprint_drives,
    load_depth_network,
    prepare,
    with_depth,
)
from ppgeo.finetune.data.feature_cache import FeatureCache
from ppgeo.finetune.data.frames import LabelledFrames, labelled_rows, load_frames
from ppgeo.finetune.data.overlap import drives_showing, footage_samples
from ppgeo.finetune.data.windows import is_consecutive
from ppgeo.finetune.inference import DatasetPredictor
from ppgeo.finetune.metrics import error_metrics
from ppgeo.finetune.run import fit, make_feature_cache, settings_of
from ppgeo.imaging import images
from ppgeo.imaging.arrays import Array
from ppgeo.imaging.framing import Framing
from ppgeo.policy.depth_input import SENSOR
from ppgeo.policy.explain import explain
from ppgeo.policy.model import Policy
from ppgeo.runtime.spec import PolicySpec
from ppgeo.training.run_folder import open_run_folder, start_accelerator
from ppgeo.viz.saliency import with_heat

log = logging.getLogger(__name__)

SALIENCY_FRAMES = 4


@checked
def compare(
    logs: StrPath | Sequence[StrPath],
    encoders: Sequence[StrPath],
    out: StrPath,
    config: CompareConfig = CompareConfig(),
    overwrite: bool = False,
) -> serialization.Json:
    """Runs the combinations that `out` lacks, then writes the table and the report of all that it holds."""
    require(encoders, "--encoder: name at least one")
    require(start_accelerator().num_processes == 1, "compare runs in one process; start it without accelerate launch")
    paths = as_paths(logs)
    drives = read_drives(paths, config.columns, state=config.state)
    tests = read_drives(config.test, config.columns, state=config.state) if config.test else []
    models = _with_baselines(encoders, config)
    network = load_depth_network(config)
    inputs = [*paths, *config.test, *encoders, config.depth]
    everything = (config, fingerprint_drives(drives), fingerprint_drives(tests), [*map(fingerprint, models.values())])
    with output_folder(out, STUDY, inputs, overwrite, everything) as folder:
        # Every encoder sees the same pixels: those of the first that knows how it was trained.
        lead = next((model for model in models.values() if model.spec.size), next(iter(models.values())))
        view = choose_framing(drives, lead, config, _framing_so_far(folder))
        study = {key: value for key, value in _shared(config).items() if key not in ("gray", "seed", "size", "crop")}
        study |= {
            "logs": fingerprint_drives(drives),
            "test": fingerprint_drives(tests),
            "framing": asdict(view.framing),
        }
        data = prepare(drives, view, config, network, with_test=not tests)
        frames = _test_frames(tests, data, config) if tests else data.frames
        rows = labelled_rows(frames) if tests else data.test
        _require_unseen(tests, frames, data)
        _record(folder, study | ({"depth": fingerprint(network)} if network else {}))
        for source, model in models.items():
            has_seen = _has_seen(source, tests or drives, frames, rows)
            examiner = _Examiner(data, frames, rows, model)
            _run_cells(folder, source, model, data, examiner, config, has_seen)
        table = publish(folder, frames.images[examiner.shown], len(rows))
    seen_by = sorted({row["encoder"] for row in table if row["saw_test_footage"]})
    if seen_by:
        log.warning(
            "%s: pretrained on the test footage, so may score better here than on new roads", ", ".join(seen_by)
        )
    return {
        "report": str(Path(out, REPORT_NAME)),
        "csv": str(Path(out, CSV_NAME)),
        "test_frames": len(rows),
        "pretrained_on_test_footage": seen_by,
        "table": table,
    }


def _run_cells(
    folder: Path,
    source: str,
    model: Encoder,
    data: FinetuneData,
    examiner: "_Examiner",
    config: CompareConfig,
    has_seen: bool,
) -> None:
    """Fine-tune and score one encoder in each combination that the study `folder` lacks."""
    feature_cache = make_feature_cache(data, model)
    feature_cache.keeps_maps = examiner.feature_cache.keeps_maps = any(
        cell.fusion in ("dcn", "zacn") for cell in _cells(config)
    )
    for cell in _cells(config):
        run = folder / "runs" / _name(model, cell)
        if not (run / RESULT_NAME).exists():
            frozen = cell.freeze == "frozen"
            with open_run_folder(run, {"policy": settings_of(cell) | {"depth": None}}, [], overwrite=False):
                summary, state = fit(
                    data, model if frozen else copy.deepcopy(model), cell, run / "policy", feature_cache
                )
            result = {key: getattr(cell, key) for key in ("gray", "head", "fusion", "freeze", "label_fraction", "seed")}
            result |= {"encoder": source, "weights": fingerprint(model), "history": state.history}
            result["labels"] = summary["training_frames"] + summary["validation_frames"]
            result["saw_test_footage"] = has_seen
            serialization.write_json(run / RESULT_NAME, "run", result | examiner.score(run, frozen))
        elif has_seen and not (result := serialization.read_json(run / RESULT_NAME, "run")).get("saw_test_footage"):
            serialization.write_json(
                run / RESULT_NAME, "run", serialization.unstamped(result) | {"saw_test_footage": True}
            )


def _require_unseen(tests: Sequence[Drive], frames: LabelledFrames, data: FinetuneData) -> None:
    """Refuse `tests`, which were decoded into `frames`, if they share footage with the training logs."""
    if not tests:
        return
    same_file = [number for number, drive in enumerate(tests) if drive.footage.fingerprint() in data.drives]
    for number in same_file + drives_showing(frames, [footage_samples(data.frames)]):
        raise UserError(f"{tests[number].name}: its footage is among the training logs, so it cannot be a --test")


def _has_seen(source: str, drives: Sequence[Drive], frames: LabelledFrames, rows: Array) -> bool:
    """Return whether the model `source` was trained on the footage of the test `rows`, which are among `drives`."""
    if is_timm_source(source):
        return False
    model = read_model(source)
    recordings = serialization.load(list[TrainingRecording], model.description.get("recordings", []), model.path)
    files = {recording.id for recording in recordings}
    samples = [recording.footage_samples for recording in recordings]
    if "policy" in model.description:
        spec = model.field("policy", PolicySpec)
        files |= set(spec.drives)
        samples.append(spec.footage_samples)
    tested = set(frames.drive[rows].tolist())
    showing = set(drives_showing(frames, samples))
    return any(number in showing or drives[number].footage.fingerprint() in files for number in tested)


def _shared(config: CompareConfig) -> serialization.Json:
    return {field.name: getattr(config, field.name) for field in fields(PolicyConfig)}


def _cells(config: CompareConfig) -> Iterator[FinetuneConfig]:
    options = {name: getattr(config, name) for name in ("freeze", "label_fraction", "head")}
    options["fusion"] = config.fusion or ("none", *[DEFAULT_FUSION] * bool(config.depth))
    options["seed"] = range(config.seed, config.seed + config.seeds)
    for values in itertools.product(*options.values()):
        yield FinetuneConfig(**(_shared(config) | dict(zip(options, values, strict=True))))


def _name(encoder: Encoder, cell: FinetuneConfig) -> str:
    extras = [str(part) for part in (cell.head, cell.fusion) if part not in ("mlp", "none")]
    return "-".join([fingerprint(encoder)[:8], *extras, cell.freeze, f"{cell.label_fraction:g}", str(cell.seed)])


def _test_frames(tests: Sequence[Drive], data: FinetuneData, config: CompareConfig) -> LabelledFrames:
    framing = data.view.framing
    for drive in tests:
        require(
            framing.fits(drive.footage.size), f"{drive.name}: its frames have another shape than the training logs'"
        )
    frames = load_frames(tests, framing, ["steering"], config.state, depth=config.depth == SENSOR)
    return with_depth(frames, framing, data.depth_network)


def _with_baselines(encoders: Sequence[StrPath], config: CompareConfig) -> dict[str, Encoder]:
    models = {str(source): _load(source, config) for source in encoders}
    for scheme, name in itertools.product(
        config.baselines, dict.fromkeys(model.spec.name for model in models.values())
    ):
        if (source := default_source(name) if scheme == "imagenet" else f"random:{name}") not in models:
            models[source] = _load(source, config)
    return models


def _load(source: StrPath, config: CompareConfig) -> Encoder:
    torch.manual_seed(0)  # A random encoder must be the same one when the study is continued.
    return load_encoder(source, config.gray)


def _framing_so_far(folder: Path) -> Framing | None:
    path = folder / STUDY.marker
    return (
        serialization.load(Framing, serialization.read_json(path, "run").get("framing"), path)
        if path.exists()
        else None
    )


def _record(folder: Path, study: serialization.Json) -> None:
    path = folder / STUDY.marker
    if path.exists():
        before = serialization.read_json(path, "run")
        # Runs without depth do not mind one that is added later, or left out.
        study["depth"] = study["depth"] or before.get("depth")
        serialization.require_same(before | {"depth": before.get("depth") or study["depth"]}, study, folder)
    serialization.write_json(path, "run", study)


class _Examiner:
    """Scores the policies of one encoder on the test frames."""

    def __init__(self, data: FinetuneData, frames: LabelledFrames, rows: Array, encoder: Encoder) -> None:
        self.frames, self.rows, self.true = frames, rows, frames.labels[rows, 0]
        self.feature_cache = FeatureCache(encoder, frames, data.view.horizon, 0.0, start_accelerator().device)
        # From hard left to hard right.
        self.shown = rows[
            np.argsort(self.true)[np.linspace(0.03 * len(rows), 0.97 * len(rows) - 1, SALIENCY_FRAMES).astype(int)]
        ]

    def score(self, run: Path, frozen: bool) -> serialization.Json:
        policy = Policy.from_model(read_model(run))
        reader = DatasetPredictor(
            policy, self.frames, self.feature_cache if frozen and not policy.fusion.inside_encoder else None
        )
        steering = reader.predict(self.rows)[:, 0]
        (shown, depth), state = (
            reader.inputs(self.shown),
            torch.as_tensor(self.frames.state[self.shown], device=reader.device),
        )
        pairs = zip(self.frames.images[self.shown], explain(policy, (shown, state, depth))[2], strict=True)
        images.save(run / SALIENCY_NAME, np.hstack([with_heat(*pair) for pair in pairs]))
        return error_metrics(steering, self.true) | {
            "smoothness": mean_change(steering, is_consecutive(self.frames, self.rows)),
            "constant_rmse": error_metrics(np.array(policy.spec.mean[0]), self.true)["rmse"],
        }
