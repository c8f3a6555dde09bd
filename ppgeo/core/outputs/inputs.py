"""Protecting a command's inputs from its own output.

An output is refused if it is an input, contains one, or is part of one, such as the table beside an input video.
"""

from collections.abc import Iterable
from pathlib import Path

from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.serialization import RUN_NAME, STAGES

Inputs = Iterable[StrPath | None]
"""The paths that a command reads. Entries that are not on disk, such as `random:resnet18` or a URL, are ignored."""

_NEVER_READ_SUFFIXES = {".html", ".htm", ".npz"}
"""No command reads files with these suffixes, so they may be overwritten even inside an input folder."""
_LOG_SUFFIXES = {".csv", ".mp4"}
"""A table and a video with the same stem are one log, whichever of them is named."""
_MODEL_SUFFIXES = {".safetensors", ".onnx", ".pt", ".pth", ".ckpt"}
_MONODEPTH2_PARTS = {"encoder.pth", "depth.pth", "pose_encoder.pth", "pose.pth"}
"""These files are one Monodepth2 model, whichever of them is named."""


def require_apart(out: Path, inputs: Inputs) -> None:
    """Raise `UserError` if writing the file or folder `out` could change any of `inputs`."""
    target = out.resolve()
    sources = [Path(entry) for entry in inputs if entry is not None]
    for source in sources:
        if not source.exists():
            continue
        is_same = target.exists() and target.samefile(source)
        require(not is_same, f"{out}: is an input of this command; choose another output")
        require(not _contains(target, source), f"{out}: holds the input {source}; choose another output")
        require(not _is_part_of(out, source), f"{out}: belongs to the input {source}; choose another output")


def _contains(folder: Path, path: Path) -> bool:
    """Return whether `path` lies in `folder`. A link does if either it or its target lies there."""
    if not folder.is_dir():
        return False
    ancestors = list(path.resolve().parents)
    if path.is_symlink():
        link = path.parent.resolve() / path.name
        ancestors += link.parents
    return any(ancestor.exists() and ancestor.samefile(folder) for ancestor in ancestors)


def _is_part_of(out: Path, source: Path) -> bool:
    """Return whether `out` is part of the input `source`, which is a run, a folder, a model file or a log."""
    if (source / RUN_NAME).is_file():
        # An export or a picture may lie in a run folder, as long as it is outside the stages' folders.
        stages = [source / stage for stage in STAGES if (source / stage).is_dir()]
        return any(out.resolve() == stage.resolve() or _contains(stage, out) for stage in stages)
    if not out.is_file() or out.suffix.lower() in _NEVER_READ_SUFFIXES:
        return False
    if source.is_dir():
        return _contains(source, out)
    if not out.parent.samefile(source.parent):
        return False
    if source.suffix.lower() in _MODEL_SUFFIXES:
        return {out.name, source.name} <= _MONODEPTH2_PARTS
    return out.stem == source.stem and out.suffix.lower() in _LOG_SUFFIXES
