"""Fine-tuning: from logs and an encoder to a policy."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from ppgeo import stored
from ppgeo.datasets.arrays import Array
from ppgeo.datasets.logs.find import read_drives
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.sources import fingerprint, load_encoder
from ppgeo.errors import require
from ppgeo.files import StrPath
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.course import Course, choose_view, fingerprint_drives, load_depth_network, prepare
from ppgeo.finetune.features import FeatureBank, views_for
from ppgeo.finetune.fusion import pool
from ppgeo.finetune.lessons import Lessons
from ppgeo.finetune.policy import Policy
from ppgeo.finetune.reading import Reader
from ppgeo.finetune.splits import seconds_of, take_blocks
from ppgeo.finetune.task import PolicyTask, max_shift
from ppgeo.finetune.windows import WINDOW_FRAMES
from ppgeo.hardware import autocast
from ppgeo.training.checkpoint import State, finished_state
from ppgeo.training.loop import train
from ppgeo.training.order import Samples
from ppgeo.training.run import claim, start_accelerator
from ppgeo.training.task import Plan
from ppgeo.viz.curves import save_curves

log = logging.getLogger(__name__)
VALIDATIONS, PATIENCE = 12, 6
VALIDATION_BLOCK_SECONDS = 1.0
NOVELTY_FRAMES = 2000


def run_finetuning(
    logs: StrPath | Sequence[StrPath],
    encoder: StrPath,
    out: StrPath,
    config: FinetuneConfig = FinetuneConfig(),
    overwrite: bool = False,
) -> stored.Json:
    """Trains a policy into the run folder `out`, or continues it."""
    drives, network = read_drives(logs, config.columns, state=config.state), load_depth_network(config)
    torch.manual_seed(config.seed)
    model, folder = load_encoder(encoder, config.gray, config.freeze), Path(out)
    settings = settings_of(config) | {"logs": fingerprint_drives(drives), "encoder": fingerprint(model)}
    settings |= {"depth": fingerprint(network)} if network else {}
    with claim(folder, {"policy": settings}, overwrite, encoder, config.depth if network else None):
        if (state := finished_state(folder / "policy")) and _has_novelty(folder / "policy"):
            return {"run": str(out), "steps": state.step, "validation": state.best}
        course = prepare(drives, choose_view(drives, model, config), config, network)
        result, state = fit(course, model, config, folder / "policy")
        if start_accelerator().is_main_process:
            save_curves(state.history, ("loss", "steering_rmse"), folder / "policy" / "curves.png")
    return {"run": str(out), **result, "skipped": course.frames.skipped}


def settings_of(config: FinetuneConfig) -> stored.Json:
    """What must stay the same for a run to continue."""
    settings = asdict(config) | {"batch_size": config.batch_frames, "fusion": None}
    if config.fusion_kind != "none":
        settings["fusion"] = config.fusion_kind
    del settings["checkpoint_every"]
    return settings


def tie_margin(validation_seconds: float) -> float:
    """A few seconds of labels cannot tell two models apart, and would stop a run on noise."""
    return 2 / max(validation_seconds, 0.1)


def feature_bank(course: Course, encoder: Encoder) -> FeatureBank:
    shift, device = max_shift(course.positive_left), start_accelerator().device
    return FeatureBank(encoder, course.frames, course.view.horizon, shift, device)


@dataclass(frozen=True)
class Schooling:
    """The arguments of the training loop."""

    task: PolicyTask
    training: Samples
    validation: Samples
    plan: Plan
    bank: FeatureBank | None


def schooling_for(
    course: Course,
    policy: Policy,
    config: FinetuneConfig,
    rows: tuple[Array, Array],
    bank: FeatureBank | None = None,
    passes: int = 1,
) -> Schooling:
    """For the training and validation `rows`. `bank` may hold this frozen encoder's features from an earlier fit.

    The plan will be run `passes` times.
    """
    training, validation = rows
    memory, cached = policy.head.memory_width > 0, config.freeze == "frozen" and not policy.fusion.inside_encoder
    bank = (bank or feature_bank(course, policy.encoder)) if cached else None
    if bank:
        bank.keeps_maps |= policy.fusion.needs_maps
    lessons = Lessons(course.frames, WINDOW_FRAMES if memory else 1, policy.spec.depth is not None, bank)
    epoch = len(training) / config.batch_frames
    usual = max(20 * epoch, 600) if cached else max(6 * epoch, min(300, 40 * epoch) * 32 / config.batch_frames)
    steps = math.ceil(config.epochs * epoch if config.epochs else usual)
    batch_size = math.ceil(config.batch_frames / lessons.window)
    plan = Plan(
        batch_size,
        config.learning_rate,
        samples=steps * batch_size,
        weight_decay=0.01,
        validations=min(VALIDATIONS, math.ceil(steps / epoch)),
        patience=PATIENCE,
        tie_margin=tie_margin(seconds_of(course.frames, validation)),
        checkpoint_every=config.checkpoint_every,
        seed=config.seed,
    )
    samples = lessons.for_training(training, views_for(memory, course.flips, passes * steps / epoch))
    task = PolicyTask(policy, config.loss == "l2", course.flips)
    return Schooling(task, samples, lessons.for_validation(validation), plan, bank)


def labelled_share(course: Course, config: FinetuneConfig) -> tuple[Array, Array]:
    """The training and validation rows that `--label-fraction` leaves."""
    frames, share = course.frames, config.label_fraction
    training = take_blocks(frames, course.training, share, config.seed)
    require(
        len(training) > 1 and np.ptp(frames.labels[training, 0]) > 0,
        f"{course.view.footage.name}: the steering is constant in the {len(training)} frames left to train on; "
        "use more labels",
    )
    return training, take_blocks(frames, course.validation, share, config.seed, VALIDATION_BLOCK_SECONDS)


def fit(
    course: Course, encoder: Encoder, config: FinetuneConfig, folder: Path, bank: FeatureBank | None = None
) -> tuple[stored.Json, State]:
    training, validation = labelled_share(course, config)
    spec = course.spec(training, config.head, config.fusion_kind)
    torch.manual_seed(config.seed)
    policy = Policy(encoder.freeze(config.freeze), spec, course.depth_network if spec.depth else None)
    trainable, total = (
        sum(p.numel() for p in policy.parameters() if p.requires_grad or every) for every in (False, True)
    )
    log.info(
        "%s: training %s of %s parameters on %d frames", folder.parent, f"{trainable:,}", f"{total:,}", len(training)
    )
    school = schooling_for(course, policy, config, (training, validation), bank)
    state = train(school.task, school.training, school.validation, school.plan, folder)
    if start_accelerator().is_main_process and not _has_novelty(folder):
        _add_novelty(Reader(policy, course.frames, school.bank), training, validation, folder)
    constant = float(np.sqrt(np.mean((course.frames.labels[validation, 0] - spec.mean[0]) ** 2)))
    return {
        "outputs": spec.outputs,
        "positive_steering": {True: "left", False: "right", None: "unknown"}[spec.positive_left],
        "training_frames": len(training),
        "validation_frames": len(validation),
        "trainable_parameters": trainable,
        "steps": state.step,
        "validation": state.best | {"constant_rmse": constant},
    }, state


def _has_novelty(folder: Path) -> bool:
    with stored.reading(path := folder / stored.BEST_NAME):
        return bool(stored.read_tensors(path, "model", description_only=True).description["policy"].get("novelty"))


@torch.no_grad()
def _add_novelty(reader: Reader, training: Array, validation: Array, folder: Path) -> None:
    """Only the best model's features count, so this comes after training."""
    policy, best = reader.policy, stored.read_tensors(folder / stored.BEST_NAME, "model")
    policy.load_state_dict(best.tensors)
    features, lights = [], list[torch.Tensor]()
    for rows in (training, validation):
        with autocast(reader.device):
            seen = [(pool(s.maps), s.light) for _, s in reader.sights(rows[:: len(rows) // NOVELTY_FRAMES + 1])]
        features.append(torch.cat([pooled for pooled, _ in seen]))
        lights += [light for _, light in seen]
    policy.learn_familiar(features[0], features[1], torch.cat(lights))
    about, path = stored.unstamped(best.description) | policy.describe(), best.path
    del best  # Windows will not replace a file that is still mapped.
    stored.write_tensors(path, "model", about, policy.state_dict())
