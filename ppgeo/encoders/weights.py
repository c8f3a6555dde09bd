"""Finds and reads the model file that a path stands for, and loads its weights with strict checks."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath, existing_path
from ppgeo.encoders.converters import convert_checkpoint

TIMM_PREFIXES = ("imagenet:", "random:")
"""A source that starts with one of these names a timm architecture, not a file."""


def read_model(source: StrPath, stage: str | None = None) -> serialization.TensorFile:
    """Read the tensors and the description of a stored model.

    Args:
        source: A run folder, an exported file or another project's checkpoint.
        stage: The stage to take the best model of, where `source` holds several. By default the latest.
    """
    require(not str(source).startswith(TIMM_PREFIXES), f"{source}: is only an encoder; name a trained model")
    path = existing_path(source)
    require(path.suffix.lower() != ".onnx", f"{path}: only predict takes an ONNX file; name the run that it came from")
    if (path / serialization.RUN_NAME).is_file():
        path = _best_model_of_run(path, stage)
    if path.suffix.lower() == ".safetensors":
        return serialization.read_tensors(path, "model")
    return convert_checkpoint(path, stage)


def _best_model_of_run(run: Path, stage: str | None) -> Path:
    serialization.read_json(run / serialization.RUN_NAME, "run")  # Refuses a damaged run, or one of a newer format.
    stages = (stage,) if stage else serialization.STAGES
    candidates = [run / name / serialization.BEST_NAME for name in stages]
    existing = [file for file in candidates if file.exists()]
    wanted = f"{stage} stage" if stage else "model"
    require(existing, f"{run}: this run has no trained {wanted} yet")
    return existing[0]


def load_weights(module: nn.Module, tensors: Mapping[str, Tensor], path: Path, part: str) -> None:
    """Load a state dict, and raise `UserError` if a tensor is missing, unexpected, of another shape or not finite.

    Args:
        module: The network to load into.
        tensors: Its state dict. BatchNorm's `num_batches_tracked` may be absent.
        path: The file that the tensors came from, for error messages.
        part: What error messages call `module`, such as "encoder".
    """
    expected = module.state_dict()
    missing = [name for name in expected if name not in tensors and not name.endswith("num_batches_tracked")]
    require(len(missing) < len(expected) or not expected, f"{path}: has no {part}")
    require(not missing, f"{path}: its {part} lacks {len(missing)} tensors, such as {missing[:1]}")
    for name, tensor in tensors.items():
        require(name in expected, f"{path}: its {part} has a tensor that does not belong there, {name}")
        require(
            tensor.shape == expected[name].shape,
            f"{path}: {name} in its {part} is {tuple(tensor.shape)}, not {tuple(expected[name].shape)}",
        )
        require(tensor.isfinite().all(), f"{path}: {name} in its {part} holds values that are not finite")
    module.load_state_dict({**expected, **tensors})
