"""`TableLabels`: the labels that a format has read from a table, before they are matched to frames."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ppgeo.datasets.footage.sequence import ASSUMED_FPS
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.logs.listing import Listing
from ppgeo.datasets.tables.columns import OUTPUTS, STATE_PREFIX
from ppgeo.datasets.tables.header import Sheet
from ppgeo.datasets.tables.units import SPEED, split_unit
from ppgeo.imaging.arrays import Array


@dataclass(frozen=True)
class TableLabels:
    """The labels in the N rows of a table, and what is known about them."""

    sheet: Sheet
    values: dict[str, Array]
    """The steering and any other labels, NaN where unreadable, each of shape (N,)."""
    steering_unit: str | None
    positive_left: bool | None
    fps: float = ASSUMED_FPS
    """The rows a second to assume for a table of images without times."""

    def describe(self, drive: Drive) -> Drive:
        """Return `drive`, which was built from these labels, with the table's path, headings and units."""
        sheet = self.sheet
        left_out = self.values.keys() - drive.labels.keys()
        columns = {role: sheet.heading(role) for role in sheet.roles if role not in left_out and any(sheet.cells(role))}
        if "steering" not in columns:
            columns["steering"] = f"{sheet.heading('right_wheel')} - {sheet.heading('left_wheel')}"
        _, speed_unit = split_unit(columns.get("speed", ""), SPEED)
        return replace(
            drive,
            table=sheet.path,
            columns=columns,
            steering_unit=self.steering_unit,
            speed_unit=SPEED.sizes.get(speed_unit),
        )


def read_label_columns(sheet: Sheet) -> dict[str, Array]:
    """Return the output and state columns as numbers."""
    return {role: sheet.numbers(role) for role in sheet.roles if role in OUTPUTS or role.startswith(STATE_PREFIX)}


def has_frame_numbers(sheet: Sheet) -> bool:
    """Return whether the table has a frame column that numbers frames: in ROS, `frame_id` names a sensor."""
    if "frame" not in sheet.roles:
        return False
    numbers = sheet.numbers("frame")
    return len(np.unique(numbers[np.isfinite(numbers)])) > 1


def record_numbers(sheet: Sheet) -> Array:
    """Return the frame column, or else the position of each row from 0, shape (N,)."""
    return sheet.numbers("frame") if has_frame_numbers(sheet) else sheet.row_numbers()


def find_images(sheet: Sheet, role: str, listing: Listing) -> list[Path | None]:
    """Return the image that each cell of a column names, or None where there is no such file."""
    folder = sheet.path.parent
    return [listing.find_image(folder, cell) for cell in sheet.cells(role)]
