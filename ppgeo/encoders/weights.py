"""Stored models: which file a SOURCE means, and loading it strictly."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, existing_path
from ppgeo.encoders.converters import read_foreign


def read_model(source: StrPath, stage: str | None = None) -> serialization.TensorFile:
    """The model at `source`; in a run folder, the best of `stage` or else of the latest stage."""
    require(not str(source).startswith(("imagenet:", "random:")), f"{source}: is only an encoder; name a trained model")
    path = existing_path(source)
    require(path.suffix.lower() != ".onnx", f"{path}: only predict takes an ONNX file; name the run that it came from")
    if (path / serialization.RUN_NAME).is_file():
        serialization.read_json(path / serialization.RUN_NAME, "run")
        found = [path / name / serialization.BEST_NAME for name in ((stage,) if stage else serialization.STAGES)]
        found = [file for file in found if file.exists()]
        require(found, f"{path}: this run has no trained {stage or 'model'} {'stage ' if stage else ''}yet")
        path = found[0]
    return (
        serialization.read_tensors(path, "model")
        if path.suffix.lower() == ".safetensors"
        else read_foreign(path, stage)
    )


def load_weights(module: nn.Module, tensors: Mapping[str, Tensor], path: Path, part: str) -> None:
    """Every tensor of `module` must be there, with its shape, and finite."""
    wanted = module.state_dict()
    missing = [name for name in wanted if name not in tensors and not name.endswith("num_batches_tracked")]
    require(len(missing) < len(wanted) or not wanted, f"{path}: has no {part}")
    require(not missing, f"{path}: its {part} lacks {len(missing)} tensors, such as {missing[:1]}")
    for name, tensor in tensors.items():
        if name not in wanted:
            raise UserError(f"{path}: its {part} has a tensor that does not belong there, {name}")
        require(
            tensor.shape == wanted[name].shape,
            f"{path}: {name} in its {part} is {tuple(tensor.shape)}, not {tuple(wanted[name].shape)}",
        )
        require(tensor.isfinite().all(), f"{path}: {name} in its {part} holds values that are not finite")
    module.load_state_dict({**wanted, **tensors})
