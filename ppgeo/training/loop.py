"""The training loop that pretraining and fine-tuning both use.

It trains any `Task` according to a `Plan`, in one process or in several (ranks), and knows nothing about particular
models. It validates, keeps the best model and writes checkpoints. The order of the samples and all random numbers
follow from the seed and the position in the run, so a run that is stopped and continued gives the same result.
"""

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
from torch import Tensor

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, require
from ppgeo.core.hardware import channels_last, reuse_freed_memory
from ppgeo.core.progress import fraction_bar
from ppgeo.training import checkpoint
from ppgeo.training.averaging import WeightAverage
from ppgeo.training.checkpoint import LAST_NAME, State
from ppgeo.training.distributed import broadcast_buffers, freeze_unused_parameters, synchronise_batchnorm
from ppgeo.training.optimizer import AdamW
from ppgeo.training.run_folder import start_accelerator
from ppgeo.training.sampler import Batch, SampleOrder, Samples, stream_batches, to_device
from ppgeo.training.signals import deferred_signals
from ppgeo.training.task import Metrics, Plan, Task
from ppgeo.training.validation import is_new_best, validate

log = logging.getLogger(__name__)

LOG_EVERY_STEPS = 20
CHECKPOINT_EVERY_SECONDS = 300
MIN_SECONDS_BETWEEN_SAVES = 30
"""A validation this soon after a checkpoint keeps its best model in memory: writing it would slow a short run."""
_METRICS_ON_PROGRESS_BAR = 3


def train(
    task: Task,
    training: Samples,
    validation: Samples,
    plan: Plan,
    folder: Path,
    on_validation: Callable[[State], None] = lambda state: None,
) -> State:
    """Train a task, or continue from the checkpoint in `folder`, and return the final state.

    On Ctrl-C or SIGTERM it saves a checkpoint, and then raises `KeyboardInterrupt`.

    Args:
        task: The model and its loss.
        training: The samples to train on.
        validation: The held-out samples that choose the best model.
        plan: The length of the run, the batch size and the learning rate.
        folder: Where the checkpoint, the best model and the metrics are written.
        on_validation: Called on the main rank after each validation.
    """
    finished = checkpoint.finished_state(folder, plan.samples_per_step(start_accelerator().num_processes))
    if finished:
        return finished
    loop = _Loop(task, validation, plan, folder, on_validation)
    loop.run(training)
    loop.accelerator.wait_for_everyone()
    return loop.state


