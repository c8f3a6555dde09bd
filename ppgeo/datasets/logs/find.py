"""Finds and reads the driving logs in the files and folders that a user names, whatever their format."""

import logging
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, as_paths, walk
from ppgeo.datasets.footage.archives import unpack_if_archive
from ppgeo.datasets.footage.video import has_video_suffix
from ppgeo.datasets.logs.combine import to_common_units, without_repeats
from ppgeo.datasets.logs.drive import Drive, NotALog
from ppgeo.datasets.logs.exclude import apply_exclusions, parse_exclusion
from ppgeo.datasets.logs.formats import FORMATS
from ppgeo.datasets.logs.listing import Listing
from ppgeo.datasets.logs.search import Candidate, Search
from ppgeo.datasets.tables.columns import STATE_PREFIX, label_key, parse_columns

log = logging.getLogger(__name__)


def read_drives(
    logs: StrPath | Sequence[StrPath],
    columns: Sequence[str] = (),
    for_training: bool = True,
    state: Sequence[str] = (),
    exclude: Sequence[str] = (),
) -> list[Drive]:
    """Read every labelled drive in `logs`. A drive that is named twice is returned once.

    Logs that state different units are converted to one, and refused if they measure different things.

    Args:
        logs: Files, folders or archives. Each must hold at least one readable log.
        columns: Entries such as `steering=wheel`, for columns or topics whose names cannot be guessed.
        for_training: Refuse logs whose steering never changes.
        state: More columns to read, which a policy takes as inputs. Every drive must have them.
        exclude: Ranges whose frames get no label, such as `10s-25s`, `1:30-2:05`, `1200-1350` or `NAME:10s-`.
    """
    exclusions = [parse_exclusion(entry) for entry in exclude]
    names_by_role = parse_columns(columns)
    state_keys = [label_key(name) for name in state]
    require("steering" not in state_keys, "--state: the steering is what a policy predicts; it cannot read it")
    for key, name in zip(state_keys, state, strict=True):
        if key.startswith(STATE_PREFIX):
            names_by_role[key] = name

    paths = as_paths(logs)
    listing = Listing()
    drives = [drive for path in paths for drive in _read_path(path, names_by_role, listing)]
    drives = without_repeats(to_common_units(drives))
    drives = apply_exclusions(drives, exclusions)

    for drive, name in product(drives, state):
        require(label_key(name) in drive.labels, f"{drive.name}: its log has no numbers in a column '{name}'")
    if for_training:
        steering = np.concatenate([drive.labels["steering"][~drive.is_excluded(drive.times)] for drive in drives])
        require(len(steering), f"{paths[0]}: --exclude leaves none of its labels")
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
    for candidate in candidates(unpack_if_archive(path), columns, listing):
        try:
            drives.append(candidate.read())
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


def candidates(path: Path, columns: Mapping[str, str], listing: Listing) -> list[Candidate]:
    """Find everything at or under `path` that may be a log, in the order of the folders, without reading it yet.

    Args:
        path: A folder, or any one file of a log.
        columns: The user's column or topic name for some roles.
        listing: A cache of folder contents. Pass the same one when searching many paths.
    """
    if path.is_dir():
        folders = dict(walk(path))
    else:
        tables = listing.partners(path) if has_video_suffix(path) else []
        folders = {path.parent: listing.same_stem(path) + tables}
    found: list[Candidate] = []
    for log_format in FORMATS:
        new = list(log_format.find(Search(path, folders, columns, listing)))
        if new:
            claimed = {file for candidate in new for file in candidate.files}
            folders = {folder: [file for file in files if file not in claimed] for folder, files in folders.items()}
            found += new
    position = {folder: index for index, folder in enumerate(folders)}
    return sorted(found, key=lambda candidate: position[candidate.files[0].parent])
