"""Did pretraining help? Encoders by freezing modes by label fractions by seeds, scored on unseen frames."""

import copy
import itertools
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import torch

from ppgeo import stored
from ppgeo.datasets import images
from ppgeo.datasets.arrays import Array
from ppgeo.datasets.framing import Framing
from ppgeo.datasets.logs.find import read_drives
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.models import read_model
from ppgeo.encoders.sources import fingerprint, load_encoder
from ppgeo.errors import require
from ppgeo.files import StrPath, locked, require_ours_or_empty
from ppgeo.finetune.comparison_table import RESULT_NAME, SALIENCY_NAME, publish
from ppgeo.finetune.config import CompareConfig, FinetuneConfig, PolicyConfig
from ppgeo.finetune.driver import TorchDriver
from ppgeo.finetune.features import FeatureBank
from ppgeo.finetune.fit import Course, feature_bank, fingerprint_drives, fit, prepare
from ppgeo.finetune.frames import LabelledFrames, labelled_rows, load_frames
from ppgeo.finetune.policy import Policy, encode
from ppgeo.finetune.scoring import error_figures, predict_rows
from ppgeo.training.run import claim, require_same, start_accelerator
from ppgeo.viz.saliency import eigen_cam, with_heat

log = logging.getLogger(__name__)
STUDY_NAME = "study.json"
SALIENCY_FRAMES = 4


def compare(
    logs: StrPath | Sequence[StrPath],
    encoders: Sequence[StrPath],
    out: StrPath,
    config: CompareConfig = CompareConfig(),
    overwrite: bool = False,
) -> stored.Json:
    """Runs the combinations that `out` lacks, then writes the table and the report of all that it holds."""
    require(encoders, "--encoder: name at least one")
    require(start_accelerator().num_processes == 1, "compare runs in one process; start it without accelerate launch")
    folder, drives = Path(out), read_drives(logs, config.columns)
    tests = read_drives(config.test, config.columns) if config.test else []
    seen = {drive.footage.fingerprint() for drive in drives}
    for drive in tests:
        require(
            drive.footage.fingerprint() not in seen,
            f"{drive.name}: is among the training logs, so it cannot be a --test",
        )
    require_ours_or_empty(folder, STUDY_NAME)
    models = {str(source): _load(source, config) for source in encoders}
    for scheme, name in itertools.product(
        config.baselines, dict.fromkeys(model.spec.name for model in models.values())
    ):
        models.setdefault(f"{scheme}:{name}", _load(f"{scheme}:{name}", config))
    # Every encoder sees the same pixels: those of the first that knows how it was trained.
    lead = next((model for model in models.values() if model.spec.size), next(iter(models.values())))
    shared = {field.name: getattr(config, field.name) for field in fields(PolicyConfig)}
    with locked(folder):
        course = prepare(drives, lead, config, not tests, None if overwrite else _framing_so_far(folder))
        study = {key: value for key, value in shared.items() if key not in ("gray", "seed", "size", "crop")}
        _record(
            folder,
            study
            | {
                "logs": fingerprint_drives(drives),
                "test": fingerprint_drives(tests),
                "framing": asdict(course.framing),
            },
            overwrite,
        )
        for drive in tests:
            require(
                course.framing.fits(drive.footage.size),
                f"{drive.name}: its frames have another shape than the training logs'",
            )
        frames = load_frames(tests, course.framing, ["steering"]) if tests else course.frames
        rows = labelled_rows(frames) if tests else course.test
        for source, model in models.items():
            examiner, bank = _Examiner(course, frames, rows, model), feature_bank(course, model)
            for freeze, share, seed in itertools.product(
                config.freeze, config.label_fraction, range(config.seed, config.seed + config.seeds)
            ):
                cell: stored.Json = {"freeze": freeze, "label_fraction": share, "seed": seed}
                run = folder / "runs" / f"{fingerprint(model)[:8]}-{freeze}-{share:g}-{seed}"
                if not (run / RESULT_NAME).exists():
                    settings = FinetuneConfig(**(shared | cell))
                    with claim(run, {"policy": asdict(settings)}, overwrite=False):
                        summary, state = fit(
                            course,
                            model if freeze == "frozen" else copy.deepcopy(model),
                            settings,
                            run / "policy",
                            bank,
                        )
                    about = {
                        "encoder": source,
                        "weights": fingerprint(model),
                        "gray": config.gray,
                        **cell,
                        "labels": summary["training_frames"] + summary["validation_frames"],
                    }
                    stored.write_json(
                        run / RESULT_NAME,
                        "run",
                        about | examiner.score(run, freeze == "frozen") | {"history": state.history},
                    )
        return publish(folder, frames.images[examiner.shown], len(rows))


def _load(source: StrPath, config: CompareConfig) -> Encoder:
    torch.manual_seed(0)  # A random encoder must be the same one when the study is continued.
    return load_encoder(source, config.gray)


def _framing_so_far(folder: Path) -> Framing | None:
    with stored.reading(path := folder / STUDY_NAME):
        return Framing.from_json(stored.read_json(path, "run")["framing"]) if path.exists() else None


def _record(folder: Path, study: stored.Json, overwrite: bool) -> None:
    path = folder / STUDY_NAME
    if overwrite and (folder / "runs").exists():
        shutil.rmtree(folder / "runs")
    if path.exists() and not overwrite:
        require_same(stored.read_json(path, "run"), study, folder)
    stored.write_json(path, "run", study)


class _Examiner:
    """Scores the policies of one encoder on the test frames."""

    def __init__(self, course: Course, frames: LabelledFrames, rows: Array, encoder: Encoder) -> None:
        self.frames, self.rows, self.true = frames, rows, frames.labels[rows, 0]
        self.bank = FeatureBank(encoder, frames, course.horizon, 0.0, start_accelerator().device)
        # From hard left to hard right.
        self.shown = rows[
            np.argsort(self.true)[np.linspace(0.03 * len(rows), 0.97 * len(rows) - 1, SALIENCY_FRAMES).astype(int)]
        ]

    @torch.no_grad()
    def score(self, run: Path, frozen: bool) -> stored.Json:
        driver = TorchDriver(Policy.from_model(read_model(run)))
        if frozen:
            self.bank.fill(self.rows, 1)
            predicted = (
                driver.policy.commands(torch.tensor(self.bank.features[0, self.rows], device=driver.device))
                .cpu()
                .numpy()
            )
        else:
            predicted = predict_rows(driver, self.frames, self.rows)
        pictures = self.frames.images[self.shown]
        heats = eigen_cam(encode(driver.policy.encoder, driver.to_input(pictures)))
        images.save(run / SALIENCY_NAME, np.hstack([with_heat(*pair) for pair in zip(pictures, heats, strict=True)]))
        constant = error_figures(np.array(driver.spec.mean[0]), self.true)["rmse"]
        smoothness = float(np.abs(np.diff(predicted[:, 0])).mean()) if len(predicted) > 1 else 0.0
        return error_figures(predicted[:, 0], self.true) | {"smoothness": smoothness, "constant_rmse": constant}
