"""Run folders: who may write to one, and when a command continues it."""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from accelerate import Accelerator
from accelerate.utils import DistributedDataParallelKwargs, broadcast_object_list, gather_object

from ppgeo import stored
from ppgeo.errors import UserError, require
from ppgeo.files import LOCK_NAME, StrPath, locked, require_ours_or_empty
from ppgeo.hardware import mixed_precision

SHARING_SECONDS = 10
"""How long a network file system may take to show a new file."""


def start_accelerator() -> Accelerator:
    options = DistributedDataParallelKwargs(gradient_as_bucket_view=True)
    return Accelerator(mixed_precision=mixed_precision(), kwargs_handlers=[options])


@contextmanager
def claim(folder: Path, settings: dict[str, stored.Json], overwrite: bool, *sources: StrPath | None) -> Iterator[None]:
    """Holds `folder` for training the stages in `settings`. A stage that was begun must have had the same ones."""
    require(
        not any(source and Path(source).resolve().is_relative_to(folder.resolve()) for source in sources),
        f"{folder}: holds the model to start from; write the new run to another folder",
    )
    with ExitStack() as stack:
        complaint = [""]
        if start_accelerator().is_main_process:
            try:
                require_ours_or_empty(folder, stored.RUN_NAME)
                stack.enter_context(locked(folder))
                _record(folder, settings, overwrite)
            except UserError as error:
                complaint = [str(error)]
        require(not broadcast_object_list(complaint)[0], complaint[0])
        if start_accelerator().num_processes == 1:
            yield
            return
        _require_shared(folder)
        try:
            yield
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


def _record(folder: Path, settings: dict[str, stored.Json], overwrite: bool) -> None:
    path = folder / stored.RUN_NAME
    with stored.reading(path):
        begun = dict(stored.read_json(path, "run")["settings"]) if path.exists() else {}
        if overwrite:
            # Later stages were built on the ones being replaced.
            replaced = len(stored.STAGES) if "policy" in settings else max(map(stored.STAGES.index, settings)) + 1
            for stage in stored.STAGES[:replaced]:
                begun.pop(stage, None)
                if (folder / stage).exists():
                    shutil.rmtree(folder / stage)
        require(
            not begun or ("policy" in begun) == ("policy" in settings),
            f"{folder}: holds another kind of run; choose a new folder, or pass --overwrite to replace it",
        )
        for stage in (stage for stage in settings if stage in begun and any((folder / stage).rglob("*.safetensors"))):
            stored.require_same(begun[stage], settings[stage], folder)
    stored.write_json(path, "run", {"settings": begun | settings})
