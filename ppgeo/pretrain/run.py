"""The work of `ppgeo pretrain`: run stage 1 ("geometry") and stage 2 ("motion") through the training loop.

Each stage has a subfolder of the run folder, and continues from its checkpoint there. The stage-1 model that stage 2
learns from is called its teacher.
"""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath
from ppgeo.core.hardware import to_float
from ppgeo.core.options import checked
from ppgeo.datasets.shards.reader import Shards
from ppgeo.depth.network import to_depth
from ppgeo.encoders.weights import read_model
from ppgeo.imaging import images
from ppgeo.pose.network import MotionNet
from ppgeo.pretrain.config import PretrainConfig
from ppgeo.pretrain.data import StageData, stage_data
from ppgeo.pretrain.health import MIN_STEPS_TO_JUDGE, find_encoder_faults, find_geometry_faults, find_teacher_faults
from ppgeo.pretrain.initialise import Initialiser, steps_trained, stored_geometry
from ppgeo.pretrain.losses.clip import target_of
from ppgeo.pretrain.recipes import recipe_for
from ppgeo.pretrain.tasks.geometry import GeometryTask
from ppgeo.pretrain.tasks.motion import MotionTask
from ppgeo.pretrain.tasks.networks import GeometryModel
from ppgeo.pretrain.tasks.teacher import Teacher
from ppgeo.training.checkpoint import LAST_NAME, State, read_state
from ppgeo.training.loop import train
from ppgeo.training.run_folder import open_run_folder, start_accelerator
from ppgeo.training.sampler import Samples
from ppgeo.training.task import Task
from ppgeo.training.validation import validate
from ppgeo.viz.curves import save_curves
from ppgeo.viz.depth import beside_depth

log = logging.getLogger(__name__)

FITTING_FRACTION = 0.25
"""The fraction of a warm start in which only the parts that the file lacked are trained."""
WARM_START_LR_FACTOR = 0.3
"""The rest of a warm start trains at this fraction of the recipe's learning rate."""
PLOTTED_METRICS = ("loss", "photometric_ratio", "track_error_px")
"""The curves in each stage's `curves.png`."""
PREVIEW_FRAMES = 4
"""The validation frames in stage 1's `depth.png`."""
_CHANGEABLE_OPTIONS = ("checkpoint_every", "stage", "trust_teacher", "cache_gb")
"""Options that do not affect what a stage learns, and so may change when a run is continued."""


@checked
def run_pretraining(
    shards: StrPath, out: StrPath, config: PretrainConfig = PretrainConfig(), overwrite: bool = False
) -> serialization.Json:
    """Pretrain on ingested footage, or continue an interrupted run.

    Args:
        shards: The folder that `ingest` wrote, or its URL.
        out: The run folder.
        config: The settings. A run only continues with those that it was started with.
        overwrite: Replace the run in `out`, instead of continuing it.

    Returns:
        Under the name of each stage that ran, its length, speed, best validation metrics and health.
        Also the `run` folder, and the number of `damaged_frames` that were skipped.
    """
    folder = Path(out)
    run = _Run(Shards(shards, config.cache_gb), folder, config)
    stages = ["geometry", "motion"] if config.stage == "both" else [config.stage]
    if stages == ["motion"]:
        run.teacher_file()  # Without a teacher, fail before the run folder is touched.
    settings = {stage: _stage_settings(stage, config, run.shards) for stage in stages}
    result: serialization.Json = {"run": str(out)}
    with open_run_folder(folder, settings, [shards, config.init], overwrite) as work_folder:
        run.folder = work_folder
        if "geometry" in stages:
            run.teacher_folder = work_folder
        if config.stage == "both" and not read_state(work_folder / "motion"):
            run.initialiser.encoder()  # A failed download must not come after hours of stage 1.
        if work_folder != folder:
            log.info("%s: keeps its content until the new run in %s is complete", folder, work_folder)
        for stage in stages:
            torch.manual_seed(config.seed)
            result[stage] = run.train_geometry() if stage == "geometry" else run.train_motion()
    return result | {"damaged_frames": run.shards.damaged_frames}


