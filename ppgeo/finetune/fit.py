"""Fine-tuning: from logs and an encoder to a policy."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ppgeo import stored
from ppgeo.datasets.arrays import Array
from ppgeo.datasets.framing import Framing, parse_size
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.logs.find import read_drives
from ppgeo.datasets.view import view_for
from ppgeo.encoders.encoder import DEFAULT_SIZE, Encoder
from ppgeo.encoders.sources import fingerprint, load_encoder
from ppgeo.errors import require
from ppgeo.files import StrPath
from ppgeo.finetune.config import FinetuneConfig, PolicyConfig
from ppgeo.finetune.features import VIEWS, FeatureBank
from ppgeo.finetune.frames import LabelledFrames, labelled_rows, load_frames, varying_outputs
from ppgeo.finetune.policy import Policy, PolicySpec
from ppgeo.finetune.splits import hold_out, seconds_of, take_blocks
from ppgeo.finetune.steering import positive_is_left, straight_value
from ppgeo.finetune.task import PolicyTask, max_shift
from ppgeo.training.checkpoint import State, finished_state
from ppgeo.training.loop import train
from ppgeo.training.order import Batch, Indices, Samples
from ppgeo.training.run import claim, start_accelerator
from ppgeo.training.task import Plan
from ppgeo.viz.curves import save_curves

log = logging.getLogger(__name__)
MIN_FRAMES = 10
VALIDATIONS, PATIENCE = 12, 6
VALIDATION_BLOCK_SECONDS = 1.0


@dataclass(frozen=True)
class Course:
    """Everything about the data that does not depend on the encoder or the seed."""

    frames: LabelledFrames
    framing: Framing
    horizon: float
    outputs: list[str]
    positive_left: bool | None
    drives: list[str]
    training: Array
    validation: Array
    test: Array


def run_finetuning(
    logs: StrPath | Sequence[StrPath],
    encoder: StrPath,
    out: StrPath,
    config: FinetuneConfig = FinetuneConfig(),
    overwrite: bool = False,
) -> stored.Json:
    """Trains a policy into the run folder `out`, or continues it."""
    drives = read_drives(logs, config.columns)
    torch.manual_seed(config.seed)
    model, folder = load_encoder(encoder, config.gray, config.freeze), Path(out)
    settings = asdict(config) | {"logs": fingerprint_drives(drives), "encoder": fingerprint(model)}
    del settings["checkpoint_every"]
    with claim(folder, {"policy": settings}, overwrite, encoder):
        if state := finished_state(folder / "policy"):
            return {"run": str(out), "steps": state.step, "validation": state.best}
        course = prepare(drives, model, config)
        result, state = fit(course, model, config, folder / "policy")
        if start_accelerator().is_main_process:
            save_curves(state.history, ("loss", "steering_rmse"), folder / "policy" / "curves.png")
    return {"run": str(out), **result, "skipped": course.frames.skipped}


def fingerprint_drives(drives: Sequence[Drive]) -> str:
    return stored.digest(
        [(d.footage.fingerprint(), [v.round(6).tolist() for v in (d.times, *d.labels.values())]) for d in drives]
    )


def prepare(
    drives: Sequence[Drive],
    encoder: Encoder,
    config: PolicyConfig,
    with_test: bool = False,
    like: Framing | None = None,
) -> Course:
    """Frames the longest drive's camera as `config` says, or else `like` before, or else as the encoder was."""
    size = parse_size(config.size) if config.size else like.size if like else encoder.spec.size or DEFAULT_SIZE
    view = view_for(
        max(drives, key=lambda drive: len(drive.times)).footage,
        size,
        encoder.recordings,
        config.crop or (like.crop if like else None),
    )
    outputs = varying_outputs(drives)
    frames = load_frames(drives, view.framing, outputs, sides=True)
    rows = labelled_rows(frames)
    require(
        len(rows) >= MIN_FRAMES, f"{drives[0].name}: has {len(rows)} labelled frames; fine-tuning needs {MIN_FRAMES}"
    )
    rows, test = hold_out(frames, rows) if with_test else (rows, rows[:0])
    training, validation = hold_out(frames, rows)
    positive_left = config.positive == "left" if config.positive else positive_is_left(frames, training, drives)
    if positive_left is None:
        log.warning(
            "%s: cannot tell which way positive steering turns; shifts and side cameras need --positive", drives[0].name
        )
        training = training[frames.side[training] == 0]
    seen = [drive.footage.fingerprint() for drive in drives]
    return Course(frames, view.framing, view.horizon, outputs, positive_left, seen, training, validation, test)


