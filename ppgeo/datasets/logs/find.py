"""Recognises logs by what they hold."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, as_paths, walk
from ppgeo.datasets.footage.archives import unpacked
from ppgeo.datasets.footage.bag import bags_among
from ppgeo.datasets.footage.video import VIDEO_SUFFIXES
from ppgeo.datasets.logs.drive import Drive, NotALog
from ppgeo.datasets.logs.formats.donkey import is_tub, read_tub
from ppgeo.datasets.logs.formats.nuway import bag_of, read_nuway
from ppgeo.datasets.logs.formats.ros import read_bag
from ppgeo.datasets.logs.formats.tabular import read_image_log, read_video_log
from ppgeo.datasets.logs.listing import Listing
from ppgeo.datasets.tables.columns import STATE_PREFIX, label_key, parse_columns
from ppgeo.datasets.tables.header import TABLE_SUFFIXES

log = logging.getLogger(__name__)


def read_drives(
    logs: StrPath | Sequence[StrPath], columns: Sequence[str] = (), for_training: bool = True, state: Sequence[str] = ()
) -> list[Drive]:
    """Every labelled drive in `logs`. `columns` holds entries such as `steering=wheel`, and `state` more columns."""
    names, drives = parse_columns(columns), dict[str, Drive]()
    require(
        "steering" not in map(label_key, state), "--state: the steering is what a policy predicts; it cannot read it"
    )
    names |= {label_key(name): name for name in state if label_key(name).startswith(STATE_PREFIX)}
    listing = Listing()
    for path in as_paths(logs):
        found, refusals = [], list[UserError]()
        for read in candidates(unpacked(path), names, listing=listing):
            try:
                found.append(read())
            except UserError as error:
                refusals.append(error)
        refusals.sort(key=lambda error: isinstance(error, NotALog))
        if not found:
            hint = (
                "has no table of the same name beside it"
                if path.suffix.lower() in VIDEO_SUFFIXES
                else "holds no driving log"
            )
            raise refusals[0] if refusals else UserError(f"{path}: {hint}")
        for refusal in (error for error in refusals if not isinstance(error, NotALog)):
            log.warning("skipped %s", refusal)
        # A drive named twice would land on both sides of a split.
        drives |= {drive.footage.fingerprint(): drive for drive in found}
    for drive, name in product(drives.values(), state):
        require(label_key(name) in drive.labels, f"{drive.name}: its log has no numbers in a column '{name}'")
    steering = np.concatenate([drive.labels["steering"] for drive in drives.values()])
    require(
        np.ptp(steering) > 0 or not for_training,
        f"{as_paths(logs)[0]}: the steering is {steering[0]:g} in every row, so there is nothing to learn",
    )
    return list(drives.values())


def candidates(
    path: Path, columns: Mapping[str, str], images_only: bool = False, listing: Listing | None = None
) -> Iterator[Callable[[], Drive]]:
    """A reader for each thing at `path` that may be a log; with `images_only`, not for videos and bags."""
    records = defaultdict(list)
    listing = listing or Listing()
    if path.is_file() and path.suffix in (".json", ".catalog") and is_tub(path.parent):
        path = path.parent
    places = walk(path) if path.is_dir() else [(path.parent, listing.same_stem(path))]
    for folder, files in places:
        if path.is_dir() and is_tub(folder):
            yield partial(read_tub, folder, columns)
            continue
        videos = {file.stem: file for file in files if file.suffix.lower() in VIDEO_SUFFIXES}
        if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file():
            videos = {path.stem: path}
        for file in files:
            if bag := bag_of(file):
                records[bag].append(file)
            elif file.suffix.lower() not in TABLE_SUFFIXES or (
                path.suffix.lower() in TABLE_SUFFIXES and file.name != path.name
            ):
                continue
            elif file.stem not in videos:
                yield partial(read_image_log, file, columns, listing)
            elif not images_only:
                yield partial(read_video_log, file, videos[file.stem], columns, listing)
        if not images_only:
            yield from (partial(read_bag, bag, columns) for bag in bags_among(folder, files))
    yield from (partial(read_nuway, files) for files in records.values())
