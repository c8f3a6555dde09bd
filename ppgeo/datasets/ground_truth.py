"""Reads the ground truth that depth and odometry are scored against: depth maps, KITTI lidar scans and camera poses."""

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
from ppgeo.datasets.footage.sequence import has_image_suffix, is_depth_map
from ppgeo.datasets.tables.table import read_table
from ppgeo.imaging.arrays import Array
from ppgeo.imaging.images import check_size, decode_file

DEPTH_PNG_SCALE = 256
"""The value of one metre in a 16-bit depth PNG, as in KITTI."""
_KITTI_CAMERA_NUMBERS = {"l": 2, "r": 3}
"""KITTI's left and right colour cameras."""

_ImagesByFolder = dict[Path, dict[str, Path]]
"""For each folder, its image files by their stems."""


@dataclass(frozen=True)
class DepthTruth:
    """A recording with the true depth of some of its images."""

    footage: Footage
    pairs: list[tuple[Path, Path]]
    """Each image that has ground truth, and the file that holds it."""
    read: Callable[[Path], Array]
    """Reads such a file as depth in metres, with 0 where it is unknown, shape (H, W)."""


def find_depth_maps(folder: Path) -> list[DepthTruth]:
    """Pair each folder of 16-bit depth PNGs under `folder` with the nearest folder of images of the same names."""
    if not folder.is_dir():
        return []
    depth_folders, image_folders = _index_folders(folder)
    found = []
    for depth_folder, depth_maps in depth_folders.items():
        matching = [other for other, images in image_folders.items() if images.keys() & depth_maps.keys()]
        require(matching, f"{depth_folder}: no images under {folder} have the names of these depth maps")
        nearest = max(matching, key=lambda other: len(set(other.parts) & set(depth_folder.parts)))
        pairs = [(image, depth_maps[stem]) for stem, image in image_folders[nearest].items() if stem in depth_maps]
        found.append(DepthTruth(open_footage(nearest), pairs, _read_depth_png))
    return found


def _index_folders(root: Path) -> tuple[_ImagesByFolder, _ImagesByFolder]:
    """Return the folders of depth maps and the folders of camera images, each judged by its first file."""
    depth_folders: _ImagesByFolder = {}
    image_folders: _ImagesByFolder = {}
    for folder, files in walk(root):
        images = {file.stem: file for file in files if has_image_suffix(file)}
        if not images:
            continue
        first_image = next(iter(images.values()))
        if is_depth_map(first_image, anywhere=True):
            depth_folders[folder] = images
        else:
            image_folders[folder] = images
    return depth_folders, image_folders


def _read_depth_png(path: Path) -> Array:
    values = decode_file(path, cv2.IMREAD_UNCHANGED)
    if values is None or values.dtype != np.uint16 or values.ndim != 2:
        raise UserError(f"{path}: is not a 16-bit depth PNG")
    return values / DEPTH_PNG_SCALE


def read_kitti_split(root: Path, split: Path) -> list[DepthTruth]:
    """Return the lidar ground truth for a list of KITTI frames, with one entry for each drive and camera.

    Args:
        root: The raw KITTI data, with a folder for each day.
        split: A file with lines such as `2011_09_26/2011_09_26_drive_0002_sync 69 l`: the drive, the frame's number,
            and `l` or `r` for the camera.
    """
    found = []
    for (drive, camera), stems in _parse_split(root, split).items():
        footage = open_footage(drive / f"image_0{camera}" / "data")
        images = {file.stem: file for file in footage.files()}
        missing = set(stems) - images.keys()
        if missing:
            raise UserError(f"{footage.path}: has no frame {min(missing)}")
        scan_folder = drive / "velodyne_points" / "data"
        pairs = [(images[stem], existing_path(scan_folder / f"{stem}.bin")) for stem in stems]
        found.append(DepthTruth(footage, pairs, _LidarProjector(drive.parent, camera)))
    return found


