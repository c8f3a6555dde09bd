"""Mistakes that the user can put right."""

import importlib.util
import math


class UserError(Exception):
    """Bad input. The message is one line that names the file and the cause."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_positive(config: object, *options: str) -> None:
    for option in options:
        value = getattr(config, option)
        require(value is None or 0 < value < math.inf, f"--{option.replace('_', '-')} {value}: must be above zero")


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        require(
            importlib.util.find_spec(module),
            f"{module} is not installed: reinstall ppgeo with its '{extra}' extra (pip install '.[{extra}]')",
        )


def first_line(error: BaseException) -> str:
    """A library's explanation, short enough to quote."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return str(text).splitlines()[0][:200]
