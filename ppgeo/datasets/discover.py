"""Finds the camera recordings in a file or folder: videos, image sequences, ROS bags and the frames of driving logs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath, existing_path, walk
from ppgeo.datasets.footage.archives import TemporaryFolder, dataset_videos, is_archive, is_video_dataset, unpack
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.footage.ros.bag import find_bags
from ppgeo.datasets.footage.ros.camera import find_bag_cameras
from ppgeo.datasets.footage.sequence import (
    ASSUMED_FPS,
    ImageSequence,
    are_camera_times,
    frame_numbers,
    frame_times,
    has_image_suffix,
    is_depth_map,
    time_in_name,
)
from ppgeo.datasets.footage.video import Video, has_video_suffix
from ppgeo.datasets.logs.find import candidates
from ppgeo.datasets.logs.listing import Listing
from ppgeo.datasets.shards.manifest import MANIFEST_NAME, MIN_SPAN_FRAMES
from ppgeo.datasets.tables.header import has_table_suffix
from ppgeo.datasets.tables.timestamps import read_timestamps

_KITTI_CAMERAS = ("image_02", "image_2", "image_00", "image_0", "image_03", "image_3", "image_01", "image_1")
"""KITTI's camera folders, best first: left before right, then colour before gray. Only one of a drive is used."""
_TIMESTAMP_FILES = ("timestamps.txt", "times.txt")


@dataclass(frozen=True)
class Archive:
    """A tar or zip file of recordings, not yet unpacked."""

    path: Path
    topic: str | None
    """The camera topic to take from the ROS bags in it."""
    is_dataset: bool
    """Whether it is a WebDataset of videos."""

    def recordings(self) -> Iterator[Footage | UserError]:
        """Unpack and yield the recordings, as `find_recordings` does. Their files last as long as they do."""
        try:
            yield from dataset_videos(self.path) if self.is_dataset else self._unpack_whole()
        except UserError as error:
            yield error

    def _unpack_whole(self) -> Iterator[Footage | UserError]:
        storage = TemporaryFolder()
        folder = unpack(self.path, storage)
        for found in find_recordings(folder, self.topic):
            # Messages name the archive, since the user never sees the temporary folder.
            if isinstance(found, UserError):
                yield UserError(str(found).replace(str(folder), str(self.path)))
            else:
                found.name = found.name.replace(str(folder), str(self.path))
                found.storage = found.storage or storage
                yield found


def find_recordings(
    path: Path, topic: str | None = None, listing: Listing | None = None
) -> Iterator[Footage | UserError]:
    """Find the recordings at or under `path`. Unrelated files in a folder are skipped.

    Args:
        path: A file, a folder or an archive.
        topic: The camera topic to take from ROS bags. By default, all their cameras.
        listing: A cache of folder contents. Pass the same one for many paths, so that their folder is read once.

    Yields:
        Each recording, and an error for each bag that has none and each damaged archive. Errors are yielded so that
        the search can go on.
    """
    for source in find_sources(path, topic, listing):
        if isinstance(source, Archive):
            yield from source.recordings()
        else:
            yield source


def find_sources(path: Path, topic: str | None, listing: Listing | None) -> Iterator[Footage | Archive | UserError]:
    """Search like `find_recordings`, but leave archives packed. Of those in a folder, only datasets of videos count."""
    if path.is_file() and has_video_suffix(path):
        yield Video(path)
        return
    if is_archive(path):
        yield Archive(path, topic, is_video_dataset(path))
        return
    listing = listing or Listing()

    # Logs come first, as they know the order and times of their images.
    log_image_folders: set[Path] = set()
    for candidate in candidates(path, {}, listing):
        if not candidate.has_image_files:
            continue
        with suppress(UserError):  # The images of an unreadable log may still be found below.
            drive = candidate.read()
            footage = drive.footage
            log_image_folders |= {file.parent for file in footage.files()}
            yield UserError(f"{footage.name}: holds stills, not a recording") if drive.are_stills else footage

    folders = walk(path) if path.is_dir() else [(path.parent, [path])]
    for folder, files in folders:
        bags = find_bags(folder, files)
        for bag in bags:
            try:
                yield from find_bag_cameras(bag, topic)
            except UserError as error:
                yield error
        for file in filter(has_video_suffix, files):
            yield Video(file)
        for file in filter(is_video_dataset, files):
            yield Archive(file, topic, is_dataset=True)
        images = list(filter(has_image_suffix, files))
        if images and folder not in log_image_folders:
            yield from _find_sequences(path, folder, images)
        if path.is_file() and not (images or bags or log_image_folders):
            yield Video(_guess_video(path, listing))


