"""Opening a run folder for training, from one process or from several (ranks).

A run folder has a subfolder for each training stage, and a `run.json` with the settings of each. A command continues
a stage only if its own settings are the same. The main rank locks and checks the folder on behalf of all ranks.
"""

import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from accelerate import Accelerator
from accelerate.utils import DistributedDataParallelKwargs, broadcast_object_list, gather_object

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, require
from ppgeo.core.hardware import mixed_precision
from ppgeo.core.outputs.folder import output_folder
from ppgeo.core.outputs.inputs import Inputs
from ppgeo.core.outputs.layouts import run_layout
from ppgeo.core.outputs.lock import LOCK_NAME

FILE_SYNC_SECONDS = 10
"""How long a network file system may take to show a new file."""
_LOST_RANK_MESSAGES = ("by peer", "Broken pipe", "remote process exited")
"""Parts of the errors that a process group raises when another rank has died."""


def start_accelerator() -> Accelerator:
    """Return an `Accelerator` with ppgeo's precision. All of them in one process use the same process group."""
    options = DistributedDataParallelKwargs(gradient_as_bucket_view=True)
    return Accelerator(mixed_precision=mixed_precision(), kwargs_handlers=[options])


@contextmanager
def open_run_folder(
    folder: Path, settings: dict[str, serialization.Json], inputs: Inputs, overwrite: bool
) -> Iterator[Path]:
    """Lock and check a run folder, and yield the folder to train in. Every rank must call it.

    Args:
        folder: The run folder that the user asked for.
        settings: For each stage to train, its settings. A stage that was begun must have had the same ones.
        inputs: Everything that the command reads.
        overwrite: Replace these stages, and those that were built on them, rather than continue them.

    Yields:
        `folder` itself, or the hidden folder in which its replacement is built: see `output_folder`.
    """
    accelerator = start_accelerator()
    with ExitStack() as stack:
        work = folder
        error_message = ""
        if accelerator.is_main_process:
            try:
                work = stack.enter_context(_open_on_main_rank(folder, settings, inputs, overwrite))
            except UserError as error:
                error_message = str(error)
        # Every rank raises the main rank's error, or works in the folder that it chose.
        error_message, work_name = broadcast_object_list([error_message, work.relative_to(folder).name])
        require(not error_message, error_message)
        work = folder / work_name
        if accelerator.num_processes == 1:
            yield work
            return
        _require_shared_folder(folder)
        try:
            yield work
            accelerator.wait_for_everyone()  # No rank may still be reading when a replacement is moved.
        except RuntimeError as error:  # Process groups raise nothing more specific.
            if not any(message in str(error) for message in _LOST_RANK_MESSAGES):
                raise
            raise UserError(f"{folder}: another rank has gone; the same command continues the run") from error


def _require_shared_folder(folder: Path) -> None:
    """Raise `UserError` unless every rank can see a file that the main rank writes in `folder`.

    A rank that cannot see the checkpoints would start afresh beside ranks that continue.
    """
    (probe_name,) = broadcast_object_list([f"{LOCK_NAME}-{secrets.token_hex(8)}"])
    probe = folder / probe_name
    accelerator = start_accelerator()
    if accelerator.is_main_process:
        probe.touch()
    accelerator.wait_for_everyone()
    deadline = time.monotonic() + FILE_SYNC_SECONDS
    while not probe.exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    seen = gather_object([probe.exists()])
    if accelerator.is_main_process:
        probe.unlink()
    require(all(seen), f"{folder}: is not the same folder on every machine; put the run on a shared file system")


@contextmanager
def _open_on_main_rank(
    folder: Path, settings: dict[str, serialization.Json], inputs: Inputs, overwrite: bool
) -> Iterator[Path]:
    """Lock the folder, compare the stored settings with `settings`, and record these in `run.json`."""
    replaced = _stages_to_replace(settings)
    with output_folder(folder, run_layout(*replaced), inputs, overwrite, settings) as work:
        begun = _begun_stages(folder / serialization.RUN_NAME)
        kept = {stage: old for stage, old in begun.items() if not (overwrite and stage in replaced)}
        is_same_kind = ("policy" in kept) == ("policy" in settings)
        require(
            not kept or is_same_kind,
            f"{folder}: holds another kind of run; choose a new folder, or pass --overwrite to replace it",
        )
        for stage in settings:
            if stage in kept and any((folder / stage).rglob("*.safetensors")):
                serialization.require_same(kept[stage], settings[stage], folder)
        serialization.write_json(work / serialization.RUN_NAME, "run", {"settings": kept | settings})
        yield work


def _stages_to_replace(trained: Collection[str]) -> tuple[str, ...]:
    """Return the stages that `--overwrite` replaces when a command trains the stages `trained`."""
    if "policy" in trained:  # A policy replaces any other kind of run.
        return serialization.STAGES
    # Later stages were built on the ones being replaced. `STAGES` lists the latest first.
    earliest = max(serialization.STAGES.index(stage) for stage in trained)
    return serialization.STAGES[: earliest + 1]


def _begun_stages(path: Path) -> dict[str, serialization.Json]:
    """Return the settings of each stage that the `run.json` at `path` records."""
    if not path.exists():
        return {}
    content = serialization.read_json(path, "run")
    with serialization.reading(path):
        return {stage: dict(settings) for stage, settings in content["settings"].items()}