def _parse_split(root: Path, split: Path) -> dict[tuple[Path, int], list[str]]:
    """Return the file stems of the listed frames, by drive folder and camera number."""
    stems = defaultdict(list)
    for row in read_table(existing_path(split)).rows():
        require(
            len(row) == 3 and row[1].isdecimal() and row[2] in _KITTI_CAMERA_NUMBERS,
            f"{split}: '{' '.join(row)}' is not FOLDER NUMBER l",
        )
        drive, frame_number, side = row
        stems[root / drive, _KITTI_CAMERA_NUMBERS[side]].append(f"{int(frame_number):010}")
    require(stems, f"{split}: lists no frames")
    return stems


class _LidarProjector:
    """Turns KITTI's Velodyne scans into sparse depth maps for one rectified camera, by one day's calibration."""

    def __init__(self, day_folder: Path, camera: int) -> None:
        camera_file = day_folder / "calib_cam_to_cam.txt"
        cameras = _read_calibration(camera_file)
        lidar = _read_calibration(day_folder / "calib_velo_to_cam.txt")
        with serialization.reading(camera_file):
            rectified_from_camera = cameras["R_rect_00"].reshape(3, 3)
            camera_from_lidar = np.column_stack([lidar["R"].reshape(3, 3), lidar["T"]])
            rectified_from_lidar = np.vstack([rectified_from_camera @ camera_from_lidar, (0, 0, 0, 1)])
            image_from_rectified = cameras[f"P_rect_0{camera}"].reshape(3, 4)
            self.image_from_lidar = image_from_rectified @ rectified_from_lidar
            self.width, self.height = cameras["S_rect_02"].astype(int)
        check_size((self.height, self.width), camera_file)

    def __call__(self, path: Path) -> Array:
        """Return the depth in metres of the nearest point in each pixel, or 0 if it has none, shape (H, W)."""
        with serialization.reading(path):
            points = np.fromfile(path, np.float32).reshape(-1, 4)  # Forward, left, up and reflectance.
        points = points[points[:, 0] > 0]
        points[:, 3] = 1  # Homogeneous coordinates.
        projected = points @ self.image_from_lidar.T
        # As in the published evaluations: pixels count from one, and depth is along the lidar's forward axis.
        pixels = np.round(projected[:, :2] / projected[:, 2:]) - 1
        x, y = pixels.T
        in_image = (x >= 0) & (y >= 0) & (x < self.width) & (y < self.height)
        rows = y[in_image].astype(int)
        columns = x[in_image].astype(int)
        depth = np.full((self.height, self.width), np.inf)
        np.minimum.at(depth, (rows, columns), points[in_image, 0])
        return np.where(np.isfinite(depth), depth, 0)


def _read_calibration(path: Path) -> dict[str, Array]:
    """Read a KITTI calibration file, whose lines are a name, a colon and a flattened matrix."""
    lines = existing_path(path).read_text(errors="replace").splitlines()
    matrices = {}
    with serialization.reading(path):
        for line in lines:
            name, _, values = line.partition(":")
            if name != "calib_time":
                matrices[name] = np.array(values.split(), float)
    return matrices


def find_poses(folder: Path) -> Path | None:
    """Return a sequence's file of true poses: `poses.txt` in `folder`, or KITTI's `../../poses/<folder>.txt`."""
    sequence = folder.absolute()
    kitti_file = sequence.parent.parent / "poses" / f"{sequence.name}.txt"
    for file in (folder / "poses.txt", kitti_file):
        if file.is_file():
            return file
    return None


def read_poses(path: Path) -> Array:
    """Read camera poses in KITTI's format, in which each row is a flattened 3x4 matrix. Rows of text are skipped.

    Returns:
        The `world_from_camera` transforms, with translations in metres, shape (N, 4, 4).
    """
    table = read_table(path)
    rows = []
    for cells in table.rows():
        numbers = table.numbers([cell for cell in cells if cell])
        if np.isfinite(numbers).any():
            rows.append(numbers)
    require(
        rows and all(len(row) == 12 and np.isfinite(row).all() for row in rows),
        f"{path}: each row must hold the 12 numbers of a 3x4 pose",
    )
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    poses[:, :3] = np.reshape(rows, (-1, 3, 4))
    require(np.allclose(np.linalg.det(poses), 1, atol=0.05), f"{path}: its rows are not rigid poses")
    return poses