def open_footage(frames: StrPath) -> Footage:
    """Open a video, an image, a folder of images, or anything else that holds exactly one recording."""
    path = existing_path(frames)
    if path.is_file() and has_image_suffix(path):
        return ImageSequence(path, [path], times=np.zeros(1))
    if path.is_dir():
        _, files = next(walk(path))
        images = list(filter(has_image_suffix, files))
        if images and not any(map(has_video_suffix, files)):
            return _make_sequence(path, images)
    found = find_recordings(path)
    recording = next(found, UserError(f"{path}: holds no video and no images"))
    other_count = sum(1 for _ in found)  # Not a list, which would keep a whole dataset unpacked.
    require(not other_count, f"{path}: holds {1 + other_count} recordings; name one of them")
    if isinstance(recording, UserError):
        raise recording
    return recording


def _guess_video(path: Path, listing: Listing) -> Path:
    """Return the video beside a table. Any other unrecognised file may itself be a video with an unusual suffix."""
    if has_table_suffix(path):
        for sibling in listing.same_stem(path):
            if has_video_suffix(sibling):
                return sibling
    return path


def _find_sequences(root: Path, folder: Path, images: list[Path]) -> Iterator[ImageSequence]:
    """Yield the sequences among the `images` of one folder. `root` is the path that the user named."""
    if folder != root and _should_skip_folder(folder, images):
        return
    named_by_user = root in (folder, images[0])
    for series in _split_into_series(images, named_by_user):
        yield _make_sequence(folder, series)


def _should_skip_folder(folder: Path, images: Sequence[Path]) -> bool:
    """Return whether a folder holds depth maps, a second camera of a KITTI drive, or pictures that `ingest` wrote."""
    if is_depth_map(images[0]):
        return True
    camera_folder = folder.parent if folder.name == "data" else folder
    if camera_folder.name in _KITTI_CAMERAS:
        best_camera = next(name for name in _KITTI_CAMERAS if (camera_folder.parent / name).is_dir())
        return camera_folder.name != best_camera
    return folder.parent.name == "recordings" and (folder.parent.parent / MANIFEST_NAME).exists()


def _split_into_series(images: list[Path], named_by_user: bool) -> list[list[Path]]:
    """Group the images whose names differ only in their numbers, such as `left_1.jpg` and `left_2.jpg`.

    If most images belong to no long group, all make one series. That is dropped if it is short, unless the user
    named it.
    """
    by_pattern = defaultdict(list)
    for image in images:
        pattern = re.sub(r"[\d.]+", "#", image.stem.casefold())
        by_pattern[pattern].append(image)
    series = [group for group in by_pattern.values() if len(group) >= MIN_SPAN_FRAMES]
    if sum(map(len, series)) > len(images) / 2:
        return series
    if named_by_user or len(images) >= MIN_SPAN_FRAMES:
        return [images]
    return []


def _make_sequence(folder: Path, images: list[Path]) -> ImageSequence:
    """Time `images` by a timestamp file if there is one, or else by times or frame numbers in their names."""
    timestamps = [time_in_name(image) for image in images]
    if None not in timestamps:
        images = sorted(images, key=lambda image: time_in_name(image) or 0)
        timestamps = [time_in_name(image) for image in images]
    timestamps = _find_timestamps(folder, len(images)) or timestamps
    path = folder if len(images) > 1 else images[0]
    if are_camera_times(timestamps):
        return ImageSequence(path, images, frame_times(timestamps))
    return ImageSequence(path, images, frame_numbers(images) / ASSUMED_FPS, assumed_fps=ASSUMED_FPS)


def _find_timestamps(folder: Path, image_count: int) -> list[float | None] | None:
    """Return the times in a file in or beside `folder` that has one timestamp for each image, as KITTI has."""
    for parent, name in product((folder, folder.parent), _TIMESTAMP_FILES):
        file = parent / name
        if file.is_file() and (times := read_timestamps(file, image_count)) is not None:
            return list(times.tolist())
    return None
