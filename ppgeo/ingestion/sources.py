"""Works out which recordings the user's paths stand for: expands brace patterns, and leaves out cameras' proxies."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from braceexpand import braceexpand

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, as_paths, existing_path
from ppgeo.datasets.discover import Archive, find_sources
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.logs.listing import Listing

ALREADY_THERE = "its footage is already there, in"
"""Part of the message for a source that is skipped as a copy of another."""
MAX_PATTERN_PATHS = 1_000_000
"""The most paths that the ranges of one brace pattern may stand for."""
_NUMBER_RANGE = re.compile(r"\{(-?\d{1,100})\.\.(-?\d{1,100})")
_PROXY_SUFFIXES = {".lrv", ".lrf", ".thm"}
"""The small copy that a GoPro, Insta360 or DJI camera saves beside each video, and its thumbnail."""
_NAMES_OF_ONE_SHOT = (
    re.compile(r"(.*)g[lhx](\w\w\d{4})"),  # GoPro: GL010042.LRV is the proxy of GX010042.MP4 or GH010042.MP4.
    re.compile(r"(.*)(?:lrv|vid)_(\d{8}_\d{6})_\d\d(_\d+)"),  # Insta360: the two digits name the lens.
)


@dataclass(frozen=True)
class Sources:
    """What the user's paths hold."""

    footage: list[Footage]
    """The recordings that can be read where they lie."""
    archives: list[Archive]
    """Those that hold more, not yet unpacked."""
    problems: list[str]
    """A line for each source that gives nothing."""


def expand_patterns(sources: StrPath | Sequence[StrPath]) -> list[Path]:
    """Return the paths that `sources` name, where `a-{00..12}.tar` or `{a,b}.tar` names several. All must exist."""
    listed = sources if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]
    return as_paths([path for source in listed for path in _expand(Path(source))])


def _expand(pattern: Path) -> Iterator[Path]:
    if "{" not in str(pattern) or pattern.exists():
        yield pattern
        return
    range_lengths = [abs(int(last) - int(first)) + 1 for first, last in _NUMBER_RANGE.findall(str(pattern))]
    require(
        math.prod(range_lengths) <= MAX_PATTERN_PATHS,
        f"{pattern}: names over the limit of {MAX_PATTERN_PATHS:,} files",
    )
    try:
        yield from map(existing_path, braceexpand(str(pattern), escape=False))
    except ValueError as error:
        raise UserError(f"{pattern}: no such file or folder, and its braces do not match") from error


def collect_sources(paths: Sequence[Path], topic: str | None) -> Sources:
    """Search `paths` for recordings. `topic` is the camera topic to take from bags, or None for all."""
    found: list[Footage | Archive | UserError] = []
    listing = Listing()
    for path in paths:
        found += list(find_sources(path, topic, listing)) or [nothing_found(path)]
    footage = [item for item in found if isinstance(item, Footage)]
    originals = _originals_of_proxies(footage)
    problems = [str(item) for item in found if isinstance(item, UserError)]
    problems += [f"{proxy.name}: {ALREADY_THERE} {original.name}" for proxy, original in originals.items()]
    return Sources(
        footage=[item for item in footage if item not in originals],
        archives=[item for item in found if isinstance(item, Archive)],
        problems=problems,
    )


def nothing_found(path: Path) -> UserError:
    """Return the error for a folder or an archive without recordings."""
    return UserError(f"{path}: holds no videos and no image sequences")


def _originals_of_proxies(footage: Sequence[Footage]) -> dict[Footage, Footage]:
    """Return each proxy whose full-size video is among `footage` too, with that video."""
    videos = [item for item in footage if isinstance(item, Video)]
    proxies = {video: _shot(video.path) for video in videos if video.path.suffix.lower() in _PROXY_SUFFIXES}
    originals = {_shot(video.path): video for video in videos if video not in proxies}
    return {proxy: originals[shot] for proxy, shot in proxies.items() if shot in originals}


def _shot(path: Path) -> Path:
    """Return what the paths of a video and of its proxy have in common.

    Example:
        >>> _shot(Path("GL010042.LRV")) == _shot(Path("GX010042.MP4")) != _shot(Path("GX020042.MP4"))
        True
    """
    name = path.stem.lower()
    for pattern in _NAMES_OF_ONE_SHOT:
        if match := pattern.fullmatch(name):
            name = "_".join(match.groups())
    return path.absolute().parent / name
