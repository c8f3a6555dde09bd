"""Refuses an output that is one of the command's inputs, holds one, or belongs to one."""

from collections.abc import Iterable
from pathlib import Path

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.serialization import RUN_NAME, STAGES

Inputs = Iterable[StrPath | None]
"""What a command reads. Entries that are not on disk, such as `random:resnet18` or a URL, are passed over."""

_NEVER_READ = {".html", ".htm", ".npz"}
"""No command reads files with these suffixes, so they are no part of the folder that they lie in."""
_LOG_SUFFIXES = {".csv", ".mp4"}
"""A table and a video with the same stem are one log, whichever of them is named."""
_MODEL_SUFFIXES = {".safetensors", ".onnx", ".pt", ".pth", ".ckpt"}
_MONODEPTH2_PARTS = {"encoder.pth", "depth.pth", "pose_encoder.pth", "pose.pth"}
"""These are one model, whichever of them is named."""


def require_apart(out: Path, inputs: Inputs) -> None:
    """Raise `UserError` if writing the file or folder `out` could change any of `inputs`."""
    target = out.resolve()
    for source in (Path(entry) for entry in inputs if entry is not None):
        if not source.exists():
            continue
        is_same = target.exists() and target.samefile(source)
        require(not is_same, f"{out}: is an input of this command; choose another output")
        require(not _holds(target, source), f"{out}: holds the input {source}; choose another output")
        require(not _belongs_to(out, source), f"{out}: belongs to the input {source}; choose another output")


def _holds(folder: Path, path: Path) -> bool:
    """Whether `path` lies in `folder`, by its own place or by that of the file it links to."""
    if not folder.is_dir():
        return False
    return any(parent.exists() and parent.samefile(folder) for place in _places(path) for parent in place.parents)


def _places(path: Path) -> set[Path]:
    """Where `path` leads and, if it is a link, where the link itself lies."""
    link = {path.parent.resolve() / path.name} if path.is_symlink() else set()
    return {path.resolve()} | link


def _belongs_to(out: Path, source: Path) -> bool:
    if (source / RUN_NAME).is_file():
        # An export or a picture may lie in a run folder, as long as it keeps out of the stages.
        stages = [source / stage for stage in STAGES if (source / stage).is_dir()]
        return any(out.resolve() == stage.resolve() or _holds(stage, out) for stage in stages)
    if not out.is_file() or out.suffix.lower() in _NEVER_READ:
        return False
    if source.is_dir():
        return _holds(source, out)
    if not out.parent.samefile(source.parent):
        return False
    if source.suffix.lower() in _MODEL_SUFFIXES:
        return {out.name, source.name} <= _MONODEPTH2_PARTS
    return out.stem == source.stem and out.suffix.lower() in _LOG_SUFFIXES
