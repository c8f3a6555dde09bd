"""Run folders: who may write to one, and when a command continues it."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from accelerate import Accelerator
from accelerate.utils import DistributedDataParallelKwargs, broadcast_object_list

from ppgeo import stored
from ppgeo.errors import UserError, require
from ppgeo.files import StrPath, locked, require_ours_or_empty
from ppgeo.hardware import mixed_precision


def start_accelerator() -> Accelerator:
    options = DistributedDataParallelKwargs(gradient_as_bucket_view=True)
    return Accelerator(mixed_precision=mixed_precision(), kwargs_handlers=[options])


@contextmanager
def claim(
    folder: Path, settings: dict[str, stored.Json], overwrite: bool, source: StrPath | None = None
) -> Iterator[None]:
    """Holds `folder` for training the stages in `settings`. A stage that was begun must have had the same ones."""
    require(
        not (source and Path(source).resolve().is_relative_to(folder.resolve())),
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
        yield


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
        for stage in (stage for stage in settings if stage in begun and any((folder / stage).glob("*.safetensors"))):
            require_same(begun[stage], settings[stage], folder)
    stored.write_json(path, "run", {"settings": begun | settings})


def require_same(old: stored.Json, new: stored.Json, folder: Path) -> None:
    new = json.loads(json.dumps(new))  # As it would be stored.
    changes = [f"{key} was {old.get(key)}, now {new[key]}" for key in new if old.get(key) != new[key]]
    require(
        not changes,
        f"{folder}: was begun with other settings ({'; '.join(changes)}); "
        "choose a new folder, or pass --overwrite to replace it",
    )
