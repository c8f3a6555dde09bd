"""Finds the files that belong to a log, reading each folder once however many logs it holds."""

from collections import defaultdict
from itertools import chain
from pathlib import Path, PureWindowsPath

from ppgeo.core.files import visible
from ppgeo.datasets.footage.sequence import has_image_suffix
from ppgeo.datasets.logs.pairing import pair_by_similar_names

_MAX_FILE_NAME_LENGTH = 255


class Listing:
    """A cache of what folders hold. Make a new one for each search, as it does not notice changes."""

    def __init__(self) -> None:
        self._files_by_stem: dict[Path, dict[str, list[Path]]] = {}
        self._images_by_name: dict[Path, dict[str, Path | None]] = {}
        self._partners: dict[Path, dict[Path, list[Path]]] = {}

    def same_stem(self, file: Path) -> list[Path]:
        """Return `file` and the files beside it that differ only in their suffix."""
        return self._by_stem(file.parent).get(file.stem, [])

    def partners(self, file: Path) -> list[Path]:
        """Return the video that a table may describe, or the tables that may describe a video, under another name."""
        folder = file.parent
        if folder not in self._partners:
            self._partners[folder] = pair_by_similar_names(self._by_stem(folder).values())
        return self._partners[folder].get(file, [])

    def _by_stem(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._files_by_stem:
            by_stem = defaultdict(list)
            for entry in visible(folder.iterdir()):
                by_stem[entry.stem].append(entry)
            self._files_by_stem[folder] = by_stem
        return self._files_by_stem[folder]

    def find_image(self, folder: Path, cell: str) -> Path | None:
        """Return the image that a log refers to, or None if there is no such image.

        Args:
            folder: The folder that the log is in.
            cell: What the log says: a relative path, a path from another computer, a file name or a bare number.
        """
        parts = PureWindowsPath(cell).parts  # Splits at both kinds of slash.
        if not parts or "\0" in cell or len(parts[-1]) > _MAX_FILE_NAME_LENGTH:
            return None
        if folder not in self._images_by_name:
            self._images_by_name[folder] = _index_images(folder)
        name_with_parent = "/".join(parts[-2:])
        for name in (name_with_parent, parts[-1]):
            image = self._images_by_name[folder].get(name.casefold())
            if image is not None:
                return image
        literal_path = folder / cell.replace("\\", "/")
        return literal_path if has_image_suffix(literal_path) and literal_path.is_file() else None


def _index_images(folder: Path) -> dict[str, Path | None]:
    """Map each way to name an image in `folder`, or one level down, to that image. An ambiguous name maps to None."""
    index: dict[str, Path | None] = {}
    for file in chain(folder.glob("*"), folder.glob("*/*")):
        if not has_image_suffix(file) or file.name.startswith("."):
            continue
        without_leading_zeros = file.stem.lstrip("0") or "0"
        names = {f"{file.parent.name}/{file.name}", file.name, file.stem, without_leading_zeros}
        for name in map(str.casefold, names):
            index[name] = None if name in index else file
    return index
