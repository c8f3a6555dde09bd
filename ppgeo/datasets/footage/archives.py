"""Unpacks footage and logs that arrive as a tar or zip archive into temporary folders.

Most archives, such as a Donkey Car log, are unpacked whole. A WebDataset tar of videos is unpacked one video at a time,
as a dataset may be far larger than the free disk.
"""

import shutil
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path, PurePosixPath

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.files import visible
from ppgeo.datasets.footage.video import Video, has_video_suffix

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
ARCHIVE_SUFFIXES = (*TAR_SUFFIXES, ".zip")
MAX_UNPACKED_BYTES = 20 << 30
"""The most that an archive may unpack to: 20 GiB."""
MAX_SAMPLE_FILE_BYTES = 512 << 20
"""webdataset holds a whole file in memory, so a tar with a larger one is unpacked like any other archive."""
_METADATA_SUFFIXES = {"", ".json", ".txt", ".md", ".csv", ".parquet"}
"""A dataset may hold such files beside its videos, or in place of one that could not be downloaded."""
_DAMAGE_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError)


class TemporaryFolder:
    """A new folder, `path`, which is deleted once nothing refers to this object, or else when the process exits."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


_kept_until_exit: list[TemporaryFolder] = []


def is_archive(path: Path) -> bool:
    """Return whether `path` is a file that is named like an archive."""
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


def unpack(archive: Path, storage: TemporaryFolder) -> Path:
    """Unpack a whole archive into `storage`, and return the folder that holds its files, which has its name."""
    folder = storage.path / archive.name
    folder.mkdir()
    too_large = f"{archive}: unpacks to over the limit of 20 GiB; unpack it yourself"
    with _reporting_damage(archive):
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zip_file:
                total_bytes = sum(member.file_size for member in zip_file.infolist())
                require(total_bytes <= MAX_UNPACKED_BYTES, too_large)
                zip_file.extractall(folder)
        else:
            with tarfile.open(archive) as tar_file:
                for member in tar_file:
                    require(member.offset + member.size <= MAX_UNPACKED_BYTES, too_large)
                    tar_file.extract(member, folder, filter="data")
    return folder


def unpack_if_archive(path: Path) -> Path:
    """Unpack an archive into a temporary folder, which is deleted when the process exits.

    Returns:
        That folder, or `path` itself if it is not an archive.
    """
    if not is_archive(path):
        return path
    storage = TemporaryFolder()
    _kept_until_exit.append(storage)
    return unpack(path, storage)


def is_video_dataset(path: Path) -> bool:
    """Return whether `path` is a WebDataset tar of videos, judged by the names and sizes of its files.

    In a WebDataset, neighbouring files whose names agree up to the first dot are one sample. Each sample must have a
    video, or else nothing but metadata. A tar that is cut off is judged by the files before the cut.
    """
    if not path.name.lower().endswith(TAR_SUFFIXES):
        return False
    has_video = False
    with suppress(OSError, *_DAMAGE_ERRORS), tarfile.open(path) as tar_file:
        members = (member for member in tar_file if member.isfile() and _is_visible(member.name))
        for _, sample in groupby(members, key=_sample_key):
            files = []
            for member in sample:
                file = Path(member.name)
                if member.size > MAX_SAMPLE_FILE_BYTES:
                    return False
                has_video |= has_video_suffix(file)
                files.append(file)
            is_only_metadata = all(file.suffix.lower() in _METADATA_SUFFIXES for file in files)
            if not (is_only_metadata or any(map(has_video_suffix, files))):
                return False
    return has_video


def dataset_videos(tar: Path) -> Iterator[Video]:
    """Yield the videos of a WebDataset tar, each in a temporary file that lasts as long as the `Video` does."""
    from webdataset.tariterators import tar_file_iterator  # It imports torch.

    def is_video(name: str) -> bool:
        return has_video_suffix(Path(name)) and _is_visible(name)

    # webdataset gets an open file, never a path: it would run one that starts with `pipe:`, and download a URL.
    with _reporting_damage(tar), tar.open("rb") as stream:
        for member in tar_file_iterator(stream, select_files=is_video):
            storage = TemporaryFolder()
            file = storage.path / f"video{Path(member['fname']).suffix}"
            file.write_bytes(member.pop("data"))
            video = Video(file, name=f"{tar}/{PurePosixPath(member['fname'])}")
            video.storage = storage
            yield video


def _sample_key(member: tarfile.TarInfo) -> tuple[str, str]:
    folder, _, name = member.name.rpartition("/")
    return folder, name.partition(".")[0]


def _is_visible(member_name: str) -> bool:
    parts = [Path(part) for part in PurePosixPath(member_name).parts]
    return visible(parts) == parts


@contextmanager
def _reporting_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE_ERRORS as error:
        cause, _, _ = first_line(error).partition(" @ ")  # webdataset appends a description of the open file.
        raise UserError(f"{archive}: cannot be unpacked ({cause})") from error
