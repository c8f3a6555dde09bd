"""Versioned descriptions of shards, runs and model files."""

import hashlib
import json
import zlib
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from ppgeo.core import migrations
from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.files import StrPath, atomic, write_text

if TYPE_CHECKING:
    from torch import Tensor

Json = dict[str, Any]
T = TypeVar("T")
VERSIONS = {kind: len(steps) + 1 for kind, steps in migrations.STEPS.items()}
METADATA_KEY, CHECKSUM_KEY = "ppgeo", "ppgeo_crc32"
RUN_NAME = "run.json"
BEST_NAME = "best.safetensors"
STAGES = ("policy", "motion", "geometry")
"""The folders of a run, the most finished product first."""
_SIGNS_OF_DAMAGE = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError),
    *(EOFError, RecursionError, SyntaxError, TokenError),
)


def stamp(kind: str, content: Json) -> Json:
    return {"format": f"ppgeo-{kind}", "version": VERSIONS[kind], **content}


def digest(content: object) -> str:
    """A short name for plain data, to notice when it has changed."""
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


def unstamped(content: Json) -> Json:
    return {key: value for key, value in content.items() if key not in ("format", "version")}


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Blame `path` for missing or ill-typed fields met inside the block.

    Only look things up inside it. A bug in anything else there would be reported as a damaged file.
    """
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        raise UserError(f"{path}: is damaged ({type(error).__name__}: {first_line(error)})") from error


def parse(text: str | bytes, kind: str, path: StrPath) -> Json:
    with reading(path):
        content: Json = json.loads(text)
        require(content.get("format") == f"ppgeo-{kind}", f"{path}: is not a ppgeo {kind} file")
        require(
            content["version"] <= VERSIONS[kind],
            f"{path}: has format version {content['version']}, newer than this ppgeo reads; upgrade ppgeo",
        )
        for step in migrations.STEPS[kind][max(content["version"], 1) - 1 :]:
            content = step(content)
    return content


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def load(kind: type[T], content: object, path: StrPath) -> T:
    """Build a `kind`, such as a dataclass, from plain `content` that was read from `path`.

    Its types are checked, and so is whatever its `model_validator` checks.
    """
    try:
        loaded: T = _adapter(cast(Hashable, kind)).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or kind.__name__
        raise UserError(f"{path}: is damaged ({field!r}: {first['msg']})") from error
    return loaded


def read_json(path: Path, kind: str) -> Json:
    return parse(path.read_bytes(), kind, path)


def write_json(path: Path, kind: str, content: Json) -> None:
    write_text(path, json.dumps(stamp(kind, content), indent=1))


def require_same(old: Json, new: Json, folder: Path) -> None:
    """A setting that `old` lacks counts as empty."""
    new = json.loads(json.dumps(new))  # As it would be stored.
    changes = [
        f"{key} was {old.get(key)}, now {new[key]}" for key in new if (old.get(key) or None) != (new[key] or None)
    ]
    require(
        not changes,
        f"{folder}: was begun with other settings ({'; '.join(changes)}); "
        "choose a new folder, or pass --overwrite to replace it",
    )


def pin_settings(path: Path, settings: Json, replace: bool) -> None:
    """Records what a folder's content was made with. Unless they `replace` the earlier ones, they must be the same."""
    if path.exists() and not replace:
        require_same(read_json(path, "run"), settings, path.parent)
    write_json(path, "run", settings)


@dataclass(frozen=True)
class TensorFile:
    path: Path
    description: Json
    tensors: "dict[str, Tensor]"

    def field(self, name: str, kind: type[T]) -> T:
        """Return one field of the description, as a checked `kind`."""
        require(name in self.description, f"{self.path}: is damaged (its description has no {name})")
        return load(kind, self.description[name], self.path)


def write_tensors(path: Path, kind: str, description: Json, tensors: "Mapping[str, Tensor]") -> None:
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(stamp(kind, description))
    with atomic(path) as partial:
        try:
            save_file(packed, partial, {METADATA_KEY: text, CHECKSUM_KEY: _checksum(text, packed)})
        except SafetensorError as error:
            raise OSError(first_line(error)) from error


def read_tensors(path: Path, kind: str, description_only: bool = False) -> TensorFile:
    from safetensors import SafetensorError, safe_open

    try:
        # Read, not mapped: Windows cannot replace a file while any tensor maps it.
        with safe_open(path, "pt", backend="pread") as file:
            metadata = file.metadata() or {}
            description = parse(metadata.get(METADATA_KEY, "{}"), kind, path)
            tensors = {} if description_only else {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise UserError(f"{path}: is not a readable safetensors file ({first_line(error)})") from error
    if CHECKSUM_KEY in metadata and not description_only:
        require(
            metadata[CHECKSUM_KEY] == _checksum(metadata[METADATA_KEY], tensors),
            f"{path}: is damaged, or was edited: its content does not match its {CHECKSUM_KEY}",
        )
    return TensorFile(path, description, tensors)


def _checksum(text: str, tensors: "Mapping[str, Tensor]") -> str:
    import torch

    value = zlib.crc32(text.encode())
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, zlib.crc32(name.encode(), value))
    return f"{value:08x}"


def under(prefix: str, tensors: "Mapping[str, Tensor]") -> "dict[str, Tensor]":
    """The tensors whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
