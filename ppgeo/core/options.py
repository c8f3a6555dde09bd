"""Validating options against their type annotations, so that the library and the command line accept the same things.

A command's settings derive from `Config`, and a library function with plain arguments is decorated with `checked`.
Both use pydantic, and turn its errors into a one-line `UserError` that names the option.
"""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import (
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.dataclasses import dataclass

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath


def _joined_by(separator: str) -> BeforeValidator:
    """Return a validator that joins a tuple or list into text, and passes anything else on."""

    def join(value: Any) -> Any:
        return separator.join(map(str, value)) if isinstance(value, tuple | list) else value

    return BeforeValidator(join)


SizeText = Annotated[str, _joined_by("x")]
"""A size as text, such as `"64x128"`. A library call may give `(64, 128)`."""
NumbersText = Annotated[str, _joined_by(",")]
"""Numbers as text, such as `"60,25,0,0"`. A library call may give `(60, 25, 0, 0)`."""


def _normalise(value: Any, annotation: Any) -> Any:
    """Convert a value that does not match its annotation, but can only mean one thing.

    That is a choice in another letter case, one item where several are expected, or a path where text is.

    Example:
        >>> _normalise("Left", Literal["left", "right"])
        'left'
        >>> _normalise(0.5, tuple[float, ...])
        (0.5,)
    """
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    is_sequence = origin is Sequence or (origin is tuple and arguments[1:] == (...,))
    if origin is Union and value is not None:
        for member in arguments:
            value = _normalise(value, member)
    elif origin is Literal and isinstance(value, str):
        return next((choice for choice in arguments if choice == value.lower()), value)
    elif is_sequence:
        items = [value] if isinstance(value, str | os.PathLike | int | float) else value
        if isinstance(items, tuple | list):
            return tuple(_normalise(item, arguments[0]) for item in items)
    elif annotation is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def _to_user_error(error: ValidationError, option: str | None = None) -> UserError:
    """Describe pydantic's first complaint in one line. `option` names the value, if `error` does not."""
    first = error.errors()[0]
    name = option or str(next(iter(first["loc"]), "settings"))
    if first["type"].startswith("unexpected"):
        cause = "is not an option"
    else:
        message = first["msg"]
        cause = message[0].lower() + message[1:]
    return UserError(f"--{name.replace('_', '-')} {first['input']!r:.200}: {cause}")


@dataclass(frozen=True, config=ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True))
class Config:
    """The base of every command's settings. A wrong type, choice or name raises `UserError`.

    Subclasses check their ranges in `__post_init__`.
    """

    @field_validator("*", mode="before")
    @classmethod
    def _normalise_field(cls, value: Any, info: ValidationInfo) -> Any:
        return _normalise(value, cls.__dataclass_fields__[str(info.field_name)].type)

    @model_validator(mode="wrap")
    @classmethod
    def _raise_user_error(cls, values: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(values)
        except ValidationError as error:
            raise _to_user_error(error) from None


def checked[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate a library function so that it validates its arguments as a `Config` validates its fields."""
    signature = inspect.signature(function)

    @functools.cache
    def adapter(name: str) -> TypeAdapter[Any]:
        return TypeAdapter(signature.parameters[name].annotation)

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            annotation = signature.parameters[name].annotation
            if annotation == StrPath | Sequence[StrPath]:  # `as_paths` takes any iterable, such as a glob.
                continue
            if inspect.isclass(annotation) and issubclass(annotation, Config):
                require(isinstance(value, annotation), f"{name}: must be a {annotation.__name__}, not {value!r:.40}")
                continue
            try:
                bound.arguments[name] = adapter(name).validate_python(_normalise(value, annotation))
            except ValidationError as error:
                raise _to_user_error(error, name) from None
        return function(*bound.args, **bound.kwargs)

    return call
