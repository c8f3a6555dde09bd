"""Runs the two stages through the training loop."""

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
from ppgeo.pretrain.health import MIN_STEPS_TO_JUDGE, find_encoder_faults, find_faults, find_teacher_faults
from ppgeo.pretrain.initialise import Start, steps_trained, stored_geometry
from ppgeo.pretrain.recipes import recipe_for
from ppgeo.pretrain.tasks.geometry import GeometryTask
from ppgeo.pretrain.tasks.motion import MotionTask
from ppgeo.pretrain.tasks.networks import Geometry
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
FITTING_SHARE = 0.25
"""Of a warm start, the part in which only what the file lacked is trained."""
WARM_RATE_FACTOR = 0.3


@checked
def run_pretraining(
    shards: StrPath, out: StrPath, config: PretrainConfig = PretrainConfig(), overwrite: bool = False
) -> serialization.Json:
    """Pretrains on a shards folder or URL into the run folder `out`, or continues it. Returns each stage's figures."""
    folder = Path(out)
    run = _Run(Shards(shards, config.cache_gb), folder, config)
    stages = ["geometry", "motion"] if config.stage == "both" else [config.stage]
    if stages == ["motion"]:
        run.teacher_file()
    settings = asdict(config) | {"shards": run.shards.fingerprint(), "without": sorted(config.without)}
    del settings["checkpoint_every"], settings["stage"], settings["trust_teacher"], settings["cache_gb"]
    by_stage = {"geometry": {key: value for key, value in settings.items() if key != "encoder"}, "motion": settings}
    result: serialization.Json = {"run": str(out)}
    with open_run_folder(
        folder, {stage: by_stage[stage] for stage in stages}, [shards, config.init], overwrite
    ) as work:
        run.folder = work
        if "geometry" in stages:
            run.teacher_folder = work
        if stages == ["geometry", "motion"] and not read_state(work / "motion"):
            run.start.encoder()  # A failed download must not come after hours of stage 1.
        if work != folder:
            log.info("%s: keeps its content until the new run in %s is complete", folder, work)
        for stage in stages:
            torch.manual_seed(config.seed)
            result[stage] = run.geometry() if stage == "geometry" else run.motion()
    return result | {"damaged_frames": run.shards.damaged_frames}


