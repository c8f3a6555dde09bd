"""Finds and reads the driving logs in the files and folders that a user names, whatever their format."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, as_paths, walk
from ppgeo.datasets.footage.archives import unpack_if_archive
from ppgeo.datasets.footage.bag import find_bags
from ppgeo.datasets.footage.video import has_video_suffix
from ppgeo.datasets.logs.drive import Drive, NotALog
from ppgeo.datasets.logs.formats.donkey import is_tub, read_tub
from ppgeo.datasets.logs.formats.nuway import read_nuway, source_bag_name
from ppgeo.datasets.logs.formats.ros import read_bag
from ppgeo.datasets.logs.formats.tabular import read_image_log, read_video_log
from ppgeo.datasets.logs.listing import Listing
from ppgeo.datasets.tables.columns import STATE_PREFIX, label_key, parse_columns
from ppgeo.datasets.tables.header import has_table_suffix

log = logging.getLogger(__name__)


def read_drives(
    logs: StrPath | Sequence[StrPath], columns: Sequence[str] = (), for_training: bool = True, state: Sequence[str] = ()
) -> list[Drive]:
    """Read every labelled drive in `logs`. A drive that is named twice is returned once.

    Args:
        logs: Files, folders or archives. Each must hold at least one readable log.
        columns: Entries such as `steering=wheel`, for columns or topics whose names cannot be guessed.
        for_training: Refuse logs whose steering never changes.
        state: More columns to read, which a policy takes as inputs. Every drive must have them.
    """
    names_by_role = parse_columns(columns)
    state_keys = [label_key(name) for name in state]
    require("steering" not in state_keys, "--state: the steering is what a policy predicts; it cannot read it")
    for key, name in zip(state_keys, state, strict=True):
        if key.startswith(STATE_PREFIX):
            names_by_role[key] = name

    paths = as_paths(logs)
    listing = Listing()
    # Keyed by content, because a drive that is named twice would land on both sides of a split.
    by_fingerprint: dict[str, Drive] = {}
    for path in paths:
        for drive in _read_path(path, names_by_role, listing):
            by_fingerprint[drive.footage.fingerprint()] = drive
    drives = list(by_fingerprint.values())

    for drive, name in product(drives, state):
        require(label_key(name) in drive.labels, f"{drive.name}: its log has no numbers in a column '{name}'")
    if for_training:
        steering = np.concatenate([drive.labels["steering"] for drive in drives])
        require(
            np.ptp(steering) > 0,
            f"{paths[0]}: the steering is {steering[0]:g} in every row, so there is nothing to learn",
        )
    return drives


def _read_path(path: Path, columns: Mapping[str, str], listing: Listing) -> list[Drive]:
    """Read the drives at or under `path`, and warn of damaged logs. If there is no drive, raise the likeliest cause."""
    drives = []
    damaged_logs: list[UserError] = []
    other_files: list[UserError] = []
    for read in candidates(unpack_if_archive(path), columns, listing=listing):
        try:
            drives.append(read())
        except NotALog as error:
            other_files.append(error)
        except UserError as error:
            damaged_logs.append(error)
    if drives:
        for damage in damaged_logs:
            log.warning("skipped %s", damage)
        return drives
    errors = damaged_logs + other_files
    if errors:
        raise errors[0]
    if has_video_suffix(path):
        raise UserError(f"{path}: has no table of the same name beside it")
    raise UserError(f"{path}: holds no driving log")


def candidates(
    path: Path, columns: Mapping[str, str], images_only: bool = False, listing: Listing | None = None
) -> Iterator[Callable[[], Drive]]:
    """Find everything at or under `path` that may be a log, without reading it yet.

    Args:
        path: A folder, or any one file of a log.
        columns: The user's column or topic name for some roles.
        images_only: Leave out logs whose frames are in a video or a bag.
        listing: A cache of folder contents. Pass the same one when searching many paths.

    Yields:
        For each possible log, a function that reads it or raises a `UserError`.
    """
    nuway_records = defaultdict(list)
    listing = listing or Listing()
    if path.is_file() and path.suffix in (".json", ".catalog") and is_tub(path.parent):
        path = path.parent
    folders = walk(path) if path.is_dir() else [(path.parent, listing.same_stem(path))]
    for folder, files in folders:
        if path.is_dir() and is_tub(folder):
            yield partial(read_tub, folder, columns)
            continue
        videos = {file.stem: file for file in files if has_video_suffix(file)}
        if has_video_suffix(path) and path.is_file():
            videos = {path.stem: path}
        for file in files:
            if bag_name := source_bag_name(file):
                nuway_records[bag_name].append(file)
            elif not has_table_suffix(file) or (has_table_suffix(path) and file.name != path.name):
                continue
            elif file.stem not in videos:
                yield partial(read_image_log, file, columns, listing)
            elif not images_only:
                yield partial(read_video_log, file, videos[file.stem], columns, listing)
        if not images_only:
            for bag in find_bags(folder, files):
                yield partial(read_bag, bag, columns)
    for records in nuway_records.values():
        yield partial(read_nuway, records)
