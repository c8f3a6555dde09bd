"""Progress on stderr, quiet enough for a log file."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar, cast

from tqdm import tqdm

T = TypeVar("T")


def counter(label: str, **options: Any) -> "tqdm[Any]":
    """A bar to `update` by hand."""
    return progress(None, label, **options)


def fraction_bar(label: str, done: float, **options: Any) -> "tqdm[Any]":
    """A bar from `done` to 1, for work whose length may be given in time."""
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"
    return counter(label, total=1, initial=done, bar_format=layout, **options)


def progress(items: Iterable[T] | None, label: str, **options: Any) -> "tqdm[T]":
    interval = 0.2 if sys.stderr.isatty() else 15
    settings: dict[str, Any] = {"mininterval": interval, "maxinterval": 60, "delay": max(interval, 1), **options}
    return cast("tqdm[T]", tqdm(items, desc=label, dynamic_ncols=True, **settings))
