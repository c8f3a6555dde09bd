"""Pairs tables with videos whose names are similar but not the same, such as `out-key-3.csv` and `out-video-3.avi`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ppgeo.datasets.footage.video import has_video_suffix
from ppgeo.datasets.tables.header import has_table_suffix

_MAX_CHOICES = 100
"""With more videos than this that have the same numbers in their names, the names say too little."""


def pair_by_similar_names(groups: Iterable[Sequence[Path]]) -> dict[Path, list[Path]]:
    """Find a video for each table that has none of its own name, among the videos that have no table of theirs.

    The names must hold the same numbers; of such videos, the one that shares the most words is taken. If only one
    video is left in the folder, it is enough that the numbers do not contradict each other.

    Args:
        groups: The files of one folder, grouped by their names without the suffix.

    Returns:
        For each paired table its one video, and for each paired video its tables.

    Example:
        >>> names = ["out-key-1.csv", "out-video-1.avi", "out-video-2.avi"]
        >>> pair_by_similar_names([Path(name)] for name in names)[Path("out-key-1.csv")][0].name
        'out-video-1.avi'
    """
    tables: list[Path] = []
    videos: list[Path] = []
    for files in groups:
        group_tables = list(filter(has_table_suffix, files))
        group_videos = list(filter(has_video_suffix, files))
        if not (group_tables and group_videos):
            tables += group_tables
            videos += group_videos
    videos_by_numbers = defaultdict(list)
    for video in videos:
        videos_by_numbers[_numbers(video)].append(video)

    partners = defaultdict(list)
    for table in sorted(tables):
        choices = videos_by_numbers[_numbers(table)]
        if len(videos) == 1 and not (_numbers(table) and _numbers(videos[0])):
            choices = videos
        for video in _most_similar(table, choices):
            partners[table].append(video)
            partners[video].append(table)
    return dict(partners)


def _most_similar(table: Path, videos: Sequence[Path]) -> list[Path]:
    """Return the video whose name shares the most words with that of `table`, or none if there is a tie."""
    if len(videos) > _MAX_CHOICES:
        return []
    scores = [len(_words(table) & _words(video)) for video in videos]
    best = [video for video, score in zip(videos, scores, strict=True) if score == max(scores)]
    return best if len(best) == 1 else []


def _numbers(file: Path) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", file.stem)))


def _words(file: Path) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", file.stem.casefold()))
