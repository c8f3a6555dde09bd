"""Makes several drives fit to be used together: in the same units, and with one label for each frame."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.datasets.footage.sequence import ImageSequence
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.tables.units import STEERING
from ppgeo.imaging.arrays import Array

log = logging.getLogger(__name__)
_RADIAN_UNITS = {"deg": "rad", "deg/s": "rad/s"}
"""The unit that each steering unit is converted to, when the logs differ."""
_LABEL_TOLERANCE = 1e-3
"""Two steering labels are the same if they differ by less than this fraction of the largest, as rounded ones do."""


def to_common_units(drives: Sequence[Drive]) -> list[Drive]:
    """Convert the steering to radians, and the speed to m/s, if the logs state different units for them.

    A log that states no unit is left as it is, and so are logs that agree.

    Raises:
        UserError: If the steering is of different kinds, such as an angle and a yaw rate.
    """
    by_unit = {drive.steering_unit: drive for drive in drives if drive.steering_unit}
    by_kind = {_RADIAN_UNITS.get(unit, unit): drive for unit, drive in by_unit.items()}
    if len(by_kind) > 1:
        first, second, *_ = by_kind.values()
        raise UserError(
            f"{first.name}: its steering is {_describe(first)}, but that of {second.name} is {_describe(second)}; "
            "they cannot be converted, so use them apart"
        )
    if len(by_unit) > 1:
        drives = [_with_steering_in_radians(drive) for drive in drives]
    if len({round(drive.speed_unit, 9) for drive in drives if drive.speed_unit}) > 1:
        drives = [_with_speed_in_metres_per_second(drive) for drive in drives]
    return list(drives)


def in_policy_unit(drive: Drive, unit: str | None) -> Drive:
    """Return `drive` with its steering in a trained policy's `unit`. If either unit is unknown, nothing changes.

    Raises:
        UserError: If the steering is of another kind than the policy's.
    """
    if unit is None or drive.steering_unit in (None, unit):
        return drive
    require(
        unit == _RADIAN_UNITS.get(drive.steering_unit or "") or drive.steering_unit == _RADIAN_UNITS.get(unit),
        f"{drive.name}: its steering is {_describe(drive)}, but the policy's is in '{unit}'; they cannot be compared",
    )
    convert = np.degrees if unit in _RADIAN_UNITS else np.radians
    return replace(drive, labels=drive.labels | {"steering": convert(drive.labels["steering"])}, steering_unit=unit)


def _describe(drive: Drive) -> str:
    """Return the kind and the unit of a drive's steering, and where in the log it is."""
    unit = drive.steering_unit or ""
    description = f"'{unit}'"
    if unit.removesuffix("/s") in STEERING.sizes:
        description = f"a yaw rate in {unit}" if unit.endswith("/s") else f"an angle in {unit}"
    column = drive.columns.get("steering")
    return f"{description} ({column})" if column else description


def _with_steering_in_radians(drive: Drive) -> Drive:
    if drive.steering_unit not in _RADIAN_UNITS:
        return drive
    unit = _RADIAN_UNITS[drive.steering_unit]
    log.warning("%s: converted its steering from %s to %s, as in the other logs", drive.name, drive.steering_unit, unit)
    return replace(drive, labels=drive.labels | {"steering": np.radians(drive.labels["steering"])}, steering_unit=unit)


def _with_speed_in_metres_per_second(drive: Drive) -> Drive:
    if drive.speed_unit is None or drive.speed_unit == 1:
        return drive
    log.warning("%s: converted its speed to m/s, as the logs state different units", drive.name)
    return replace(drive, labels=drive.labels | {"speed": drive.labels["speed"] * drive.speed_unit}, speed_unit=1.0)


def without_repeats(drives: Sequence[Drive]) -> list[Drive]:
    """Keep one of the drives that have the same footage, which would otherwise land on both sides of a split.

    Raises:
        UserError: If two logs give the same frame different steering, as a table and an old copy of it may.
    """
    by_fingerprint: dict[str, Drive] = {}
    for drive in drives:
        fingerprint = drive.footage.fingerprint()
        if earlier := by_fingerprint.get(fingerprint):
            earlier_steering = earlier.labels_at(drive.times, ["steering"])[:, 0]
            _require_same_steering(earlier, drive, earlier_steering)
        by_fingerprint[fingerprint] = drive
    distinct = list(by_fingerprint.values())
    _check_shared_images([drive for drive in distinct if drive.table and isinstance(drive.footage, ImageSequence)])
    return distinct


def _check_shared_images(drives: Sequence[Drive]) -> None:
    """Compare the steering of the tables that name some of the same image files."""
    if len(drives) < 2:
        return
    first_labels: dict[Path, tuple[int, float]] = {}  # The first drive to name each image, and its steering.
    for number, drive in enumerate(drives):
        images = [image.absolute() for image in drive.footage.files()]
        owners, steering = np.array([first_labels.get(image, (-1, np.nan)) for image in images]).T
        for owner in np.unique(owners[owners >= 0]):
            _require_same_steering(drives[int(owner)], drive, np.where(owners == owner, steering, np.nan))
        for image, value in zip(images, drive.labels["steering"].tolist(), strict=True):
            first_labels.setdefault(image, (number, value))


def _require_same_steering(earlier: Drive, drive: Drive, earlier_steering: Array) -> None:
    """Refuse two logs unless `earlier_steering`, shape (M,), is NaN or the same for each record of `drive`."""
    steering = drive.labels["steering"]
    differs = np.abs(earlier_steering - steering) > _LABEL_TOLERANCE * np.abs(steering).max()
    require(
        not differs.any(),
        f"{earlier.table or earlier.name} and {drive.table or drive.name}: give the same frames different steering; "
        "name the one to use",
    )
