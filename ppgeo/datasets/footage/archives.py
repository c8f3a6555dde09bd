"""Logs that arrive packed, as Donkey tubs often do."""

import atexit
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

from ppgeo.core.errors import UserError, first_line, require

MAX_UNPACKED_BYTES = 20 << 30


def unpacked(path: Path) -> Path:
    """For an archive, a temporary folder with its content that lasts as long as the process; else `path`."""
    if not (path.is_file() and path.name.lower().endswith((".tar", ".tar.gz", ".tgz", ".zip"))):
        return path
    scratch = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    folder, too_large = Path(scratch) / path.name, f"{path}: unpacks to over the limit of 20 GiB; unpack it yourself"
    folder.mkdir()
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as packed:
                require(sum(member.file_size for member in packed.infolist()) <= MAX_UNPACKED_BYTES, too_large)
                packed.extractall(folder)
        else:
            with tarfile.open(path) as archive:
                for member in archive:
                    require(member.offset + member.size <= MAX_UNPACKED_BYTES, too_large)
                    archive.extract(member, folder, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path}: cannot be unpacked ({first_line(error)})") from error
    return folder
