"""Runs the two stages through the training loop."""

import logging
import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ppgeo import stored
from ppgeo.datasets import images
from ppgeo.datasets.arrays import Array
from ppgeo.datasets.clips import Shards
from ppgeo.depth.network import inverse_depth
from ppgeo.encoders.encoder import require_known
from ppgeo.encoders.models import read_model
from ppgeo.encoders.sources import for_pretraining
from ppgeo.errors import require
from ppgeo.files import StrPath
from ppgeo.hardware import to_float
from ppgeo.pose.network import MotionNet
from ppgeo.pretrain.config import PretrainConfig
from ppgeo.pretrain.geometry import GeometryTask
from ppgeo.pretrain.health import MIN_STEPS_TO_JUDGE, find_faults
from ppgeo.pretrain.motion import MotionTask
from ppgeo.pretrain.recipes import recipe_for
from ppgeo.pretrain.start import fresh_geometry, stored_geometry
from ppgeo.pretrain.teacher import Teacher
from ppgeo.training.checkpoint import State
from ppgeo.training.loop import train
from ppgeo.training.order import Batch, Indices, Samples
from ppgeo.training.run import claim, start_accelerator
from ppgeo.training.task import Plan, Task
from ppgeo.viz.curves import save_curves
from ppgeo.viz.depth import beside_depth

log = logging.getLogger(__name__)
DEFAULT_EPOCHS = {"geometry": 30, "motion": 20}
TIME_SHARES = {"geometry": 0.45, "motion": 0.55}
MAX_VALIDATION_TARGETS = 1500


def run_pretraining(
    shards: StrPath, out: StrPath, config: PretrainConfig = PretrainConfig(), overwrite: bool = False
) -> stored.Json:
    """Pretrains on a shards folder into the run folder `out`, or continues it. Returns each stage's figures."""
    require_known(config.encoder)
    run = _Run(Shards(shards), Path(out), config)
    settings = asdict(config) | {"shards": run.shards.fingerprint(), "without": sorted(config.without)}
    del settings["checkpoint_every"], settings["stage"]
    by_stage = {"geometry": {key: value for key, value in settings.items() if key != "encoder"}, "motion": settings}
    result: stored.Json = {"run": str(out)}
    with claim(run.folder, {stage: by_stage[stage] for stage in run.stages}, overwrite):
        for stage in run.stages:
            torch.manual_seed(config.seed)
            result[stage] = run.geometry() if stage == "geometry" else run.motion()
    return result


class _Run:
    def __init__(self, shards: Shards, folder: Path, config: PretrainConfig) -> None:
        self.shards, self.folder, self.config, self.recipe = shards, folder, config, recipe_for(config)
        self.stages = ["geometry", "motion"] if config.stage == "both" else [config.stage]
        self.scheme = "random" if config.init and config.init.startswith("random") else "imagenet"

    def geometry(self) -> stored.Json:
        config, recipe, recordings = self.config, self.recipe, self.shards.recordings
        task = GeometryTask(fresh_geometry(self.scheme, recordings, recipe), recipe, recordings, config.grayscale)
        targets = max(n for n in range(1, recipe.targets_per_clip + 1) if config.batch_size % n == 0)
        result = self._train("geometry", task, targets + 2, recipe.geometry_rate, partial(self._draw_depth, task))
        if result["steps"] < MIN_STEPS_TO_JUDGE:
            return result | {"health": "too short to judge"}
        return result | {"health": "; ".join(find_faults(result["best"])) or "ok"}

    def motion(self) -> stored.Json:
        config, recipe, shards = self.config, self.recipe, self.shards
        geometry = stored_geometry(read_model(self.folder, "geometry"), shards.recordings)
        model = MotionNet(for_pretraining(f"{self.scheme}:{config.encoder}", shards.manifest.size), recipe.prior)
        gap = float(np.median([recording.gap for recording in shards.recordings]))
        with closing(
            Teacher(geometry, len(shards.index), shards.manifest.size, recipe.motion_clip, self.folder)
        ) as teacher:
            task = MotionTask(
                model, teacher, recipe, gap, config.grayscale, geometry.describe_recordings(shards.recordings)
            )
            return self._train("motion", task, recipe.motion_clip, recipe.motion_rate, lambda validation: None)

    def _train(self, stage: str, task: Task, length: int, rate: float, draw: Callable[[Samples], None]) -> stored.Json:
        config, shards, folder = self.config, self.shards, self.folder / stage
        targets = max(1, length - 2)
        starts, held_out = (shards.clip_starts(length, validation) for validation in (False, True))
        require(len(starts), f"{shards.folder}: has no {length} consecutive frames to train on; ingest more footage")
        if not len(held_out):
            log.warning(
                "%s: too little footage to hold any out; validation figures are on training frames", shards.folder
            )
        # Clips overlap; these have each target once.
        checked = (held_out if len(held_out) else starts)[::targets]
        frames_per_step = config.batch_size * config.accumulate * start_accelerator().num_processes
        steps = config.steps or math.ceil((config.epochs or DEFAULT_EPOCHS[stage]) * len(starts) / frames_per_step)
        share = TIME_SHARES[stage] if len(self.stages) > 1 else 1.0
        seconds = config.minutes and 60 * config.minutes * share
        # Short runs validate on less, and less often, so that it stays a small part of them.
        effort = seconds * 4 if seconds else steps
        checked = checked[:: math.ceil(len(checked) * targets / min(MAX_VALIDATION_TARGETS, max(24, effort)))]
        plan = Plan(
            batch_size=config.batch_size // targets,
            learning_rate=config.learning_rate or rate,
            steps=None if seconds else steps,
            seconds=seconds,
            cyclic=self.recipe.cyclic,
            validations=int(np.clip(math.sqrt(effort) / 6, 1, 30)),
            checkpoint_every=config.checkpoint_every,
            accumulate=config.accumulate,
            seed=config.seed,
        )
        if self.recipe.favour_turns:
            starts = shards.favouring_turns(starts, length)
        training, validation = (
            Samples(len(some), partial(_read_clips, shards, some, length)) for some in (starts, checked)
        )

        def report(state: State) -> None:
            save_curves(state.history, ("loss", "photometric_ratio", "track_error_px"), folder / "curves.png")
            draw(validation)

        state = train(task, training, validation, plan, folder, report)
        return {
            "steps": state.step,
            "seconds": round(state.seconds, 1),
            "frames_per_second": round(state.step * frames_per_step / state.seconds, 1),
            "skipped_steps": state.skipped,
            "validated_on": "held-out frames" if len(held_out) else "training frames",
            "best": state.best,
        }

    @torch.no_grad()
    def _draw_depth(self, task: GeometryTask, validation: Samples) -> None:
        batch = validation.read(np.linspace(0, validation.count - 1, 4).astype(np.int64))
        frames = batch["frames"][:, 1]
        disparity = task.model.depth(to_float(frames.to(start_accelerator().device)))[0]
        depths = np.where(batch["mask"], 1 / inverse_depth(disparity)[:, 0].cpu().numpy(), np.nan)
        rows = [beside_depth(frame, depth) for frame, depth in zip(frames.numpy(), depths, strict=True)]
        images.save(self.folder / "geometry" / "depth.png", np.vstack(rows))


def _read_clips(shards: Shards, starts: Array, length: int, indices: Indices) -> Batch:
    return shards.read(starts[indices], length)
