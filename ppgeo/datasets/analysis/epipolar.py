"""The camera's rotation and heading between two frames, from their tracks alone.

A free essential matrix confuses yaw with sideways travel when the view is narrow. A vehicle
travels roughly where it points, so the fit here is pulled towards that.
"""

from dataclasses import dataclass

import numpy as np

from ppgeo.imaging.arrays import Array, Size
from ppgeo.imaging.camera import Camera

INLIER_PIXELS = 1.0
HEADING_SPREAD = 0.01
"""How far the point of travel strays from its usual place on a straight, in image widths."""
_ROBUST_SCALES = (6.0, 4.0, 2.5, 1.5, 1.0, 0.7, 0.5, 0.5)


@dataclass(frozen=True)
class PairMotion:
    """Results for P frame pairs of N tracks. Lengths are tracking pixels; unused tracks are NaN."""

    rotation: Array
    """(P, 3) axis-angle of `second_from_first`, radians."""
    heading: Array
    """(P, 2) x/z and y/z of the direction of travel, half way between the frames."""
    residual: Array
    """(P, N) distance of each track from its epipolar line."""
    expansion: Array
    """(P, N) each track's flow away from the point of travel, with rotation removed."""
    guide: Array
    """(P, 5) rx, ry, rz, then x/z and y/z of the translation. All but rz are given as the shift they
    cause in the image, in widths, which holds whatever the true focal length turns out to be."""

    @property
    def confidence(self) -> Array:
        """(P,) from 0 to 1."""
        return np.asarray(np.clip((self.inliers.sum(axis=1) - 10) / 40, 0, 1))

    def static(self, tracks: Array) -> Array:
        """`tracks` (P, N, 4) without those on other traffic: off their epipolar line, or moving inwards."""
        keep = (np.abs(self.residual) < 1.5 * INLIER_PIXELS) & (self.expansion > -0.5)
        return np.where(keep[..., None], tracks, np.float32("nan"))

    @property
    def inliers(self) -> Array:
        return np.asarray(np.abs(self.residual) < INLIER_PIXELS)


def solve_motion(
    tracks: Array,
    camera: Camera,
    size: Size,
    heading_spread: float = HEADING_SPREAD,
    usual_heading: tuple[float, float] = (0.0, 0.0),
) -> PairMotion:
    """Robust Gauss-Newton on `tracks` (P, N, 4), found in images of `size`.

    `usual_heading` is x/z and y/z of the direction of travel on a straight road, which the fit is pulled towards.
    """
    valid = np.isfinite(tracks[..., 0])
    first, second = (np.nan_to_num(camera.rays(points)) for points in (tracks[..., :2], tracks[..., 2:]))
    pixels, spread = camera.fx * size[1], heading_spread / camera.fx
    shift = masked_quantile(np.moveaxis(second - first, -1, 0), valid, 0.5)
    # Rotation, then the epipole's offset from where an arc of that rotation puts it.
    prior = np.array([0, 0, 0, *usual_heading], float)
    state = np.tile(prior, (len(tracks), 1))
    state[:, 0], state[:, 1] = -0.5 * shift[1], shift[0]
    for scale in _ROBUST_SCALES:
        residual, _, jacobian = _linearise(first, second, state)
        weight = valid * (pixels / scale) ** 2 / (1 + (residual * pixels / scale) ** 2) ** 2
        stiffness = np.full_like(state, 1 / 0.5**2)
        stiffness[:, 3:] = 1 / spread**2
        # A camera ahead of the rear axle swings sideways in a turn.
        stiffness[:, 3] = 1 / (spread**2 + (1.5 * state[:, 1]) ** 2)
        weighted = (jacobian * weight[..., None]).transpose(0, 2, 1)
        normal = weighted @ jacobian + stiffness[..., None] * np.eye(5)
        pull = stiffness * (state - prior)
        state -= np.linalg.solve(normal, weighted @ residual[..., None] + pull[..., None])[..., 0]
    residual, expansion, _ = _linearise(first, second, state)
    unit = np.where(valid, pixels, np.nan)
    across, down = camera.fx, camera.fy * size[0] / size[1]
    guide = np.hstack([state[:, :3], _epipole(state)]) * (down, across, 1, across, down)
    return PairMotion(state[:, :3], state[:, 3:], residual * unit, expansion * unit, guide)


def _epipole(state: Array) -> Array:
    return np.asarray(state[:, 3:] + state[:, 1::-1] * (0.5, -0.5))


def _linearise(first: Array, second: Array, state: Array) -> tuple[Array, Array, Array]:
    """Flow across and along the epipolar lines (P, N), and the Jacobian (P, N, 5) of the former."""
    rays = np.concatenate([first, np.ones_like(first[..., :1])], axis=-1)
    turned = rays @ rotation_matrices(state[:, :3]).transpose(0, 2, 1)
    x, y = turned[..., 0] / turned[..., 2], turned[..., 1] / turned[..., 2]
    flow_x, flow_y = second[..., 0] - x, second[..., 1] - y
    epipole = _epipole(state)
    out_x, out_y = x + flow_x / 2 - epipole[:, :1], y + flow_y / 2 - epipole[:, 1:]
    distance = np.sqrt(out_x**2 + out_y**2 + 1e-4)
    out_x, out_y = out_x / distance, out_y / distance
    across, along = out_x * flow_y - out_y * flow_x, out_x * flow_x + out_y * flow_y
    by_epipole_x, by_epipole_y = -along * out_y / distance, along * out_x / distance
    by_rotation = [
        out_x * (1 + y * y) - out_y * x * y - by_epipole_y / 2,
        out_y * (1 + x * x) - out_x * x * y + by_epipole_x / 2,
        -out_x * x - out_y * y,
    ]
    return across, along, np.stack([*by_rotation, by_epipole_x, by_epipole_y], axis=-1)


def rotation_matrices(axis_angle: Array) -> Array:
    """(P, 3) to (P, 3, 3)."""
    angle = np.linalg.norm(axis_angle, axis=-1)[:, None, None]
    skew = np.cross(np.eye(3), axis_angle[:, None, :])
    return np.asarray(np.eye(3) + np.sinc(angle / np.pi) * skew + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * skew @ skew)


def masked_quantile(values: Array, valid: Array, quantile: float) -> Array:
    """Along the last axis, over the `valid` entries; 0 where there are none."""
    valid = np.broadcast_to(valid, values.shape)
    count = valid.sum(axis=-1, keepdims=True)
    rank = np.round(np.maximum(count - 1, 0) * quantile).astype(int)
    picked = np.take_along_axis(np.sort(np.where(valid, values, np.inf)), rank, axis=-1)
    return np.where(count > 0, picked, 0.0)[..., 0]
