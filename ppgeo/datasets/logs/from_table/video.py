"""Builds a drive from a video and a table of its labels."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ppgeo.datasets.footage.base import Footage, Frame
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.logs.depth import read_depth_files
from ppgeo.datasets.logs.drive import Drive, drive_from_footage
from ppgeo.datasets.logs.from_table.labels import TableLabels, find_images, record_numbers
from ppgeo.datasets.logs.from_table.timing import time_rows
from ppgeo.datasets.logs.listing import Listing


class RetimedVideo(Footage):
    """A video that was recorded at another frame rate than it is played at.

    Args:
        video: The file.
        stretch: The true seconds in one second of the file.
    """

    def __init__(self, video: Video, stretch: float) -> None:
        super().__init__(video.path, video.name)
        self.video = video
        self.stretch = stretch

    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]:
        """Decode the frames, and give them their true times."""
        for frame in self.video.frames(fps and fps * self.stretch, width):
            yield Frame(frame.time * self.stretch, frame.image)
        self.damaged = self.video.damaged


def read_video_log(labels: TableLabels, path: Path, listing: Listing) -> Drive:
    """Build the drive of a video. Its table needs a time column, a frame column, or one row for each frame.

    Args:
        labels: The table.
        path: The video that it describes.
        listing: Finds the depth images that the table names, if it names any.
    """
    sheet = labels.sheet
    video = Video(path)
    timing = time_rows(sheet, video)
    footage = video if timing.stretch == 1 else RetimedVideo(video, timing.stretch)
    times = timing.seconds * timing.stretch
    numbers = record_numbers(sheet)
    drive = drive_from_footage(
        footage, str(sheet.path), times, labels.values, sheet.skipped, labels.positive_left, numbers
    )
    drive = replace(labels.describe(drive), guessed_shift=timing.guessed_shift)

    def read_depth() -> Iterator[Frame]:
        return read_depth_files(find_images(sheet, "depth", listing), times)

    return replace(drive, depth=read_depth) if "depth" in sheet.roles else drive
