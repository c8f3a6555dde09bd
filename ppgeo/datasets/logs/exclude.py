"""The `--exclude` option: ranges of time or of record numbers whose frames get no label."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.datasets.footage.sequence import ImageSequence
from ppgeo.datasets.logs.drive import Drive, Range
from ppgeo.datasets.tables.clock import parse_time
from ppgeo.imaging.arrays import Array

EXCLUDED = "excluded"
"""The key in `Drive.skipped` for the number of frames that `--exclude` left out."""
_RECORDS = re.compile(r"(\d+)?-(\d+)?|(\d+)")
_NUMBER = r"\d+(?:\.\d+)?"
_TIME = rf"{_NUMBER}s|(?:\d+:)?\d+:[0-5]\d(?:\.\d+)?"
_TIMES = re.compile(rf"({_TIME}|{_NUMBER}(?=-{_NUMBER}s))?-({_TIME})?")
"""Two times, each as `90s` or `1:30`. In `10-25s`, the unit applies to both."""


class Exclusion(NamedTuple):
    """One entry of `--exclude`."""

    entry: str
    """As the user wrote it."""
    log_name: str
    """The log that it applies to, or "" for every log."""
    is_time: bool
    """Whether `span` is in seconds on the footage's clock, as opposed to record numbers."""
    span: Range


def parse_exclusion(entry: str) -> Exclusion:
    """Parse `[NAME:]FIRST-LAST`, in which the ends are both times or both record numbers, and one may be left out.

    Example:
        >>> parse_exclusion("1:30-2:05")
        Exclusion(entry='1:30-2:05', log_name='', is_time=True, span=(90.0, 125.0))
        >>> parse_exclusion("tub_3:1200-")
        Exclusion(entry='tub_3:1200-', log_name='tub_3', is_time=False, span=(1200.0, inf))
    """
    # Both names and times may hold colons, so the shortest name that leaves a range is taken.
    range_starts = [0, *(match.end() for match in re.finditer(":", entry))]
    for start in range_starts:
        text = "".join(entry[start:].lower().replace("\N{EN DASH}", "-").split())
        if text == "-":
            break
        if match := _RECORDS.fullmatch(text):
            ends = [match[3] or match[1], match[3] or match[2]]
        elif match := _TIMES.fullmatch(text):
            ends = [match[1], match[2]]
        else:
            continue
        first = _parse_end(ends[0]) if ends[0] else -math.inf
        last = _parse_end(ends[1]) if ends[1] else math.inf
        require(first <= last, f"--exclude {entry}: ends before it starts")
        return Exclusion(entry, entry[:start].removesuffix(":"), match.re is _TIMES, (first, last))
    raise UserError(
        f"--exclude {entry}: must be a range of times or of record numbers, such as 10s-25s, 1:30-2:05 or 1200-1350, "
        "with NAME: before it for one log"
    )


def _parse_end(text: str) -> float:
    return parse_time(text) if ":" in text else float(text.removesuffix("s"))


def apply_exclusions(drives: Sequence[Drive], exclusions: Sequence[Exclusion]) -> list[Drive]:
    """Return `drives` with the ranges that apply to each, and with its excluded frames counted in `skipped`.

    Raises:
        UserError: If an entry names no log, or holds no frame. A mistyped range would leave bad driving in.
    """
    for exclusion in exclusions:
        require(
            any(_applies_to(exclusion, drive) for drive in drives),
            f"--exclude {exclusion.entry}: no log is named '{exclusion.log_name}'; "
            f"the logs are {', '.join(drive.name for drive in drives[:5])}{', ...' if len(drives) > 5 else ''}",
        )
    results = []
    matched: set[Exclusion] = set()
    for drive in drives:
        own = [exclusion for exclusion in exclusions if _applies_to(exclusion, drive)]
        own = [exclusion for exclusion in own if exclusion.is_time or _overlaps_records(exclusion, drive)]
        if not own:
            results.append(drive)
            continue
        result = _with_ranges(drive, own)
        times = _frame_times(result)
        matched |= {exclusion for exclusion in own if _with_ranges(drive, [exclusion]).is_excluded(times).any()}
        count = int(result.is_excluded(times).sum())
        results.append(replace(result, skipped=drive.skipped + Counter({EXCLUDED: count})))
    for exclusion in exclusions:
        if exclusion not in matched:
            drive = next(drive for drive in drives if _applies_to(exclusion, drive))
            first, last = _record_span(drive)
            raise UserError(
                f"--exclude {exclusion.entry}: matches no frame; {drive.name} has the records {first:.0f}-{last:.0f}, "
                f"from {drive.times[0]:.1f} to {drive.times[-1]:.1f} s"
            )
    return results


def _applies_to(exclusion: Exclusion, drive: Drive) -> bool:
    """Return whether the entry names no log, or this drive's file, with or without its suffix, or a folder above it."""
    if not exclusion.log_name:
        return True
    name = Path(exclusion.log_name)
    for path in {Path(drive.name), drive.table or drive.footage.path}:
        path = path.absolute()
        for place in (path, path.parent / path.stem, *path.parents):
            if place.parts[-len(name.parts) :] == name.parts or place.resolve() == name.resolve():
                return True
    return False


def _record_span(drive: Drive) -> Range:
    if drive.record_numbers is None:
        return 0, len(drive.times) - 1
    return float(drive.record_numbers.min()), float(drive.record_numbers.max())


def _overlaps_records(exclusion: Exclusion, drive: Drive) -> bool:
    first, last = _record_span(drive)
    return exclusion.span[0] <= last and exclusion.span[1] >= first


def _with_ranges(drive: Drive, exclusions: Sequence[Exclusion]) -> Drive:
    return replace(
        drive,
        excluded_seconds=tuple(exclusion.span for exclusion in exclusions if exclusion.is_time),
        excluded_records=tuple(exclusion.span for exclusion in exclusions if not exclusion.is_time),
    )


def _frame_times(drive: Drive) -> Array:
    """Return the times of the frames, decoding no further than the end of the last range of time."""
    if isinstance(drive.footage, ImageSequence):
        return drive.footage.times
    end = math.inf if drive.excluded_records else max(last for _, last in drive.excluded_seconds) + 1
    frames = takewhile(lambda frame: frame.time <= end, drive.footage.frames(width=16))
    return np.array([frame.time for frame in frames])
