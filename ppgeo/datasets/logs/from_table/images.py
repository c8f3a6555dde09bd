"""Builds a drive from a table that names an image in each row."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ppgeo.datasets.footage.sequence import time_in_name
from ppgeo.datasets.logs.drive import Drive, NotALog, drive_from_images
from ppgeo.datasets.logs.from_table.labels import TableLabels, find_images, record_numbers
from ppgeo.datasets.logs.listing import Listing
from ppgeo.datasets.tables.clock import is_out_of_order, read_clock, to_seconds
from ppgeo.imaging.arrays import Array

SIDE_CAMERAS = ("left", "right")


def read_image_log(labels: TableLabels, listing: Listing) -> Drive:
    """Build the drive of a table whose image column, or else its frame column, names the images."""
    sheet = labels.sheet
    image_role = "image" if "image" in sheet.roles else "frame"
    if image_role not in sheet.roles:
        raise NotALog(
            f"{sheet.path}: has no video of the same name beside it, and no image column; "
            "name one with --columns image=NAME"
        )
    images = find_images(sheet, image_role, listing)
    return drive_from_rows(labels, images, _front_camera_rows(images), listing)


def drive_from_rows(
    labels: TableLabels, images: Sequence[Path | None], rows: Array, listing: Listing, name: str | None = None
) -> Drive:
    """Build a drive from some of a table's N rows. Without a time column, the images' names may give the times.

    Args:
        labels: The table.
        images: The front image of each of the N rows, or None.
        rows: The indices of the rows that make up the drive.
        listing: Finds the side cameras' and the depth sensor's images.
        name: What messages call the drive, if the table holds several.
    """
    sheet = labels.sheet
    if "time" in sheet.roles:
        timestamps = to_seconds(read_clock(sheet))
    else:
        timestamps = np.array([time_in_name(image) if image else None for image in images], float)
    if is_out_of_order(timestamps[rows]):
        rows = rows[np.argsort(timestamps[rows], kind="stable")]

    def images_in_order(role: str) -> list[Path | None]:
        files = find_images(sheet, role, listing)
        return [files[row] for row in rows]

    numbers = record_numbers(sheet)
    drive = drive_from_images(
        sheet.path,
        images=[images[row] for row in rows],
        timestamps=timestamps[rows].tolist(),
        labels={key: values[rows] for key, values in labels.values.items()},
        skipped=sheet.skipped.copy(),
        positive_left=labels.positive_left,
        fps=labels.fps,
        sides={side: images_in_order(side) for side in SIDE_CAMERAS if side in sheet.roles},
        depths=images_in_order("depth") if "depth" in sheet.roles else None,
        numbers=numbers[rows],
        name=name,
    )
    return labels.describe(drive)


def _front_camera_rows(images: Sequence[Path | None]) -> Array:
    """Return the indices of all rows but those of other cameras, which some tables list in turn, each in its folder."""
    folders = dict.fromkeys(image.parent for image in images if image)  # Distinct, in order.
    centre = next((folder for folder in folders if folder.name.lower() in ("center", "centre")), None)
    if centre is None:
        return np.arange(len(images))
    return np.array([row for row, image in enumerate(images) if image is None or image.parent == centre], int)
