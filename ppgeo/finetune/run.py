"""Fine-tuning: from logs and an encoder to a policy."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TypeVar, get_args

import numpy as np
import torch

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath, as_paths
from ppgeo.core.hardware import autocast
from ppgeo.core.options import checked
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.logs.find import read_drives
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.factory import fingerprint, load_encoder
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.data.batches import BatchReader
from ppgeo.finetune.data.dataset import FinetuneData, choose_framing, fingerprint_drives, load_depth_network, prepare
from ppgeo.finetune.data.feature_cache import FeatureCache, views_for
from ppgeo.finetune.data.overlap import footage_samples
from ppgeo.finetune.data.splits import seconds_of, take_blocks
from ppgeo.finetune.data.windows import WINDOW_FRAMES
from ppgeo.finetune.inference import DatasetPredictor
from ppgeo.finetune.metrics import constant_rmse, warn_if_worse_than_constant
from ppgeo.finetune.task import PolicyTask, max_shift
from ppgeo.finetune.warm_start import earlier_policy, start_policy
from ppgeo.imaging.arrays import Array
from ppgeo.imaging.framing import Framing
from ppgeo.policy.fusion import pool
from ppgeo.policy.model import Policy
from ppgeo.runtime.kinds import HeadName
from ppgeo.runtime.spec import PolicySpec
from ppgeo.training.checkpoint import LAST_NAME, State, finished_state
from ppgeo.training.loop import train
from ppgeo.training.run_folder import open_run_folder, start_accelerator
from ppgeo.training.sampler import Samples
from ppgeo.training.task import Plan
from ppgeo.viz.curves import save_curves

log = logging.getLogger(__name__)
VALIDATIONS, PATIENCE = 12, 6
VALIDATION_BLOCK_SECONDS = 1.0
NOVELTY_FRAMES = 2000
SUMMARY_NAME = "summary.json"
ConfigT = TypeVar("ConfigT", bound=FinetuneConfig)


@checked
def run_finetuning(
    logs: StrPath | Sequence[StrPath],
    encoder: StrPath,
    out: StrPath,
    config: FinetuneConfig = FinetuneConfig(),
    overwrite: bool = False,
) -> serialization.Json:
    """Trains a policy into the run folder `out`, or continues it."""
    paths = as_paths(logs)
    drives = read_drives(paths, config.columns, state=config.state)
    start = StartingPoint.load(encoder, config)
    config = start.completed(config)
    settings = start.settings(config) | {"logs": fingerprint_drives(drives)}
    with open_run_folder(Path(out), {"policy": settings}, [*paths, encoder, config.depth], overwrite) as run:
        folder = run / "policy"
        if finished_state(folder) and (folder / SUMMARY_NAME).exists():
            summary = serialization.unstamped(serialization.read_json(folder / SUMMARY_NAME, "run"))
        else:
            view = choose_framing(drives, start.encoder, config, start.framing_for(drives))
            data = prepare(drives, view, config, start.depth_network)
            summary, state = fit(data, start.encoder, config, folder, earlier=start.policy)
            if start_accelerator().is_main_process:
                save_curves(state.history, ("loss", "steering_rmse"), folder / "curves.png")
                serialization.write_json(folder / SUMMARY_NAME, "run", summary)
    return {"run": str(out), **summary} | warn_if_worse_than_constant(out, summary.get("validation", {}))


@dataclass(frozen=True)
class StartingPoint:
    """The networks that a fine-tuning starts from."""

    encoder: Encoder
    depth_network: DepthNet | None
    policy: Policy | None
    """If the encoder was given as part of a trained policy."""

    @classmethod
    def load(cls, source: StrPath, config: FinetuneConfig) -> "StartingPoint":
        depth_network = load_depth_network(config)
        policy = earlier_policy(source)
        torch.manual_seed(config.seed)
        return cls(load_encoder(source, config.gray, config.freeze), depth_network, policy)

    def completed(self, config: ConfigT) -> ConfigT:
        """Return `config` with the head and the fusion of the policy to continue, where it names none."""
        if self.policy is None:
            return config
        spec = self.policy.spec
        head = config.head or (spec.head if spec.head in get_args(HeadName) else None)
        fusion = config.fusion or (spec.fusion if config.depth and spec.depth else None)
        changes: serialization.Json = {"head": head, "fusion": fusion}
        return replace(config, **changes)

    def framing_for(self, drives: Sequence[Drive]) -> Framing | None:
        """Return the framing of the policy to continue, if the drives' frames have its shape."""
        if self.policy and all(self.policy.spec.framing.fits(drive.footage.size) for drive in drives):
            return self.policy.spec.framing
        return None

    def settings(self, config: FinetuneConfig) -> serialization.Json:
        """Return what must stay the same for a run to continue, apart from its logs."""
        return settings_of(config) | {
            "encoder": fingerprint(self.encoder),
            "depth": fingerprint(self.depth_network) if self.depth_network else config.depth,
            "earlier_head": fingerprint(self.policy.head) if self.policy else None,
        }


