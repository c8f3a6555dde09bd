"""The one training loop. It knows no stage and no policy."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.tracking import TensorBoardTracker
from timm.layers.norm_act import convert_sync_batchnorm
from torch import Tensor, nn

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, require
from ppgeo.core.hardware import autocast, channels_last, reuse_freed_memory
from ppgeo.core.progress import fraction_bar
from ppgeo.training import checkpoint
from ppgeo.training.averaging import Average
from ppgeo.training.checkpoint import LAST_NAME, State
from ppgeo.training.optimizer import AdamW
from ppgeo.training.run_folder import start_accelerator
from ppgeo.training.sampler import Batch, SampleOrder, Samples, batches, to_device
from ppgeo.training.signals import deferred_signals
from ppgeo.training.task import Metrics, Plan, Task
from ppgeo.training.validation import is_new_best, validate

log = logging.getLogger(__name__)
LOG_EVERY_STEPS = 20
CHECKPOINT_EVERY_SECONDS = 300
BEST_WAITS_SECONDS = 30
"""Validations that come faster than this keep their best model in memory: writing it would slow a short run."""


def train(
    task: Task,
    training: Samples,
    validation: Samples,
    plan: Plan,
    folder: Path,
    on_validation: Callable[[State], None] = lambda state: None,
) -> State:
    """Trains `task`, or continues from the checkpoint in `folder`. `on_validation` runs on the main rank."""
    if state := checkpoint.finished_state(folder):
        return state
    loop = _Loop(task, validation, plan, folder, on_validation)
    loop.run(training)
    loop.accelerator.wait_for_everyone()
    return loop.state


def synchronise_batchnorm(model: nn.Module) -> None:
    """Replaces the BatchNorm layers inside `model` with ones that share their batch statistics between GPUs."""
    # PyTorch's own converter drops the activation that timm keeps inside a BatchNorm layer.
    convert_sync_batchnorm(model)


class _Loop:
    def __init__(
        self, task: Task, validation: Samples, plan: Plan, folder: Path, on_validation: Callable[[State], None]
    ) -> None:
        self.accelerator: Accelerator = start_accelerator()
        self.device, self.is_main = self.accelerator.device, self.accelerator.is_main_process
        if self.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            if self.accelerator.num_processes > 1:
                synchronise_batchnorm(task)
        else:
            reuse_freed_memory()
        self.task = channels_last(task, self.device)
        self.validation, self.plan, self.folder, self.on_validation = validation, plan, folder, on_validation
        self.optimizer = AdamW(task.parameter_groups(), plan.weight_decay)
        self.average = Average(task.model) if plan.averaged else None
        last = folder / LAST_NAME
        self.state = checkpoint.restore(last, task.model, self.optimizer, self.average) if last.exists() else State()
        self.recent: list[Metrics] = []
        self.unsaved_best: tuple[serialization.Json, dict[str, Tensor]] | None = None
        self.tracker = TensorBoardTracker("tensorboard", folder)

    def run(self, training: Samples) -> None:
        plan, state, rank = self.plan, self.state, self.accelerator.process_index
        if state.step:
            log.info("%s: continuing from step %d", self.folder, state.step)
        ranks = self.accelerator.num_processes
        if ranks > 1:
            self._hold_unused(training)
        self.trained, self.stepper = self.accelerator.prepare(self.task, self.optimizer)
        self.samples_per_step = plan.batch_size * plan.accumulate * ranks
        state.samples = state.samples or state.step * self.samples_per_step  # Format version 1 kept no position.
        order = SampleOrder(training.count, plan.batch_size, plan.seed, ranks, state.samples)
        stream = batches(training, order, rank, self.device)
        self.task.train()
        if self.is_main:
            self.tracker.start()
        if plan.validate_first and not state.best:
            self._validate()
        started, saved_at = time.monotonic() - state.seconds, state.seconds
        share = plan.fraction_done(state.step, state.samples, state.seconds)
        bar = fraction_bar(self.folder.name, share, disable=not self.is_main)
        with bar, closing(stream), deferred_signals() as signals:
            while not state.finished:
                self._step(stream, plan.rate(state.step, share))
                state.seconds, stop = self._agree(time.monotonic() - started, signals)
                share = plan.fraction_done(state.step, state.samples, state.seconds)
                due = math.floor(share * plan.validations + 1e-9) > state.validations
                if due or state.step % LOG_EVERY_STEPS == 0:
                    bar.set_postfix(self._log_training(), refresh=False)
                if due:
                    state.validations = math.floor(share * plan.validations + 1e-9)
                    with self.average.in_place() if self.average else nullcontext():
                        self._validate()
                    state.finished = share >= 1 or state.stale >= (plan.patience or math.inf)
                on_schedule = plan.checkpoint_every and state.step % plan.checkpoint_every == 0
                overdue = state.seconds - saved_at > (BEST_WAITS_SECONDS if due else CHECKPOINT_EVERY_SECONDS)
                if state.finished or stop or on_schedule or overdue:
                    saved_at = state.seconds
                    self._save()
                bar.update(share - bar.n)
                if stop:
                    break
        if self.is_main:
            self.tracker.finish()
        if stop:
            raise KeyboardInterrupt(f"{self.folder}: saved at step {state.step}; the same command continues it")

    def _hold_unused(self, training: Samples) -> None:
        """Ranks would wait for the gradients of layers that nothing calls, such as MobileNet's last ones."""
        trained = [parameter for parameter in self.task.parameters() if parameter.requires_grad]
        with autocast(self.device):
            loss, _ = self.task.eval()(to_device(training.read(np.zeros(2, np.int64)), self.device))
        for parameter, gradient in zip(trained, torch.autograd.grad(loss, trained, allow_unused=True), strict=True):
            parameter.requires_grad_(gradient is not None)

    def _step(self, stream: Iterator[Batch], rate: float) -> None:
        plan, state = self.plan, self.state
        try:
            batches = [to_device(next(stream), self.device) for _ in range(plan.accumulate)]
        except UserError:  # The data failed, not the model: keep what has been learnt.
            if state.step:
                self._save()
            raise
        # Seeding every step leaves no random state to save.
        _seed((plan.seed, state.step, self.accelerator.process_index), self.device)
        self.optimizer.set_lr(rate)
        statistics = [buffer for buffer in self.task.model.buffers() if buffer.is_floating_point() and buffer.ndim == 1]
        before = torch.cat(statistics) if statistics else None
        for batch in batches:
            with nullcontext() if batch is batches[-1] else self.accelerator.no_sync(self.trained):
                loss, metrics = self.trained(batch)
                self.accelerator.backward(loss / plan.accumulate)
        self.optimizer.take_gradients()
        self.accelerator.unscale_gradients(self.stepper)
        # Gradients are already averaged, so all ranks skip together.
        failed = self.optimizer.guard(by_scaler=self.accelerator.scaler is not None)
        self.stepper.step()
        self.stepper.zero_grad()
        if before is not None:  # Undo what a failed step did to BatchNorm.
            kept = torch.where(failed, before, torch.cat(statistics))
            torch._foreach_copy_(statistics, kept.split([len(buffer) for buffer in statistics]))
        self.recent.append({"loss": loss.detach(), **metrics, "skipped": failed.float()})
        state.step, state.samples = state.step + 1, state.samples + self.samples_per_step
        if self.average:
            self.average.follow(state.step)

    def _agree(self, seconds: float, signals: list[int]) -> tuple[float, bool]:
        """One clock and one decision to stop for all ranks."""
        if self.accelerator.num_processes == 1:
            return seconds, bool(signals)
        if self.state.step % LOG_EVERY_STEPS and self.device.type == "cuda":
            return self.state.seconds, False
        shared = self.accelerator.reduce(torch.tensor([seconds, len(signals)], device=self.device), "mean")
        return float(shared[0]), bool(shared[1] > 0)

    def _log_training(self) -> dict[str, str]:
        columns = {name: torch.stack([metrics[name] for metrics in self.recent]).detach() for name in self.recent[0]}
        failed = columns.pop("skipped").bool()
        self.recent.clear()
        self.state.skipped += int(failed.sum())
        if failed.all():
            require(
                len(failed) < min(LOG_EVERY_STEPS, self.state.step),
                f"{self.folder}: the loss or its gradient was not finite for {len(failed)} steps in a row, up to step "
                f"{self.state.step}; the last checkpoint is intact. Try a lower --learning-rate",
            )
            return {}
        figures = self.task.summarise({name: float(column[~failed].mean()) for name, column in columns.items()})
        self._record("train", figures)
        return {"step": str(self.state.step)} | {name: f"{value:.3g}" for name, value in list(figures.items())[:3]}

    def _validate(self) -> None:
        if self.accelerator.num_processes > 1:  # Each rank's BatchNorm has drifted by its own last batch.
            for buffer in self.task.model.buffers():
                torch.distributed.broadcast(buffer, 0)
        figures, state = validate(self.task, self.validation, self.plan.batch_size), self.state
        require(
            math.isfinite(figures["loss"]), f"{self.folder}: the validation loss is not finite at step {state.step}"
        )
        self._record("validation", figures)
        state.stale += 1
        score = "score" if "score" in figures else "loss"
        scores = [row[score] for row in state.history if row["split"] == "validation"]
        ceiling = scores[0] if self.plan.validate_first else math.inf
        if figures[score] <= ceiling and is_new_best(figures[score], scores, self.plan.tie_margin):
            state.best, state.stale = figures | {"step": state.step}, 0
            if self.is_main:
                weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.task.model.state_dict().items()}
                self.unsaved_best = (self.task.describe() | {"validation": state.best}, weights)
        if self.is_main:
            checkpoint.write_metrics(self.folder, self.state)
            self.on_validation(state)
        self.task.train()

    def _record(self, split: str, figures: dict[str, float]) -> None:
        state = self.state
        state.history.append({"split": split, "step": state.step, "seconds": round(state.seconds, 2), **figures})
        if self.is_main:
            self.tracker.log({f"{split}/{name}": value for name, value in figures.items()}, step=state.step)

    def _save(self) -> None:
        if self.is_main:
            checkpoint.write_metrics(self.folder, self.state)
            if self.unsaved_best:
                serialization.write_tensors(self.folder / serialization.BEST_NAME, "model", *self.unsaved_best)
                self.unsaved_best = None
            checkpoint.save(
                self.folder / LAST_NAME, self.state, self.task.model, self.optimizer, self.task.describe(), self.average
            )


def _seed(key: tuple[int, ...], device: torch.device) -> None:
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
