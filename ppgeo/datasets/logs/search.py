"""What a log format's `find` function is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.logs.listing import Listing


@dataclass(frozen=True)
class Search:
    """The files among which to look for logs."""

    path: Path
    """The file or folder that the user named."""
    folders: dict[Path, list[Path]]
    """Each folder at or under `path`, with those of its files that no earlier format has claimed. If `path` is a file,
    this holds only its folder, with the files that differ from it in no more than their suffix, and for a
    video the tables of a similar name."""
    columns: Mapping[str, str]
    """The user's column or topic name for some roles."""
    listing: Listing
    """Finds the images that a log names."""


class Candidate(NamedTuple):
    """Something that may be a log. It has not been read yet."""

    files: Sequence[Path]
    """The files that it claims, at least one. Later formats do not see them."""
    read: Callable[[], Drive]
    """Reads it, or raises a `UserError`."""
    has_image_files: bool = True
    """Whether each frame is a file, as opposed to part of a video or a bag."""
