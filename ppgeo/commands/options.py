"""The options that commands share, and how a command line and a TOML file become a command."""

import io
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path

import tyro

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.files import existing_path
from ppgeo.core.serialization import Json


@dataclass(kw_only=True)
class Command:
    """The base of all commands. Each field is an option, and the docstring under it is its help text."""

    json: bool = False
    """Print the full result as one JSON object."""

    def run(self) -> Json:
        """Call the library, and return its result."""
        raise NotImplementedError

    def summary(self, result: Json) -> Iterator[str]:
        """Yield a few plain lines about `result`: what was made, whether it is any good, and what to do next."""
        raise NotImplementedError


@dataclass(kw_only=True)
class WritingCommand(Command):
    """A command that writes a file or a folder."""

    overwrite: bool = False
    """Replace earlier output, once the new one is complete."""


@dataclass(kw_only=True)
class TrainingCommand(WritingCommand):
    """A command with so many options that they may come from a file."""

    config: Path | None = None
    """A TOML file of options. Those on the command line win."""


@dataclass(kw_only=True)
class CameraOptions:
    """Options that say how to crop new footage, and what camera took it."""

    crop: str | None = None
    """TOP,BOTTOM,LEFT,RIGHT to cut away. Default: cropped like the training footage."""
    camera: str | None = None
    """FX,FY,CX,CY in pixels of the raw frames. Default: estimated."""


_TYRO_SETTINGS = (
    tyro.conf.OmitArgPrefixes,
    tyro.conf.FlagCreatePairsOff,
    tyro.conf.DisallowNone,
    tyro.conf.PositionalMetavarFromFieldName,
)


def parse[CommandT: Command](kind: type[CommandT], name: str, arguments: Sequence[str]) -> CommandT:
    """Build a command from what follows its `name` on the command line, and from its `--config` file.

    Raises:
        UserError: If an option is unknown or has a wrong value.
        SystemExit: After printing the help text, for `--help`.
    """
    words = _split_at_equals_signs(arguments)
    config_file = None
    if issubclass(kind, TrainingCommand) and "--config" in words[:-1]:
        config_file = existing_path(words[words.index("--config") + 1])
        given = {word.replace("_", "-") for word in words}
        arguments = [*arguments, *_arguments_from_toml(config_file, kind, given)]
    with redirect_stderr(io.StringIO()) as printed:
        try:
            return tyro.cli(kind, prog=f"ppgeo {name}", args=list(arguments), config=_TYRO_SETTINGS)
        except SystemExit as stop:
            if not stop.code:
                raise
    origin = f"{config_file} or the command line: " if config_file else ""
    raise UserError(f"{origin}{_one_line(printed.getvalue())} (see ppgeo {name} --help)")


def _split_at_equals_signs(arguments: Sequence[str]) -> list[str]:
    """Spell `--steps=5` as `--steps 5`."""
    words = []
    for argument in arguments:
        words += argument.split("=", 1) if argument.startswith("--") else [argument]
    return words


def _one_line(box: str) -> str:
    """Return the first section of the box in which tyro draws a complaint. It says what is wrong."""
    without_colours = re.sub(r"\x1b\[[\d;]*m", "", box)
    below_title = without_colours.partition("\n")[2]
    first_section = below_title.partition("│ ─")[0]
    return " ".join(re.sub("[│╰╯─]", " ", first_section).split())


def _arguments_from_toml(file: Path, kind: type, given: set[str]) -> list[str]:
    """Return the settings in `file` as command-line arguments, leaving out the flags that are `given` already."""
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8-sig", errors="replace"))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{file}: is not valid TOML ({first_line(error)})") from error
    known = _option_names(kind) - {"config"}
    arguments = []
    for key, value in settings.items():
        require(key.replace("-", "_") in known, f"{file}: '{key}' is not an option of this command")
        flag = "--" + key.replace("_", "-")
        if flag in given or value is False:
            continue
        arguments.append(flag)
        if isinstance(value, list):
            arguments += map(str, value)
        elif value is not True:
            arguments.append(str(value))
    return arguments


def _option_names(kind: type) -> set[str]:
    """Return the names of a command's own fields and of those in its config."""
    names = set()
    for field in fields(kind):
        inner = fields(field.type) if is_dataclass(field.type) else [field]
        names |= {option.name for option in inner}
    return names