def feature_bank(course: Course, encoder: Encoder) -> FeatureBank:
    return FeatureBank(
        encoder, course.frames, course.horizon, max_shift(course.positive_left), start_accelerator().device
    )


def fit(
    course: Course, encoder: Encoder, config: FinetuneConfig, folder: Path, bank: FeatureBank | None = None
) -> tuple[stored.Json, State]:
    """`bank` may hold this frozen encoder's features from an earlier fit."""
    frames, frozen = course.frames, config.freeze == "frozen"
    training = take_blocks(frames, course.training, config.label_fraction, config.seed)
    validation = take_blocks(frames, course.validation, config.label_fraction, config.seed, VALIDATION_BLOCK_SECONDS)
    labels = frames.labels[training]
    require(
        len(labels) > 1 and np.ptp(labels[:, 0]) > 0,
        f"{folder.parent}: the steering is constant in the {len(labels)} frames left to train on; use more labels",
    )
    if frozen:
        bank = bank or feature_bank(course, encoder)
        bank.fill(training, VIEWS)
        bank.fill(validation, 1)
    spec = PolicySpec(
        course.framing,
        course.horizon,
        course.outputs,
        labels.mean(axis=0).tolist(),
        np.maximum(labels.std(axis=0), 1e-6).tolist(),
        straight_value(frames.labels[course.training, 0]),
        course.positive_left,
        config.head,
        course.drives,
    )
    torch.manual_seed(config.seed)
    policy = Policy(encoder.freeze(config.freeze), spec)
    trainable, total = (
        sum(p.numel() for p in policy.parameters() if p.requires_grad or every) for every in (False, True)
    )
    log.info(
        "%s: training %s of %s parameters on %d frames", folder.parent, f"{trainable:,}", f"{total:,}", len(training)
    )
    epoch = len(training) / (config.batch_size * start_accelerator().num_processes)
    usual = max(20 * epoch, 600) if frozen else max(6 * epoch, min(300, 40 * epoch))
    steps = math.ceil(config.epochs * epoch if config.epochs else usual)
    plan = Plan(
        config.batch_size,
        config.learning_rate,
        steps,
        weight_decay=0.01,
        validations=min(VALIDATIONS, math.ceil(steps / epoch)),
        patience=PATIENCE,
        # A few seconds of labels cannot tell two models apart, and would stop a run on noise.
        tie_margin=2 / max(seconds_of(frames, validation), 0.1),
        checkpoint_every=config.checkpoint_every,
        seed=config.seed,
    )
    read = partial(_read_features, bank) if bank and frozen else _read_images
    samples = Samples(len(training) * (VIEWS if frozen else 1), partial(read, frames, training))
    state = train(
        PolicyTask(policy, config.loss == "l2"),
        samples,
        Samples(len(validation), partial(read, frames, validation)),
        plan,
        folder,
    )
    constant = float(np.sqrt(np.mean((frames.labels[validation, 0] - spec.mean[0]) ** 2)))
    return {
        "outputs": spec.outputs,
        "positive_steering": {True: "left", False: "right", None: "unknown"}[spec.positive_left],
        "training_frames": len(training),
        "validation_frames": len(validation),
        "trainable_parameters": trainable,
        "steps": state.step,
        "validation": state.best | {"constant_rmse": constant},
    }, state


def _read_images(frames: LabelledFrames, rows: Array, indices: Indices) -> Batch:
    return _batch(frames, rows[indices], images=frames.images[rows[indices]])


def _read_features(bank: FeatureBank, frames: LabelledFrames, rows: Array, indices: Indices) -> Batch:
    """Indices run through all `rows` once for each view."""
    views, picked = indices // len(rows), rows[indices % len(rows)]
    return _batch(
        frames, picked, features=bank.features[views, picked], shift=bank.shifts[views, picked], flipped=views % 2 == 1
    )


def _batch(frames: LabelledFrames, rows: Array, **arrays: Array) -> Batch:
    return {
        name: torch.from_numpy(array)
        for name, array in (arrays | {"labels": frames.labels[rows], "side": frames.side[rows]}).items()
    }