def settings_of(config: FinetuneConfig) -> serialization.Json:
    """What must stay the same for a run to continue."""
    settings = asdict(config) | {"batch_size": config.batch_frames, "head": config.head_kind, "fusion": None}
    if config.fusion_kind != "none":
        settings["fusion"] = config.fusion_kind
    del settings["checkpoint_every"]
    return settings


def tie_margin(validation_seconds: float) -> float:
    """A few seconds of labels cannot tell two models apart, and would stop a run on noise."""
    return 2 / max(validation_seconds, 0.1)


def make_feature_cache(data: FinetuneData, encoder: Encoder) -> FeatureCache:
    shift, device = max_shift(data.positive_left), start_accelerator().device
    return FeatureCache(encoder, data.frames, data.view.horizon, shift, device)


@dataclass(frozen=True)
class TrainingSetup:
    """The arguments of the training loop."""

    task: PolicyTask
    training: Samples
    validation: Samples
    plan: Plan
    feature_cache: FeatureCache | None


def training_setup(
    data: FinetuneData,
    policy: Policy,
    config: FinetuneConfig,
    rows: tuple[Array, Array],
    feature_cache: FeatureCache | None = None,
    passes: int = 1,
) -> TrainingSetup:
    """For the training and validation `rows`. `feature_cache` may hold features from an earlier fit.

    The plan will be run `passes` times.
    """
    training, validation = rows
    memory, cached = policy.head.hidden_size > 0, config.freeze == "frozen" and not policy.fusion.inside_encoder
    feature_cache = (feature_cache or make_feature_cache(data, policy.encoder)) if cached else None
    if feature_cache:
        feature_cache.keeps_maps |= policy.fusion.needs_maps
    batch_reader = BatchReader(
        data.frames, WINDOW_FRAMES if memory else 1, policy.spec.depth is not None, feature_cache
    )
    epoch = len(training) / config.batch_frames
    usual = max(20 * epoch, 600) if cached else max(6 * epoch, min(300, 40 * epoch) * 32 / config.batch_frames)
    steps = math.ceil(config.epochs * epoch if config.epochs else usual)
    batch_size = math.ceil(config.batch_frames / batch_reader.window)
    plan = Plan(
        batch_size,
        config.learning_rate,
        samples=steps * batch_size,
        weight_decay=0.01,
        validations=min(VALIDATIONS, math.ceil(steps / epoch)),
        patience=PATIENCE,
        tie_margin=tie_margin(seconds_of(data.frames, validation)),
        checkpoint_every=config.checkpoint_every,
        seed=config.seed,
    )
    samples = batch_reader.for_training(training, views_for(memory, data.flips, passes * steps / epoch))
    task = PolicyTask(policy, config.loss == "l2", data.flips)
    return TrainingSetup(task, samples, batch_reader.for_validation(validation), plan, feature_cache)


