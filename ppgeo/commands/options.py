"""What all commands share: options, a TOML file of them, and plain-text results."""

import io
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import tyro

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.files import existing_path
from ppgeo.core.serialization import Json


@dataclass(kw_only=True)
class Base:
    json: bool = False
    """Print the result as one JSON object."""

    def run(self) -> Json:
        raise NotImplementedError

    def report(self, result: Json) -> str:
        return "\n".join(_lines(result, ""))


@dataclass(kw_only=True)
class Writing(Base):
    overwrite: bool = False
    """Replace earlier output."""


@dataclass(kw_only=True)
class Training(Writing):
    config: Path | None = None
    """A TOML file of options. Those on the command line win."""


@dataclass(kw_only=True)
class Lens:
    crop: str | None = None
    """TOP,BOTTOM,LEFT,RIGHT to cut away. Default: framed like the training footage."""
    camera: str | None = None
    """FX,FY,CX,CY in pixels of the raw frames. Default: estimated."""


CommandT = TypeVar("CommandT", bound=Base)


def parse(kind: type[CommandT], name: str, arguments: Sequence[str]) -> CommandT:
    arguments, file = list(arguments), None
    if issubclass(kind, Training):
        words = [
            word
            for argument in arguments
            for word in (argument.split("=", 1) if argument.startswith("--") else [argument])
        ]
        if "--config" in words[:-1]:
            file = existing_path(words[words.index("--config") + 1])
            arguments += _from_toml(file, kind, {word.replace("_", "-") for word in words})
    conf = (
        tyro.conf.OmitArgPrefixes,
        tyro.conf.FlagCreatePairsOff,
        tyro.conf.DisallowNone,
        tyro.conf.PositionalMetavarFromFieldName,
    )
    with redirect_stderr(io.StringIO()) as panel:
        try:
            return tyro.cli(kind, prog=f"ppgeo {name}", args=arguments, config=conf)
        except SystemExit as stop:
            if not stop.code:
                raise
    # tyro draws its complaint as a box; the first section says what is wrong.
    section = re.split(r"│ ─", re.sub(r"\x1b\[[\d;]*m", "", panel.getvalue()).partition("\n")[2])[0]
    complaint = " ".join(re.sub("[│╰╯─]", " ", section).split())
    raise UserError(f"{f'{file} or the command line: ' if file else ''}{complaint} (see ppgeo {name} --help)")


def _from_toml(file: Path, kind: type, given: set[str]) -> list[str]:
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig", errors="replace"))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file}: is not valid TOML ({first_line(error)})") from error
    known = {
        inner.name for field in fields(kind) for inner in (fields(field.type) if is_dataclass(field.type) else [field])
    }
    arguments = []
    for key, value in settings.items():
        require(key.replace("-", "_") in known - {"config"}, f"{file}: '{key}' is not an option of this command")
        flag = "--" + key.replace("_", "-")
        if flag not in given and value is not False:
            arguments += [flag, *map(str, [] if value is True else value if isinstance(value, list) else [value])]
    return arguments


def _lines(result: Json, indent: str) -> Iterator[str]:
    for key, value in result.items():
        label = f"{indent}{key.replace('_', ' ')}:"
        if isinstance(value, dict) and (len(value) > 4 or any(isinstance(item, dict) for item in value.values())):
            yield label
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list) and any(isinstance(item, dict) or len(str(item)) > 20 for item in value):
            yield label
            yield from (f"{indent}  {_text(item)}" for item in value)
        else:
            yield f"{label} {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key.replace('_', ' ')} {_text(item)}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value)) or "none"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