def _stage_settings(stage: str, config: PretrainConfig, shards: Shards) -> serialization.Json:
    """Return the settings that must stay the same for `stage` to continue from its checkpoint."""
    settings = asdict(config) | {"shards": shards.fingerprint(), "without": sorted(config.without)}
    for option in _CHANGEABLE_OPTIONS:
        del settings[option]
    if stage == "geometry":
        del settings["encoder"]
    return settings


class _Run:
    """One pretraining run: what its two stages have in common, and a method to train each."""

    def __init__(self, shards: Shards, folder: Path, config: PretrainConfig) -> None:
        self.shards = shards
        self.folder = folder
        self.teacher_folder = folder
        """The run folder that holds stage 1. It differs from `folder` while stage 2 alone is being replaced."""
        self.config = config
        self.recipe = recipe_for(config)
        self.initialiser = Initialiser(config, shards.recordings)
        self.geometry_data = stage_data("geometry", shards, config, self.recipe)

    def train_geometry(self) -> serialization.Json:
        """Train stage 1, and return its summary."""
        data = self.geometry_data
        warm_start_file = self.initialiser.geometry_file
        model, missing_parts = self.initialiser.geometry(self.recipe)
        earlier_steps = steps_trained(warm_start_file) if warm_start_file else 0
        task = self._geometry_task(model, earlier_steps)
        if warm_start_file:
            plan = replace(data.plan, validate_first=True)
            if missing_parts:
                log.info("%s: has no %s; fitting that first", warm_start_file.path, " and no ".join(missing_parts))
                fitting_data = replace(data, plan=plan.shortened(FITTING_FRACTION))
                self._fit_parts(task, list(missing_parts.values()), fitting_data)
                plan = plan.shortened(1 - FITTING_FRACTION)
            lr = self.config.learning_rate or WARM_START_LR_FACTOR * plan.learning_rate
            data = replace(data, plan=replace(plan, learning_rate=lr))

        save_preview = partial(self._save_depth_preview, model, data.validation)
        return self._train_stage("geometry", task, data, find_geometry_faults, save_preview, earlier_steps)

    def train_motion(self) -> serialization.Json:
        """Train stage 2, and return its summary."""
        recipe = self.recipe
        recordings = self.shards.recordings
        file = self.teacher_file()
        geometry = stored_geometry(file, recordings)
        is_continuing = (self.folder / "motion" / LAST_NAME).exists()
        if not self.config.trust_teacher and not is_continuing:
            self._require_healthy_teacher(geometry, file)

        model = MotionNet(self.initialiser.encoder(), guided=recipe.prior)
        model.encoder.recordings = geometry.describe(recordings)["recordings"]
        typical_gap = float(np.median([recording.gap for recording in recordings]))
        frame_size = self.shards.manifest.size
        teacher = Teacher(geometry, frame_size, recipe.motion_clip_length, self.config.cache_gb, self.folder)
        del file, geometry  # Frees their memory: the teacher has a smaller copy.
        task = MotionTask(model, teacher, recipe, typical_gap, self.config.grayscale)
        data = stage_data("motion", self.shards, self.config, recipe)
        return self._train_stage("motion", task, data, find_encoder_faults)

    def teacher_file(self) -> serialization.TensorFile:
        """Return the stage-1 model that stage 2 learns from: this run's own, or else the one in `--init`."""
        state = read_state(self.teacher_folder / "geometry")
        if state:
            require(state.finished, f"{self.folder}: its geometry stage is not finished; continue that first")
            return read_model(self.teacher_folder, "geometry")
        if self.initialiser.geometry_file is None:
            raise UserError(
                f"{self.folder}: has no geometry stage to learn from; train that first, or name one with --init"
            )
        return self.initialiser.geometry_file

    def _geometry_task(self, model: GeometryModel, earlier_steps: int = 0) -> GeometryTask:
        return GeometryTask(model, self.recipe, self.shards.recordings, self.config.grayscale, earlier_steps)

    def _require_healthy_teacher(self, teacher: GeometryModel, file: serialization.TensorFile) -> None:
        """Validate the teacher on this run's footage, and refuse it if it has faults that would mislead stage 2."""
        state = read_state(self.teacher_folder / "geometry")
        steps_in_this_run = state.step if state else 0
        if max(steps_trained(file), steps_in_this_run) < MIN_STEPS_TO_JUDGE:
            log.info("%s: was trained too briefly for health checks, so stage 2 learns from it unchecked", file.path)
            return
        data = self.geometry_data
        metrics = validate(self._geometry_task(teacher), data.validation, data.plan.batch_size)
        faults = find_teacher_faults(metrics)
        require(
            not faults,
            f"{file.path}: is not good enough for stage 2 to learn from: {'; '.join(faults)}. "
            "--trust-teacher uses it anyway",
        )

    def _fit_parts(self, task: GeometryTask, parts: list[nn.Module], data: StageData) -> None:
        """Train `parts` with everything else frozen, BatchNorm statistics included, and keep the best weights."""
        model = task.model
        folder = self.folder / "geometry" / "fitting"
        fitted = {parameter for part in parts for parameter in part.parameters()}
        frozen = [parameter for parameter in model.parameters() if parameter.requires_grad and parameter not in fitted]
        frozen_encoders = [network.encoder for network in (model.depth, model.pose) if network not in parts]
        for encoder in frozen_encoders:
            encoder.freeze("frozen")
        for parameter in frozen:
            parameter.requires_grad_(False)

        train(task, data.training, data.validation, data.plan, folder)
        model.load_state_dict(read_model(folder / serialization.BEST_NAME).tensors)

        for encoder in frozen_encoders:
            encoder.freeze("unfrozen")
        for parameter in frozen:
            parameter.requires_grad_(True)

    def _train_stage(
        self,
        stage: str,
        task: Task,
        data: StageData,
        find_faults: Callable[[dict[str, float]], list[str]],
        save_preview: Callable[[], None] | None = None,
        earlier_steps: int = 0,
    ) -> serialization.Json:
        """Run the training loop, with plots and health checks after each validation. Return the stage's summary."""
        folder = self.folder / stage

        def can_judge(state: State) -> bool:
            return earlier_steps + state.step >= MIN_STEPS_TO_JUDGE

        def after_validation(state: State) -> None:
            save_curves(state.history, PLOTTED_METRICS, folder / "curves.png")
            if save_preview:
                save_preview()
            if can_judge(state):
                for fault in find_faults(state.history[-1]):
                    log.warning("%s, step %d: %s", stage, state.step, fault)

        if not data.held_out:
            log.warning("%s: too little footage to hold any out; validating on training frames", self.shards.name)
        state = train(task, data.training, data.validation, data.plan, folder, after_validation)
        health = "too short to judge"
        if can_judge(state):
            health = "; ".join(find_faults(state.best)) or "ok"
        return {
            "steps": state.step,
            "seconds": round(state.seconds, 1),
            "frames_per_second": round(state.samples / state.seconds, 1),
            "skipped_steps": state.skipped,
            "validated_on": "held-out frames" if data.held_out else "training frames",
            "best": state.best,
            "health": health,
        }

    @torch.no_grad()
    def _save_depth_preview(self, model: GeometryModel, validation: Samples) -> None:
        """Write `depth.png`: a few validation frames, each beside its predicted depth."""
        indices = np.linspace(0, validation.count - 1, PREVIEW_FRAMES).astype(np.int64)
        batch = validation.read(indices)
        frames = target_of(batch["frames"])
        inputs = to_float(frames.to(start_accelerator().device))
        disparity = model.depth(inputs)[0]
        depths = to_depth(disparity)[:, 0].cpu().numpy()
        depths = np.where(batch["mask"], depths, np.nan)
        rows = [beside_depth(frame, depth) for frame, depth in zip(frames.numpy(), depths, strict=True)]
        images.save(self.folder / "geometry" / "depth.png", np.vstack(rows))