class _Run:
    def __init__(self, shards: Shards, folder: Path, config: PretrainConfig) -> None:
        self.shards, self.folder, self.config, self.recipe = shards, folder, config, recipe_for(config)
        self.teacher_folder = folder
        """The run that holds stage 1. It is not `folder` while stage 2 alone is being replaced."""
        self.start = Start(config, shards.recordings)
        self.geometry_data = stage_data("geometry", shards, config, self.recipe)

    def geometry(self) -> serialization.Json:
        data, warm = self.geometry_data, self.start.geometry_file
        model, missing = self.start.geometry(self.recipe)
        task = self._geometry_task(model, steps_trained(warm) if warm else 0)
        if warm:
            plan = replace(data.plan, validate_first=True)
            if missing:
                log.info("%s: has no %s; fitting that first", warm.path, " and no ".join(missing))
                self._fit(task, list(missing.values()), replace(data, plan=plan.shortened(FITTING_SHARE)))
                plan = plan.shortened(1 - FITTING_SHARE)
            data = replace(
                data,
                plan=replace(plan, learning_rate=self.config.learning_rate or WARM_RATE_FACTOR * plan.learning_rate),
            )

        draw = partial(self._draw_depth, model, data.validation)
        return self._train("geometry", task, data, find_faults, draw, task.earlier_steps)

    def motion(self) -> serialization.Json:
        recipe, shards, file = self.recipe, self.shards, self.teacher_file()
        geometry = stored_geometry(file, shards.recordings)
        if not (self.config.trust_teacher or (self.folder / "motion" / LAST_NAME).exists()):
            self._examine(geometry, file)
        model = MotionNet(self.start.encoder(), recipe.prior)
        model.encoder.recordings = geometry.describe(shards.recordings)["recordings"]
        gap = float(np.median([recording.gap for recording in shards.recordings]))
        teacher = Teacher(geometry, shards.manifest.size, recipe.motion_clip, self.config.cache_gb, self.folder)
        del file, geometry  # The teacher has a smaller copy.
        task = MotionTask(model, teacher, recipe, gap, self.config.grayscale)
        return self._train("motion", task, stage_data("motion", shards, self.config, recipe), find_encoder_faults)

    def teacher_file(self) -> serialization.TensorFile:
        if state := read_state(self.teacher_folder / "geometry"):
            require(state.finished, f"{self.folder}: its geometry stage is not finished; continue that first")
            return read_model(self.teacher_folder, "geometry")
        if self.start.geometry_file is None:
            raise UserError(
                f"{self.folder}: has no geometry stage to learn from; train that first, or name one with --init"
            )
        return self.start.geometry_file

    def _geometry_task(self, model: Geometry, earlier_steps: int) -> GeometryTask:
        return GeometryTask(model, self.recipe, self.shards.recordings, self.config.grayscale, earlier_steps)

    def _examine(self, teacher: Geometry, file: serialization.TensorFile) -> None:
        own = read_state(self.teacher_folder / "geometry")
        if max(steps_trained(file), own.step if own else 0) < MIN_STEPS_TO_JUDGE:
            log.info("%s: was trained too briefly to judge as a teacher", file.path)
            return
        faults = find_teacher_faults(
            validate(self._geometry_task(teacher, 0), self.geometry_data.validation, self.geometry_data.plan.batch_size)
        )
        require(not faults, f"{file.path}: is no fit teacher: {'; '.join(faults)}. --trust-teacher uses it anyway")

    def _fit(self, task: GeometryTask, parts: list[nn.Module], data: StageData) -> None:
        """Trains `parts` with everything else held, BatchNorm statistics included, and keeps the best."""
        model, folder = task.model, self.folder / "geometry" / "fitting"
        new = {parameter for part in parts for parameter in part.parameters()}
        held = [parameter for parameter in model.parameters() if parameter.requires_grad and parameter not in new]
        encoders = [net.encoder for net in (model.depth, model.pose) if net not in parts]
        for encoder in encoders:
            encoder.freeze("frozen")
        for parameter in held:
            parameter.requires_grad_(False)
        train(task, data.training, data.validation, data.plan, folder)
        model.load_state_dict(read_model(folder / serialization.BEST_NAME).tensors)
        for encoder in encoders:
            encoder.freeze("unfrozen")
        for parameter in held:
            parameter.requires_grad_(True)

    def _train(
        self,
        stage: str,
        task: Task,
        data: StageData,
        check: Callable[[dict[str, float]], list[str]],
        draw: Callable[[], None] = lambda: None,
        earlier_steps: int = 0,
    ) -> serialization.Json:
        def report(state: State) -> None:
            save_curves(
                state.history, ("loss", "photometric_ratio", "track_error_px"), self.folder / stage / "curves.png"
            )
            draw()
            for fault in check(state.history[-1]) if earlier_steps + state.step >= MIN_STEPS_TO_JUDGE else ():
                log.warning("%s, step %d: %s", stage, state.step, fault)

        if not data.held_out:
            log.warning("%s: too little footage to hold any out; validating on training frames", self.shards.name)
        state = train(task, data.training, data.validation, data.plan, self.folder / stage, report)
        judged = earlier_steps + state.step >= MIN_STEPS_TO_JUDGE
        return {
            "steps": state.step,
            "seconds": round(state.seconds, 1),
            "frames_per_second": round(state.samples / state.seconds, 1),
            "skipped_steps": state.skipped,
            "validated_on": "held-out frames" if data.held_out else "training frames",
            "best": state.best,
            "health": "; ".join(check(state.best)) or "ok" if judged else "too short to judge",
        }

    @torch.no_grad()
    def _draw_depth(self, model: Geometry, validation: Samples) -> None:
        batch = validation.read(np.linspace(0, validation.count - 1, 4).astype(np.int64))
        frames = batch["frames"][:, 1]
        disparity = model.depth(to_float(frames.to(start_accelerator().device)))[0]
        depths = np.where(batch["mask"], to_depth(disparity)[:, 0].cpu().numpy(), np.nan)
        rows = [beside_depth(frame, depth) for frame, depth in zip(frames.numpy(), depths, strict=True)]
        images.save(self.folder / "geometry" / "depth.png", np.vstack(rows))
