"""Finds the tables that may be logs, each with its video if it has one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from ppgeo.core.errors import UserError
from ppgeo.datasets.footage.video import has_video_suffix
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.logs.from_table.images import read_image_log
from ppgeo.datasets.logs.from_table.labels import TableLabels, find_images
from ppgeo.datasets.logs.from_table.video import read_video_log
from ppgeo.datasets.logs.search import Candidate, Search
from ppgeo.datasets.tables.header import has_table_suffix

type LabelReader = Callable[[Path, Mapping[str, str]], TableLabels]
"""Parses a table, given its path and the user's heading for some roles."""


def find_table_logs(
    search: Search, read_labels: LabelReader, accepts: Callable[[Path], bool] = lambda table: True
) -> Iterator[Candidate]:
    """Yield each table that a format `accepts`, as the log of a video if it has one, and otherwise of images."""
    for table, video in _tables_and_videos(search):
        if not accepts(table):
            continue
        if video and video.stem != table.stem and _names_images(table, read_labels, search):
            if video == search.path:
                continue
            video = None
        yield Candidate([table], partial(_read, table, video, read_labels, search), has_image_files=video is None)


def _tables_and_videos(search: Search) -> Iterator[tuple[Path, Path | None]]:
    """Yield each table with the video of the same name, or else one of a similar name, or else None."""
    named = search.path
    if named.is_file() and has_video_suffix(named):
        for table in filter(has_table_suffix, search.folders[named.parent]):
            yield table, named
        return
    if named.is_file() and not has_table_suffix(named):  # Such as a bag, which holds its own labels.
        return
    for files in search.folders.values():
        videos = {file.stem: file for file in files if has_video_suffix(file)}
        for table in filter(has_table_suffix, files):
            if named.is_file() and table.name != named.name:
                continue
            yield table, videos.get(table.stem) or next(iter(search.listing.partners(table)), None)


def _names_images(table: Path, read_labels: LabelReader, search: Search) -> bool:
    """Return whether a table has an image column, or a frame column for most of whose numbers there is an image."""
    with suppress(UserError):  # It is raised again when the table is read as a log.
        sheet = read_labels(table, search.columns).sheet
        if "image" in sheet.roles:
            return any(find_images(sheet, "image", search.listing))
        return sum(map(bool, find_images(sheet, "frame", search.listing))) > sheet.length / 2
    return False


def _read(table: Path, video: Path | None, read_labels: LabelReader, search: Search) -> Drive:
    labels = read_labels(table, search.columns)
    if video is None:
        return read_image_log(labels, search.listing)
    return read_video_log(labels, video, search.listing)
