"""Finds the recordings in what a user points at."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, existing_path, walk
from ppgeo.datasets.footage.archives import unpacked
from ppgeo.datasets.footage.bag import bag_cameras, bags_among
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.footage.sequence import IMAGE_SUFFIXES, ImageSequence, frame_times, is_depth_map, time_in_name
from ppgeo.datasets.footage.video import VIDEO_SUFFIXES, Video
from ppgeo.datasets.logs.find import candidates
from ppgeo.datasets.logs.listing import Listing
from ppgeo.datasets.shards.manifest import MANIFEST_NAME, MIN_SPAN_FRAMES
from ppgeo.datasets.tables.clock import clock_seconds
from ppgeo.datasets.tables.header import TABLE_SUFFIXES
from ppgeo.datasets.tables.table import read_table

_KITTI_CAMERAS = ("image_02", "image_2", "image_00", "image_0", "image_03", "image_3", "image_01", "image_1")


def find_recordings(
    path: Path, topic: str | None = None, listing: Listing | None = None
) -> Iterator[Footage | UserError]:
    """The recordings at or under `path`, and an error for each bag that has none. Stray files are passed over.

    Calls for many paths share a `listing`, so that their folder is read once.
    """
    if path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES:
        yield Video(path)
        return
    path, claimed = unpacked(path), set[Path]()
    listing = listing or Listing()
    for read in candidates(path, {}, images_only=True, listing=listing):
        with suppress(UserError):  # Its images may still be found below.
            footage = read().footage
            claimed |= {file.parent for file in footage.files()}
            yield footage
    for folder, files in walk(path) if path.is_dir() else [(path.parent, [path])]:
        for bag in (bags := bags_among(folder, files)):
            try:
                yield from bag_cameras(bag, topic)
            except UserError as error:
                yield error
        yield from (Video(file) for file in files if file.suffix.lower() in VIDEO_SUFFIXES)
        images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
        if images and folder not in claimed and not (folder != path and _is_spare(folder, images)):
            yield from (_sequence(folder, series) for series in _series(images, explicit=path in (folder, images[0])))
        if path.is_file() and not (images or bags or claimed):
            # A table may name its video; anything else may be a video with an unusual name.
            siblings = (file for file in listing.same_stem(path) if file.suffix.lower() in VIDEO_SUFFIXES)
            yield Video(next(siblings, path) if path.suffix.lower() in TABLE_SUFFIXES else path)


def open_footage(frames: StrPath) -> Footage:
    """A video, an image, a folder of images, or anything else that holds exactly one recording."""
    path = existing_path(frames)
    if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
        return ImageSequence(path, [path], np.zeros(1))
    files = next(walk(path))[1] if path.is_dir() else []
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if images and not any(file.suffix.lower() in VIDEO_SUFFIXES for file in files):
        return _sequence(path, images)
    found = list(find_recordings(path))
    require(found, f"{path}: holds no video and no images")
    require(len(found) == 1, f"{path}: holds {len(found)} recordings; name one of them")
    if isinstance(found[0], UserError):
        raise found[0]
    return found[0]


def _is_spare(folder: Path, images: Sequence[Path]) -> bool:
    """Depth maps, our own shards' pictures, or a second view of a KITTI drive."""
    camera = folder.parent if folder.name == "data" else folder
    if camera.name in _KITTI_CAMERAS and not is_depth_map(images[0]):
        return camera.name != next(name for name in _KITTI_CAMERAS if (camera.parent / name).is_dir())
    return is_depth_map(images[0]) or (
        folder.parent.name == "recordings" and (folder.parent.parent / MANIFEST_NAME).exists()
    )


def _series(images: list[Path], explicit: bool) -> list[list[Path]]:
    """Images whose names differ only in their numbers belong together."""
    groups = defaultdict(list)
    for image in images:
        groups[re.sub(r"[\d.]+", "#", image.stem.casefold())].append(image)
    series = [group for group in groups.values() if len(group) >= MIN_SPAN_FRAMES]
    if sum(map(len, series)) > len(images) / 2:
        return series
    return [images] if explicit or len(images) >= MIN_SPAN_FRAMES else []


def _sequence(folder: Path, images: list[Path]) -> ImageSequence:
    stamps = [time_in_name(image) for image in images]
    if None not in stamps:
        images = sorted(images, key=lambda image: time_in_name(image) or 0)
        stamps = [time_in_name(image) for image in images]
    for file in (place / name for place in (folder, folder.parent) for name in ("timestamps.txt", "times.txt")):
        if file.is_file() and (table := read_table(file)).length == len(images):
            stamps = [
                clock_seconds(" ".join(row)) if ":" in row[-1] else table.number(".".join(row)) for row in table.rows()
            ]
            break
    return ImageSequence(folder if len(images) > 1 else images[0], images, frame_times(stamps))
