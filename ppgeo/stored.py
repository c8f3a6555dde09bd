"""Versioned descriptions of shards, runs and model files."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppgeo.errors import UserError, first_line, require
from ppgeo.files import atomic, write_text

if TYPE_CHECKING:
    from torch import Tensor

Json = dict[str, Any]
VERSIONS = {"shards": 1, "run": 1, "model": 1}
METADATA_KEY = "ppgeo"
RUN_NAME = "run.json"
BEST_NAME = "best.safetensors"
STAGES = ("policy", "motion", "geometry")
"""The folders of a run, the most finished product first."""


def stamp(kind: str, content: Json) -> Json:
    return {"format": f"ppgeo-{kind}", "version": VERSIONS[kind], **content}


def digest(content: object) -> str:
    """A short name for plain data, to notice when it has changed."""
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def unstamped(content: Json) -> Json:
    return {key: value for key, value in content.items() if key not in ("format", "version")}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blames `path` for missing or ill-typed fields met inside the block."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, EOFError) as error:
        raise UserError(f"{path}: is damaged ({type(error).__name__}: {first_line(error)})") from error


def parse(text: str | bytes, kind: str, path: Path) -> Json:
    with reading(path):
        content: Json = json.loads(text)
        require(content.get("format") == f"ppgeo-{kind}", f"{path}: is not a ppgeo {kind} file")
        require(
            content["version"] <= VERSIONS[kind],
            f"{path}: has format version {content['version']}, newer than this ppgeo reads; upgrade ppgeo",
        )
    return content


def read_json(path: Path, kind: str) -> Json:
    return parse(path.read_bytes(), kind, path)


def write_json(path: Path, kind: str, content: Json) -> None:
    write_text(path, json.dumps(stamp(kind, content), indent=1))


@dataclass(frozen=True)
class TensorFile:
    path: Path
    description: Json
    tensors: "dict[str, Tensor]"


def write_tensors(path: Path, kind: str, description: Json, tensors: "Mapping[str, Tensor]") -> None:
    from safetensors.torch import save

    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic(path) as partial:
        partial.write_bytes(save(packed, {METADATA_KEY: json.dumps(stamp(kind, description))}))


def read_tensors(path: Path, kind: str) -> TensorFile:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            description = parse((file.metadata() or {}).get(METADATA_KEY, "{}"), kind, path)
            return TensorFile(path, description, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except SafetensorError as error:
        raise UserError(f"{path}: is not a readable safetensors file ({first_line(error)})") from error


def under(prefix: str, tensors: "Mapping[str, Tensor]") -> "dict[str, Tensor]":
    """The tensors whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
