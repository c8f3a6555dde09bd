"""The exception for mistakes that the user can put right, and checks that raise it.

The command line prints a `UserError` as one line, without a traceback.
"""

import importlib.util
import math

_MAX_QUOTED_CHARACTERS = 200


class UserError(Exception):
    """An error caused by bad input. The message is one line that names the file and the cause."""


def require(condition: object, message: str) -> None:
    """Raise `UserError` with `message` unless `condition` is true."""
    if not condition:
        raise UserError(message)


def require_positive(config: object, *options: str) -> None:
    """Raise `UserError` unless each of the named fields of `config` is None, or finite and above zero."""
    for option in options:
        value = getattr(config, option)
        require(value is None or 0 < value < math.inf, f"--{option.replace('_', '-')} {value}: must be above zero")


def require_extra(extra: str, *modules: str) -> None:
    """Raise `UserError` unless optional dependencies are installed.

    Args:
        extra: The pip extra of ppgeo that installs them, such as `onnx`.
        *modules: The names by which they are imported.
    """
    for module in modules:
        require(
            importlib.util.find_spec(module),
            f"{module} is not installed: reinstall ppgeo with its '{extra}' extra (pip install '.[{extra}]')",
        )


def first_line(error: BaseException) -> str:
    r"""Return the first line of an exception's message, short enough to quote in a `UserError`.

    Example:
        >>> first_line(ValueError("bad header\nat byte 12"))
        'bad header'
    """
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return str(text).splitlines()[0][:_MAX_QUOTED_CHARACTERS]
