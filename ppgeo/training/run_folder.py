"""Run folders: who may write to one, and when a command continues it."""

import secrets
import time
from collections.abc import Iterator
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

SHARING_SECONDS = 10
"""How long a network file system may take to show a new file."""


def start_accelerator() -> Accelerator:
    options = DistributedDataParallelKwargs(gradient_as_bucket_view=True)
    return Accelerator(mixed_precision=mixed_precision(), kwargs_handlers=[options])


@contextmanager
def open_run_folder(
    folder: Path, settings: dict[str, serialization.Json], inputs: Inputs, overwrite: bool
) -> Iterator[Path]:
    """Hold the run `folder` for training the stages in `settings`, and yield the folder to train them in.

    See `output_folder`. Unless it is overwritten, a stage that was begun must have had the same settings.
    """
    accelerator = start_accelerator()
    with ExitStack() as stack:
        work = folder
        complaint = ""
        if accelerator.is_main_process:
            try:
                work = stack.enter_context(_opened(folder, settings, inputs, overwrite))
            except UserError as error:
                complaint = str(error)
        complaint, work_name = broadcast_object_list([complaint, work.relative_to(folder).name])
        require(not complaint, complaint)
        work = folder / work_name
        if accelerator.num_processes == 1:
            yield work
            return
        _require_shared(folder)
        try:
            yield work
            accelerator.wait_for_everyone()  # No rank may still be reading when a replacement is moved.
        except RuntimeError as error:  # All that the process groups raise.
            if not any(sign in str(error) for sign in ("by peer", "Broken pipe", "remote process exited")):
                raise
            raise UserError(f"{folder}: another rank has gone; the same command continues the run") from error


def _require_shared(folder: Path) -> None:
    """A rank that cannot see the checkpoints would start afresh beside ranks that continue."""
    token = folder / broadcast_object_list([f"{LOCK_NAME}-{secrets.token_hex(8)}"])[0]
    accelerator = start_accelerator()
    if accelerator.is_main_process:
        token.touch()
    accelerator.wait_for_everyone()
    deadline = time.monotonic() + SHARING_SECONDS
    while not token.exists() and time.monotonic() < deadline:
        time.sleep(0.2)
    seen = gather_object([token.exists()])
    if accelerator.is_main_process:
        token.unlink()
    require(all(seen), f"{folder}: is not the same folder on every machine; put the run on a shared file system")


@contextmanager
def _opened(folder: Path, settings: dict[str, serialization.Json], inputs: Inputs, overwrite: bool) -> Iterator[Path]:
    # Later stages were built on the ones being replaced, and a policy replaces any other kind of run.
    earliest = len(serialization.STAGES) - 1 if "policy" in settings else max(map(serialization.STAGES.index, settings))
    replaced = serialization.STAGES[: earliest + 1]
    with output_folder(folder, run_layout(*replaced), inputs, overwrite, settings) as work:
        begun = _begun_stages(folder / serialization.RUN_NAME)
        kept = {stage: old for stage, old in begun.items() if not (overwrite and stage in replaced)}
        require(
            not kept or ("policy" in kept) == ("policy" in settings),
            f"{folder}: holds another kind of run; choose a new folder, or pass --overwrite to replace it",
        )
        for stage in settings:
            if stage in kept and any((folder / stage).rglob("*.safetensors")):
                serialization.require_same(kept[stage], settings[stage], folder)
        serialization.write_json(work / serialization.RUN_NAME, "run", {"settings": kept | settings})
        yield work


def _begun_stages(path: Path) -> dict[str, serialization.Json]:
    if not path.exists():
        return {}
    content = serialization.read_json(path, "run")
    with serialization.reading(path):
        return {stage: dict(settings) for stage, settings in content["settings"].items()}
