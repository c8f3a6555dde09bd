"""Progress bars on stderr. Outside a terminal they update rarely, so that they do not flood a log file."""

import sys
from collections.abc import Iterable
from typing import Any, cast

from tqdm import tqdm

_TERMINAL_REFRESH_SECONDS = 0.2
_LOG_FILE_REFRESH_SECONDS = 15


def progress[T](items: Iterable[T] | None, label: str, **options: Any) -> tqdm[T]:
    """Wrap `items` in a progress bar, which appears only if the work takes over a second. `options` go to tqdm."""
    interval = _TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else _LOG_FILE_REFRESH_SECONDS
    settings: dict[str, Any] = {"mininterval": interval, "maxinterval": 60, "delay": max(interval, 1), **options}
    return cast("tqdm[T]", tqdm(items, desc=label, dynamic_ncols=True, **settings))


def counter(label: str, **options: Any) -> tqdm[Any]:
    """Return a progress bar that the caller advances with `update`. `options` go to tqdm."""
    return progress(None, label, **options)


def fraction_bar(label: str, done: float, **options: Any) -> tqdm[Any]:
    """Return a progress bar that runs from the fraction `done` to 1, and shows a percentage in place of a count.

    It suits work whose length may be given as a time.
    """
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"
    return counter(label, total=1, initial=done, bar_format=layout, **options)
