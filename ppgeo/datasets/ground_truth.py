"""Ground truth for geometry: depth maps, KITTI lidar, and camera poses."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ppgeo.core import serialization
from ppgeo.core.errors import UserError, require
from ppgeo.core.files import existing_path, walk
from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.footage.base import Footage
from ppgeo.datasets.footage.sequence import IMAGE_SUFFIXES, is_depth_map
from ppgeo.datasets.tables.table import read_table
from ppgeo.imaging.arrays import Array
from ppgeo.imaging.images import check_size, decode_file

DEPTH_PNG_SCALE = 256


@dataclass(frozen=True)
class DepthTruth:
    footage: Footage
    pairs: list[tuple[Path, Path]]
    """Some of its images, each with the file that holds its truth."""
    read: Callable[[Path], Array]
    """That file as metres (H, W), with 0 where unknown."""


def find_depth_maps(folder: Path) -> list[DepthTruth]:
    """Pairs each folder of 16-bit depth PNGs with the nearest folder of images that have the same names."""
    maps, pictures = dict[Path, dict[str, Path]](), dict[Path, dict[str, Path]]()
    for place, files in walk(folder) if folder.is_dir() else []:
        if images := {file.stem: file for file in files if file.suffix.lower() in IMAGE_SUFFIXES}:
            (maps if is_depth_map(next(iter(images.values())), anywhere=True) else pictures)[place] = images
    found = []
    for place, truths in maps.items():
        matching = [other for other, images in pictures.items() if images.keys() & truths.keys()]
        require(matching, f"{place}: no images under {folder} have the names of these depth maps")
        nearest = max(matching, key=lambda other: len(set(other.parts) & set(place.parts)))
        pairs = [(image, truths[stem]) for stem, image in pictures[nearest].items() if stem in truths]
        found.append(DepthTruth(open_footage(nearest), pairs, _read_depth_png))
    return found


def _read_depth_png(path: Path) -> Array:
    values = decode_file(path, cv2.IMREAD_UNCHANGED)
    if values is None or values.dtype != np.uint16 or values.ndim != 2:
        raise UserError(f"{path}: is not a 16-bit depth PNG")
    return values / DEPTH_PNG_SCALE


def read_kitti_split(root: Path, split: Path) -> list[DepthTruth]:
    """`split` has lines such as `2011_09_26/2011_09_26_drive_0002_sync 69 l`."""
    numbers = defaultdict(list)
    for row in read_table(existing_path(split)).rows():
        require(
            len(row) == 3 and row[1].isdecimal() and row[2] in ("l", "r"),
            f"{split}: '{' '.join(row)}' is not FOLDER NUMBER l",
        )
        numbers[root / row[0], 2 if row[2] == "l" else 3].append(f"{int(row[1]):010}")
    require(numbers, f"{split}: lists no frames")
    found = []
    for (drive, camera), stems in numbers.items():
        footage = open_footage(drive / f"image_0{camera}" / "data")
        images = {file.stem: file for file in footage.files()}
        for stem in sorted(set(stems) - images.keys()):
            raise UserError(f"{footage.path}: has no frame {stem}")
        pairs = [(images[stem], existing_path(drive / "velodyne_points" / "data" / f"{stem}.bin")) for stem in stems]
        found.append(DepthTruth(footage, pairs, _Lidar(drive.parent, camera)))
    return found


class _Lidar:
    """Projects a Velodyne scan into a rectified camera."""

    def __init__(self, day: Path, camera: int) -> None:
        cameras, lidar = (_calibration(day / f"calib_{name}_to_cam.txt") for name in ("cam", "velo"))
        with serialization.reading(day / "calib_cam_to_cam.txt"):
            rectified_from_lidar = cameras["R_rect_00"].reshape(3, 3) @ np.column_stack(
                [lidar["R"].reshape(3, 3), lidar["T"]]
            )
            self.projection = cameras[f"P_rect_0{camera}"].reshape(3, 4) @ np.vstack(
                [rectified_from_lidar, (0, 0, 0, 1)]
            )
            self.width, self.height = cameras["S_rect_02"].astype(int)
        check_size((self.height, self.width), day / "calib_cam_to_cam.txt")

    def __call__(self, path: Path) -> Array:
        with serialization.reading(path):
            points = np.fromfile(path, np.float32).reshape(-1, 4)
        points = points[points[:, 0] > 0]
        points[:, 3] = 1
        projected = points @ self.projection.T
        # As in the published evaluations: pixels count from one, and depth is along the lidar's forward axis.
        x, y = (np.round(projected[:, :2] / projected[:, 2:]) - 1).T
        seen = (x >= 0) & (y >= 0) & (x < self.width) & (y < self.height)
        depth = np.full((self.height, self.width), np.inf)
        np.minimum.at(depth, (y[seen].astype(int), x[seen].astype(int)), points[seen, 0])
        return np.where(np.isfinite(depth), depth, 0)


def _calibration(path: Path) -> dict[str, Array]:
    entries = (line.partition(":") for line in existing_path(path).read_text(errors="replace").splitlines())
    with serialization.reading(path):
        return {key: np.array(values.split(), float) for key, _, values in entries if key != "calib_time"}


def find_poses(folder: Path) -> Path | None:
    """`poses.txt` in `folder`, or where KITTI keeps a sequence's poses."""
    places = (folder / "poses.txt", folder.absolute().parent.parent / "poses" / f"{folder.absolute().name}.txt")
    return next((place for place in places if place.is_file()), None)


def read_poses(path: Path) -> Array:
    """`world_from_camera` (N, 4, 4), from rows of a flattened 3x4 matrix in metres."""
    table = read_table(path)
    rows = [
        numbers for row in table.rows() if np.isfinite(numbers := table.numbers([cell for cell in row if cell])).any()
    ]
    require(
        rows and all(len(row) == 12 and np.isfinite(row).all() for row in rows),
        f"{path}: each row must hold the 12 numbers of a 3x4 pose",
    )
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    poses[:, :3] = np.reshape(rows, (-1, 3, 4))
    require(np.allclose(np.linalg.det(poses), 1, atol=0.05), f"{path}: its rows are not rigid poses")
    return poses