class _Loop:
    """One rank's part of one call to `train`."""

    def __init__(
        self, task: Task, validation: Samples, plan: Plan, folder: Path, on_validation: Callable[[State], None]
    ) -> None:
        self.validation = validation
        self.plan = plan
        self.folder = folder
        self.on_validation = on_validation

        self.accelerator: Accelerator = start_accelerator()
        self.device = self.accelerator.device
        self.is_main = self.accelerator.is_main_process
        self.rank: int = self.accelerator.process_index
        self.ranks: int = self.accelerator.num_processes
        self.samples_per_step = plan.samples_per_step(self.ranks)
        if self.device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            if self.ranks > 1:
                synchronise_batchnorm(task)
        else:
            reuse_freed_memory()

        self.task = channels_last(task, self.device)
        self.optimizer = AdamW(task.parameter_groups(), plan.weight_decay)
        self.average = WeightAverage(task.model) if plan.averaged else None
        self.state = self._restore()

        self.unlogged_metrics: list[Metrics] = []
        """The metrics of each step since the last log. They stay on the device, so that no step waits for it."""
        self.unsaved_best: tuple[serialization.Json, dict[str, Tensor]] | None = None
        """The description and the weights of the best model, until the next checkpoint writes them."""
        self.tracker = TensorBoardTracker("tensorboard", folder)

    def _restore(self) -> State:
        """Load the checkpoint if there is one, and return the state to start from."""
        path = self.folder / LAST_NAME
        if not path.exists():
            return State()
        return checkpoint.restore(path, self.task.model, self.optimizer, self.average, self.samples_per_step)

    def run(self, training: Samples) -> None:
        """Train until the plan ends, or raise `KeyboardInterrupt` once a signal has stopped the run."""
        plan = self.plan
        state = self.state
        if state.step:
            log.info("%s: continuing from step %d", self.folder, state.step)
        if self.ranks > 1:
            freeze_unused_parameters(self.task, training, self.device)
        # The wrappers add autocast, loss scaling and the averaging of gradients between ranks.
        self.wrapped_task, self.wrapped_optimizer = self.accelerator.prepare(self.task, self.optimizer)
        order = SampleOrder(training.count, plan.batch_size, plan.seed, self.ranks, state.samples)
        stream = stream_batches(training, order, self.rank, self.device)
        self.task.train()
        if self.is_main:
            self.tracker.start()
        if plan.validate_first and not state.best:
            self._validate()
        with closing(stream):
            interrupted = self._run_steps(stream)
        if self.is_main:
            self.tracker.finish()
        if interrupted:
            raise KeyboardInterrupt(f"{self.folder}: saved at step {state.step}; the same command continues it")

    def _run_steps(self, stream: Iterator[Batch]) -> bool:
        """Step, log, validate and save until the run is finished. Return whether a signal stopped it."""
        plan = self.plan
        state = self.state
        start_time = time.monotonic() - state.seconds
        seconds_at_save = state.seconds
        fraction_done = plan.fraction_done(state.step, state.samples, state.seconds)
        interrupted = False
        bar = fraction_bar(self.folder.name, fraction_done, disable=not self.is_main)
        with bar, deferred_signals() as signals:
            while not (state.finished or interrupted):
                self._step(stream, plan.lr_at(state.step, fraction_done))
                state.seconds, interrupted = self._synchronise_clock(time.monotonic() - start_time, signals)
                fraction_done = plan.fraction_done(state.step, state.samples, state.seconds)

                validations_due = math.floor(fraction_done * plan.validations + 1e-9)
                should_validate = validations_due > state.validations
                if should_validate or state.step % LOG_EVERY_STEPS == 0:
                    bar.set_postfix(self._log_training(), refresh=False)
                if should_validate:
                    state.validations = validations_due
                    with self.average.applied() if self.average else nullcontext():
                        self._validate()
                    out_of_patience = state.stale >= (plan.patience or math.inf)
                    state.finished = fraction_done >= 1 or out_of_patience

                save_interval = MIN_SECONDS_BETWEEN_SAVES if should_validate else CHECKPOINT_EVERY_SECONDS
                due_by_time = state.seconds - seconds_at_save > save_interval
                due_by_steps = plan.checkpoint_every and state.step % plan.checkpoint_every == 0
                if state.finished or interrupted or due_by_steps or due_by_time:
                    seconds_at_save = state.seconds
                    self._save()
                bar.update(fraction_done - bar.n)
        return interrupted

    def _step(self, stream: Iterator[Batch], lr: float) -> None:
        """Take one optimiser step. If its gradient is not finite, the model stays as it was."""
        batches = self._next_batches(stream)
        # Seeding every step leaves no random state to save.
        _seed_torch((self.plan.seed, self.state.step, self.rank), self.device)
        self.optimizer.set_lr(lr)
        batchnorm_statistics = _BatchNormSnapshot(self.task.model)

        for batch in batches:
            is_last = batch is batches[-1]  # The ranks average their gradients only once a step.
            with nullcontext() if is_last else self.accelerator.no_sync(self.wrapped_task):
                loss, metrics = self.wrapped_task(batch)
                self.accelerator.backward(loss / self.plan.accumulate)

        self.optimizer.take_gradients()
        self.accelerator.unscale_gradients(self.wrapped_optimizer)
        # Gradients are already averaged, so all ranks skip together.
        skipped = self.optimizer.clip_or_skip(has_scaler=self.accelerator.scaler is not None)
        self.wrapped_optimizer.step()
        self.wrapped_optimizer.zero_grad()
        batchnorm_statistics.restore_if(skipped)

        self.unlogged_metrics.append({"loss": loss.detach(), **metrics, "skipped": skipped.float()})
        self.state.step += 1
        self.state.samples += self.samples_per_step
        if self.average:
            self.average.update(self.state.step)

    def _next_batches(self, stream: Iterator[Batch]) -> list[Batch]:
        """Return the batches whose gradients one step accumulates, on the device."""
        try:
            return [to_device(next(stream), self.device) for _ in range(self.plan.accumulate)]
        except UserError:  # The data failed, not the model: keep what has been learnt.
            if self.state.step:
                self._save()
            raise

    def _synchronise_clock(self, seconds: float, signals: list[int]) -> tuple[float, bool]:
        """Return the elapsed seconds and whether a signal has arrived, with the same answer on every rank."""
        if self.ranks == 1:
            return seconds, bool(signals)
        if self.state.step % LOG_EVERY_STEPS and self.device.type == "cuda":  # Asking would wait for the GPU.
            return self.state.seconds, False
        own = torch.tensor([seconds, len(signals)], device=self.device)
        mean_seconds, mean_signal_count = self.accelerator.reduce(own, "mean")
        return float(mean_seconds), bool(mean_signal_count > 0)

    def _log_training(self) -> dict[str, str]:
        """Record the mean metrics of the steps since the last call, and return a few for the progress bar.

        Skipped steps are left out. A long streak of them raises `UserError`.
        """
        steps = self.unlogged_metrics
        self.unlogged_metrics = []
        columns = {name: torch.stack([step[name] for step in steps]).detach() for name in steps[0]}
        skipped = columns.pop("skipped").bool()
        self.state.skipped += int(skipped.sum())
        if skipped.all():
            require(
                len(steps) < min(LOG_EVERY_STEPS, self.state.step),
                f"{self.folder}: the loss or its gradient was not finite for {len(steps)} steps in a row, up to step "
                f"{self.state.step}; the last checkpoint is intact. Try a lower --learning-rate",
            )
            return {}
        means = {name: float(column[~skipped].mean()) for name, column in columns.items()}
        metrics = self.task.summarise(means)
        self._record("train", metrics)
        shown = list(metrics)[:_METRICS_ON_PROGRESS_BAR]
        return {"step": str(self.state.step)} | {name: f"{metrics[name]:.3g}" for name in shown}

    def _validate(self) -> None:
        """Score the model on the validation samples, and keep a copy of it if it is the best so far."""
        state = self.state
        if self.ranks > 1:
            broadcast_buffers(self.task.model)
        metrics = validate(self.task, self.validation, self.plan.batch_size)
        require(
            math.isfinite(metrics["loss"]), f"{self.folder}: the validation loss is not finite at step {state.step}"
        )
        self._record("validation", metrics)
        if self._is_best(metrics):
            state.best = metrics | {"step": state.step}
            state.stale = 0
            if self.is_main:
                weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.task.model.state_dict().items()}
                self.unsaved_best = (self.task.describe() | {"validation": state.best}, weights)
        else:
            state.stale += 1
        if self.is_main:
            checkpoint.write_metrics(self.folder, state)
            self.on_validation(state)
        self.task.train()

    def _is_best(self, metrics: dict[str, float]) -> bool:
        """Return whether the validation that was just recorded, with these `metrics`, is the new best."""
        key = "score" if "score" in metrics else "loss"
        scores = [row[key] for row in self.state.history if row["split"] == "validation"]
        # The tie margin must not let a model win that is worse than the starting weights.
        worst_allowed = scores[0] if self.plan.validate_first else math.inf
        return metrics[key] <= worst_allowed and is_new_best(metrics[key], scores, self.plan.tie_margin)

    def _record(self, split: str, metrics: dict[str, float]) -> None:
        """Add a row to the history and to TensorBoard. `split` is `train` or `validation`."""
        state = self.state
        state.history.append({"split": split, "step": state.step, "seconds": round(state.seconds, 2), **metrics})
        if self.is_main:
            self.tracker.log({f"{split}/{name}": value for name, value in metrics.items()}, step=state.step)

    def _save(self) -> None:
        """Write the metrics, any new best model, and then the checkpoint. Only the main rank writes."""
        if not self.is_main:
            return
        checkpoint.write_metrics(self.folder, self.state)
        if self.unsaved_best:
            description, weights = self.unsaved_best
            serialization.write_tensors(self.folder / serialization.BEST_NAME, "model", description, weights)
            self.unsaved_best = None
        checkpoint.save(
            self.folder / LAST_NAME, self.state, self.task.model, self.optimizer, self.task.describe(), self.average
        )


class _BatchNormSnapshot:
    """A copy of a model's running statistics. A forward pass changes them even if its step is then skipped."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.buffers = [buffer for buffer in model.buffers() if buffer.is_floating_point() and buffer.ndim == 1]
        self.saved = torch.cat(self.buffers) if self.buffers else None

    def restore_if(self, condition: Tensor) -> None:
        """Put the saved values back if the boolean scalar `condition` is true, without waiting for the device."""
        if self.saved is not None:
            values = torch.where(condition, self.saved, torch.cat(self.buffers))
            torch._foreach_copy_(self.buffers, values.split([len(buffer) for buffer in self.buffers]))


def _seed_torch(key: tuple[int, ...], device: torch.device) -> None:
    """Seed PyTorch's generators for the CPU and for `device` with a hash of `key`."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
