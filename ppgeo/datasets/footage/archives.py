"""Unpacks logs that arrive as a tar or zip archive, as Donkey Car logs often do."""

import atexit
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

from ppgeo.core.errors import UserError, first_line, require

ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".zip")
MAX_UNPACKED_BYTES = 20 << 30
"""The most that an archive may unpack to: 20 GiB."""


def unpack_if_archive(path: Path) -> Path:
    """Unpack an archive into a temporary folder, which is deleted when the process exits.

    Returns:
        That folder, or `path` itself if it is not an archive.
    """
    if not (path.is_file() and path.name.lower().endswith(ARCHIVE_SUFFIXES)):
        return path
    temporary = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    folder = Path(temporary) / path.name
    folder.mkdir()
    try:
        _extract(path, folder)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path}: cannot be unpacked ({first_line(error)})") from error
    return folder


def _extract(path: Path, folder: Path) -> None:
    too_large = f"{path}: unpacks to over the limit of 20 GiB; unpack it yourself"
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zip_file:
            total_bytes = sum(member.file_size for member in zip_file.infolist())
            require(total_bytes <= MAX_UNPACKED_BYTES, too_large)
            zip_file.extractall(folder)
    else:
        with tarfile.open(path) as tar_file:
            for member in tar_file:
                require(member.offset + member.size <= MAX_UNPACKED_BYTES, too_large)
                tar_file.extract(member, folder, filter="data")