def select_labelled_rows(data: FinetuneData, config: FinetuneConfig) -> tuple[Array, Array]:
    """The training and validation rows that `--label-fraction` leaves."""
    frames, share = data.frames, config.label_fraction
    training = take_blocks(frames, data.training, share, config.seed)
    require(
        len(training) > 1 and np.ptp(frames.labels[training, 0]) > 0,
        f"{data.view.footage.name}: the steering is constant in the {len(training)} frames left to train on; "
        "use more labels",
    )
    return training, take_blocks(frames, data.validation, share, config.seed, VALIDATION_BLOCK_SECONDS)


def fit(
    data: FinetuneData,
    encoder: Encoder,
    config: FinetuneConfig,
    folder: Path,
    feature_cache: FeatureCache | None = None,
    earlier: Policy | None = None,
) -> tuple[serialization.Json, State]:
    """Train a policy in the stage folder `folder`, starting from the head of `earlier` if that fits."""
    training, validation = select_labelled_rows(data, config)
    spec = _begun_spec(folder) or data.spec(training, validation, config.head_kind, config.fusion_kind)
    data = data.with_outputs(spec.outputs)
    if not spec.footage_samples:
        spec = replace(
            spec, footage_samples=footage_samples(data.frames, earlier.spec.footage_samples if earlier else "")
        )
    torch.manual_seed(config.seed)
    network = data.depth_network if spec.depth else None
    policy, is_continued = start_policy(encoder.freeze(config.freeze), spec, network, earlier)
    trainable, total = (
        sum(p.numel() for p in policy.parameters() if p.requires_grad or every) for every in (False, True)
    )
    log.info(
        "%s: training %s of %s parameters on %d frames", folder.parent, f"{trainable:,}", f"{total:,}", len(training)
    )
    setup = training_setup(data, policy, config, (training, validation), feature_cache)
    plan = replace(setup.plan, validate_first=is_continued)
    state = train(setup.task, setup.training, setup.validation, plan, folder)
    figures = state.best | {"constant_rmse": constant_rmse(data.frames, validation, spec)}
    if start_accelerator().is_main_process and not _stored_spec(folder / serialization.BEST_NAME).novelty:
        _add_novelty(DatasetPredictor(policy, data.frames, setup.feature_cache), training, validation, figures, folder)
    return {
        "outputs": spec.outputs,
        "positive_steering": {True: "left", False: "right", None: "unknown"}[spec.positive_left],
        "training_frames": len(training),
        "validation_frames": len(validation),
        "trainable_parameters": trainable,
        "steps": state.step,
        "straight": spec.straight,
        "head": "continued" if is_continued else "new",
        "validation": figures,
        "skipped": data.frames.skipped,
    }, state


def _begun_spec(folder: Path) -> PolicySpec | None:
    """A run that is continued keeps the outputs and the statistics that its weights have learnt."""
    path = folder / LAST_NAME
    if not path.exists():
        return None
    return _stored_spec(path)


def _stored_spec(path: Path) -> PolicySpec:
    return serialization.read_tensors(path, "model", description_only=True).field("policy", PolicySpec)


@torch.no_grad()
def _add_novelty(
    reader: DatasetPredictor, training: Array, validation: Array, figures: serialization.Json, folder: Path
) -> None:
    """Only the best model's features count, so this comes after training."""
    policy, best = reader.policy, serialization.read_tensors(folder / serialization.BEST_NAME, "model")
    policy.load_state_dict(best.tensors)
    features, lights = [], list[torch.Tensor]()
    for rows in (training, validation):
        with autocast(reader.device):
            seen = [(pool(s.maps), s.light) for _, s in reader.encode_rows(rows[:: len(rows) // NOVELTY_FRAMES + 1])]
        features.append(torch.cat([pooled for pooled, _ in seen]))
        lights += [light for _, light in seen]
    policy.fit_novelty(features[0], features[1], torch.cat(lights))
    about, path = serialization.unstamped(best.description) | policy.describe() | {"validation": figures}, best.path
    serialization.write_tensors(path, "model", about, policy.state_dict())
