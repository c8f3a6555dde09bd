"""Finds the files that belong to a log, reading each folder once however many logs it holds."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath

from ppgeo.core.files import visible
from ppgeo.datasets.footage.sequence import IMAGE_SUFFIXES


class Listing:
    """Remembers what folders hold. Make a new one for each search, as it does not notice changes."""

    def __init__(self) -> None:
        self._by_stem: dict[Path, dict[str, list[Path]]] = {}
        self._images: dict[Path, dict[str, Path | None]] = {}

    def same_stem(self, file: Path) -> list[Path]:
        """Return `file` and the files beside it that differ only in their suffix."""
        if file.parent not in self._by_stem:
            by_stem = defaultdict(list)
            for entry in visible(file.parent.iterdir()):
                by_stem[entry.stem].append(entry)
            self._by_stem[file.parent] = by_stem
        return self._by_stem[file.parent].get(file.stem, [])

    def find_image(self, folder: Path, cell: str) -> Path | None:
        """Return the image that a table in `folder` names, even by a path from another computer or a bare number."""
        parts = PureWindowsPath(cell).parts
        if not parts or "\0" in cell or len(parts[-1]) > 255:
            return None
        if folder not in self._images:
            self._images[folder] = _images_by_name(folder)
        for key in ("/".join(parts[-2:]), parts[-1]):
            if found := self._images[folder].get(key.casefold()):
                return found
        direct = folder / cell.replace("\\", "/")
        return direct if direct.suffix.lower() in IMAGE_SUFFIXES and direct.is_file() else None


def _images_by_name(folder: Path) -> dict[str, Path | None]:
    """Map each way to name an image in `folder`, or one level down, to that image."""
    known: dict[str, Path | None] = {}
    files = (file for pattern in ("*", "*/*") for file in folder.glob(pattern))
    for file in (file for file in files if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")):
        keys = {f"{file.parent.name}/{file.name}", file.name, file.stem, file.stem.lstrip("0") or "0"}
        for key in map(str.casefold, keys):
            known[key] = None if key in known else file  # A name used twice tells nothing.
    return known
