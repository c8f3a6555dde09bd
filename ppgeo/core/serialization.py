"""Reading and writing ppgeo's versioned JSON and safetensors files.

There are three kinds of file: `shards`, `run` and `model`. Their JSON carries a stamp, the two keys `format` and
`version`. Reading checks the stamp, and upgrades earlier versions through `migrations`. A safetensors file holds such
JSON, its description, in its metadata, together with a checksum. A damaged file raises a `UserError` that names it.
"""

import hashlib
import json
import zlib
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Any, cast

from pydantic import TypeAdapter, ValidationError

from ppgeo.core import migrations
from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.files import StrPath, atomic, write_text

if TYPE_CHECKING:
    from torch import Tensor

Json = dict[str, Any]
VERSIONS = {kind: len(steps) + 1 for kind, steps in migrations.STEPS.items()}
"""The current format version of each kind of file."""
METADATA_KEY = "ppgeo"
"""The key of the description in the metadata of a safetensors file."""
CHECKSUM_KEY = "ppgeo_crc32"
"""The key of the checksum in the metadata of a safetensors file."""
RUN_NAME = "run.json"
"""The file in a run folder that records the settings of its stages."""
BEST_NAME = "best.safetensors"
"""The file in a stage's folder that holds the model which did best in validation."""
STAGES = ("policy", "motion", "geometry")
"""The training stages, each a subfolder of a run, from the last to be trained to the first."""
_DAMAGED_CONTENT_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    EOFError,
    RecursionError,
    SyntaxError,
    TokenError,
)
"""What parsers and field lookups raise on damaged content."""


def stamp(kind: str, content: Json) -> Json:
    """Return `content` with the format name and current version of this `kind` of file.

    Example:
        >>> stamp("run", {"seed": 0})["format"]
        'ppgeo-run'
    """
    return {"format": f"ppgeo-{kind}", "version": VERSIONS[kind], **content}


def unstamped(content: Json) -> Json:
    """Return `content` without the keys that `stamp` adds."""
    return {key: value for key, value in content.items() if key not in ("format", "version")}


def digest(content: object) -> str:
    """Return a 16-digit hash of the `repr` of plain data, by which to notice that the data has changed."""
    return hashlib.sha256(repr(content).encode()).hexdigest()[:16]


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Turn missing or ill-typed fields met inside the block into a `UserError` which says that `path` is damaged.

    Only look things up inside it. A bug in anything else there would be reported as a damaged file.
    """
    try:
        yield
    except _DAMAGED_CONTENT_ERRORS as error:
        raise UserError(f"{path}: is damaged ({type(error).__name__}: {first_line(error)})") from error


def parse(text: str | bytes, kind: str, path: StrPath) -> Json:
    """Parse stamped JSON, and upgrade it to the current format version.

    Args:
        text: The JSON.
        kind: The kind of file that it must be: `shards`, `run` or `model`.
        path: Where it came from, for error messages.
    """
    with reading(path):
        content: Json = json.loads(text)
        require(content.get("format") == f"ppgeo-{kind}", f"{path}: is not a ppgeo {kind} file")
        require(
            content["version"] <= VERSIONS[kind],
            f"{path}: has format version {content['version']}, newer than this ppgeo reads; upgrade ppgeo",
        )
        steps_done = max(content["version"], 1) - 1
        for upgrade in migrations.STEPS[kind][steps_done:]:
            content = upgrade(content)
    return content


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def load[T](kind: type[T], content: object, path: StrPath) -> T:
    """Build a typed object from parsed JSON. Its types are checked, and so is whatever its `model_validator` checks.

    Args:
        kind: The type to build, such as a dataclass or a list of them.
        content: Plain dicts, lists, numbers and strings.
        path: Where the content came from, for error messages.

    Example:
        >>> load(tuple[int, int], [64, 128], "run.json")
        (64, 128)
    """
    try:
        loaded: T = _adapter(cast(Hashable, kind)).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or kind.__name__
        raise UserError(f"{path}: is damaged ({field!r}: {first['msg']})") from error
    return loaded


def read_json(path: Path, kind: str) -> Json:
    """Read a stamped JSON file of this `kind`, upgraded to the current format version."""
    return parse(path.read_bytes(), kind, path)


def write_json(path: Path, kind: str, content: Json) -> None:
    """Write `content` atomically as a JSON file, stamped as this `kind`."""
    write_text(path, json.dumps(stamp(kind, content), indent=1))


def require_same(old: Json, new: Json, folder: Path) -> None:
    """Raise `UserError` unless a command's settings match those that its output folder was begun with.

    Args:
        old: The stored settings. One that is missing counts as equal to any empty value, such as None, 0 or [].
        new: The command's settings.
        folder: The output folder, for the error message.
    """
    new = json.loads(json.dumps(new))  # As it would be stored.
    changed = [key for key, value in new.items() if (old[key] != value if key in old else value)]
    changes = [f"{key} was {old.get(key)}, now {new[key]}" for key in changed]
    require(
        not changes,
        f"{folder}: was begun with other settings ({'; '.join(changes)}); "
        "choose a new folder, or pass --overwrite to replace it",
    )


@dataclass(frozen=True)
class TensorFile:
    """The content of a model file."""

    path: Path
    description: Json
    """The JSON that is stored with the tensors, such as how to build the model."""
    tensors: dict[str, Tensor]

    def field[T](self, name: str, kind: type[T]) -> T:
        """Return one field of the description, validated as the type `kind`."""
        require(name in self.description, f"{self.path}: is damaged (its description has no {name})")
        return load(kind, self.description[name], self.path)


def write_tensors(path: Path, kind: str, description: Json, tensors: Mapping[str, Tensor]) -> None:
    """Write a safetensors file atomically, with `description` (stamped as `kind`) and a checksum in its metadata."""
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
    """Read a file written by `write_tensors` onto the CPU, and verify its checksum if it has one.

    Args:
        path: The safetensors file.
        kind: The kind that its description must be stamped as.
        description_only: Skip the tensors and the checksum, which is much faster.
    """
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


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    """Return the CRC-32 of a description's JSON `text`, and of the name and bytes of each tensor."""
    import torch

    value = zlib.crc32(text.encode())
    for name in sorted(tensors):
        tensor_bytes = tensors[name].flatten().view(torch.uint8).numpy().data
        value = zlib.crc32(name.encode(), value)
        value = zlib.crc32(tensor_bytes, value)
    return f"{value:08x}"


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, with the prefix removed from their names.

    Example:
        >>> under("depth.", {"depth.weight": 1, "pose.weight": 2})
        {'weight': 1}
    """
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
