"""Solves the camera's rotation and direction of travel between two frames, from their corner tracks alone.

The idea: when a camera moves forwards without turning, every static point slides straight away from one spot in the
picture, the epipole. Its depth decides how fast it slides, but not in which direction. So take the rotation out of
each track, and split the flow that is left in two:

- The part along the line from the epipole (the epipolar line) is parallax. Any amount fits some depth.
- The part across that line should be zero. This is the track's residual.

The solver looks for the rotation (three numbers) and the direction of travel (two) that make the residuals small.
It takes Gauss-Newton steps under a robust loss, so that tracks on other traffic lose their weight. The distance
travelled cannot be told without depth, and is not solved here.

A free essential matrix confuses yaw with sideways travel when the view is narrow. A vehicle travels roughly where it
points, so a Gaussian prior pulls the direction of travel towards its usual value.

Points and directions are in normalised camera coordinates, x/z and y/z, with x to the right, y down and z forwards.
Shapes name P pairs of frames, which are solved at once, and N tracks in each.
"""

from dataclasses import dataclass

import numpy as np

from ppgeo.imaging.arrays import Array, Size
from ppgeo.imaging.camera import Camera

INLIER_PIXELS = 1.0
"""A track closer than this to its epipolar line agrees with the solved motion."""
HEADING_STD = 0.01
"""How far the direction of travel strays from its usual place on a straight road, in image widths."""
_ROTATION_STD = 0.5
"""Of the weak prior that pulls the rotation towards zero, in radians."""
_SIDEWAYS_STD_PER_YAW = 1.5
"""How much a radian of yaw loosens the prior on sideways travel."""
_ROBUST_SCALES = (6.0, 4.0, 2.5, 1.5, 1.0, 0.7, 0.5, 0.5)
"""For each Gauss-Newton step, the residual in pixels beyond which a track loses its weight.

It starts wide, while the estimate is rough, and narrows until only the static scene counts."""

# The columns of the solver's state (P, 5): the axis-angle rotation, then the heading.
_PITCH, _YAW, _ROLL, _HEADING_X, _HEADING_Y = range(5)
_ROTATION = slice(_PITCH, _ROLL + 1)
_HEADING = slice(_HEADING_X, _HEADING_Y + 1)


@dataclass(frozen=True)
class PairMotion:
    """The solved motion of P frame pairs of N tracks. Lengths are in tracking pixels, and NaN for unused tracks."""

    rotation: Array
    """(P, 3) the axis-angle rotation of `second_from_first`, in radians."""
    heading: Array
    """(P, 2) x/z and y/z of the direction of travel, as seen half way between the frames."""
    residual: Array
    """(P, N) the signed distance of each track from its epipolar line."""
    expansion: Array
    """(P, N) each track's flow away from the epipole, with the rotation removed."""
    guide: Array
    """(P, 5) the motion in the form that shards store: rx, ry, rz, then x/z and y/z of the translation.

    All but rz are given as the shift that they cause in the image, in image widths. That stays right whatever the
    true focal length turns out to be."""

    @property
    def inliers(self) -> Array:
        """(P, N) whether each track agrees with the solved motion."""
        return np.asarray(np.abs(self.residual) < INLIER_PIXELS)

    @property
    def confidence(self) -> Array:
        """(P,) how far to trust each pair's motion: from 0 with 10 inliers or fewer, to 1 with 50 or more."""
        return np.asarray(np.clip((self.inliers.sum(axis=1) - 10) / 40, 0, 1))

    def static(self, tracks: Array) -> Array:
        """Return `tracks` (P, N, 4) with NaN for those on other traffic: off their epipolar line, or moving inwards."""
        is_static = (np.abs(self.residual) < 1.5 * INLIER_PIXELS) & (self.expansion > -0.5)
        return np.where(is_static[..., None], tracks, np.float32("nan"))


def solve_motion(
    tracks: Array,
    camera: Camera,
    size: Size,
    heading_std: float = HEADING_STD,
    usual_heading: tuple[float, float] = (0.0, 0.0),
) -> PairMotion:
    """Solve the rotation and the direction of travel of each pair of frames.

    Args:
        tracks: (P, N, 4), as `track` returns them.
        camera: Of the images in which the tracks were found.
        size: Of those images. It defines the pixels of the thresholds and of the results.
        heading_std: How far the direction of travel may stray from `usual_heading`, in image widths.
        usual_heading: x/z and y/z of the direction of travel on a straight road.

    Example:
        A scene that grows by 5% about the centre, and slides to the left: driving forwards in a right turn.

        >>> first = np.random.default_rng(0).uniform(0.3, 0.7, (100, 2))
        >>> second = 0.5 + 1.05 * (first - 0.5) - (0.02, 0)
        >>> motion = solve_motion(np.hstack([first, second])[None], Camera(1.0, 2.0, 0.5, 0.5), (160, 320))
        >>> round(float(motion.rotation[0, 1]), 2), float(motion.confidence[0])
        (-0.02, 1.0)
    """
    valid = np.isfinite(tracks[..., 0])
    first = np.nan_to_num(camera.rays(tracks[..., :2]))
    second = np.nan_to_num(camera.rays(tracks[..., 2:]))
    focal_pixels = camera.fx * size[1]

    prior_mean = np.array([0, 0, 0, *usual_heading], float)
    state = _initial_state(first, second, valid, prior_mean)
    for scale in _ROBUST_SCALES:
        residual, _, jacobian = _linearise(first, second, state)
        # The weights of the Geman-McClure loss.
        weight = valid * (focal_pixels / scale) ** 2 / (1 + (residual * focal_pixels / scale) ** 2) ** 2
        prior_precision = _prior_precision(state, heading_std / camera.fx)

        weighted_jacobian = (jacobian * weight[..., None]).transpose(0, 2, 1)
        hessian = weighted_jacobian @ jacobian + prior_precision[..., None] * np.eye(5)
        prior_gradient = prior_precision * (state - prior_mean)
        gradient = weighted_jacobian @ residual[..., None] + prior_gradient[..., None]
        state -= np.linalg.solve(hessian, gradient)[..., 0]

    residual, expansion, _ = _linearise(first, second, state)
    to_pixels = np.where(valid, focal_pixels, np.nan)
    return PairMotion(
        rotation=state[:, _ROTATION],
        heading=state[:, _HEADING],
        residual=residual * to_pixels,
        expansion=expansion * to_pixels,
        guide=_as_image_shifts(state, camera, size),
    )


def _initial_state(first: Array, second: Array, valid: Array, prior_mean: Array) -> Array:
    """Return a first guess (P, 5): the usual heading, with the yaw and half the pitch that the median flow implies."""
    flow_x, flow_y = masked_quantile(np.moveaxis(second - first, -1, 0), valid, 0.5)
    state = np.tile(prior_mean, (len(first), 1))
    state[:, _PITCH] = -0.5 * flow_y
    state[:, _YAW] = flow_x
    return state


def _prior_precision(state: Array, heading_std: float) -> Array:
    """Return one over the prior's variance (P, 5). Here `heading_std` is in normalised camera coordinates."""
    precision = np.full_like(state, 1 / _ROTATION_STD**2)
    # A camera ahead of the rear axle swings sideways in a turn.
    precision[:, _HEADING_X] = 1 / (heading_std**2 + (_SIDEWAYS_STD_PER_YAW * state[:, _YAW]) ** 2)
    precision[:, _HEADING_Y] = 1 / heading_std**2
    return precision


def _epipole(state: Array) -> Array:
    """Return the direction of travel (P, 2) as the second frame sees it.

    A vehicle on an arc moves in the direction that it faces half way along. The state holds the heading as seen from
    there, which is why the prior holds in turns too. The second frame has turned by the other half of the rotation.
    """
    half_rotation_shift = state[:, [_YAW, _PITCH]] * (0.5, -0.5)
    return np.asarray(state[:, _HEADING] + half_rotation_shift)


def _linearise(first: Array, second: Array, state: Array) -> tuple[Array, Array, Array]:
    """Split the flow of each track into its parts across and along the epipolar line that `state` implies.

    Args:
        first: (P, N, 2) the points in the first frame.
        second: (P, N, 2) the same points in the second frame.
        state: (P, 5).

    Returns:
        The flow across the lines (P, N), the flow along them (P, N), and the Jacobian (P, N, 5) of the flow across
        them with respect to the state.
    """
    # Where the rotation alone would move each point. The rest of its flow is due to the translation.
    rays = np.concatenate([first, np.ones_like(first[..., :1])], axis=-1)
    rotated = rays @ rotation_matrices(state[:, _ROTATION]).transpose(0, 2, 1)
    x = rotated[..., 0] / rotated[..., 2]
    y = rotated[..., 1] / rotated[..., 2]
    flow_x = second[..., 0] - x
    flow_y = second[..., 1] - y

    # The unit vector that points outwards, from the epipole to the middle of the track.
    epipole = _epipole(state)
    offset_x = x + flow_x / 2 - epipole[:, :1]
    offset_y = y + flow_y / 2 - epipole[:, 1:]
    distance = np.sqrt(offset_x**2 + offset_y**2 + 1e-4)
    outward_x = offset_x / distance
    outward_y = offset_y / distance

    across = outward_x * flow_y - outward_y * flow_x
    along = outward_x * flow_x + outward_y * flow_y

    # Derivatives of `across`. A shift of the epipole swings the line. A rotation moves the point (the usual formulas
    # for rotational flow), and pitch and yaw also shift the epipole by half their angle.
    d_heading_x = -along * outward_y / distance
    d_heading_y = along * outward_x / distance
    d_pitch = outward_x * (1 + y * y) - outward_y * x * y - d_heading_y / 2
    d_yaw = outward_y * (1 + x * x) - outward_x * x * y + d_heading_x / 2
    d_roll = -outward_x * x - outward_y * y
    jacobian = np.stack([d_pitch, d_yaw, d_roll, d_heading_x, d_heading_y], axis=-1)
    return across, along, jacobian


def _as_image_shifts(state: Array, camera: Camera, size: Size) -> Array:
    """Return `state` (P, 5) in the units of `PairMotion.guide`."""
    # Both focal lengths in image widths.
    focal_x = camera.fx
    focal_y = camera.fy * size[0] / size[1]
    motion = np.hstack([state[:, _ROTATION], _epipole(state)])
    return np.asarray(motion * (focal_y, focal_x, 1, focal_x, focal_y))


def rotation_matrices(axis_angle: Array) -> Array:
    """Convert axis-angle rotations (P, 3) in radians to matrices (P, 3, 3), with Rodrigues' formula.

    Example:
        >>> quarter_turn = rotation_matrices(np.array([[0, np.pi / 2, 0]]))[0]
        >>> np.allclose(quarter_turn @ (0, 0, 1), (1, 0, 0))
        True
    """
    angle = np.linalg.norm(axis_angle, axis=-1)[:, None, None]
    skew = np.cross(np.eye(3), axis_angle[:, None, :])
    # sin(a) / a and (1 - cos(a)) / a², written with sinc so that they are defined at zero.
    sine_term = np.sinc(angle / np.pi)
    cosine_term = np.sinc(angle / (2 * np.pi)) ** 2 / 2
    return np.asarray(np.eye(3) + sine_term * skew + cosine_term * skew @ skew)


def masked_quantile(values: Array, valid: Array, quantile: float) -> Array:
    """Return a quantile of the `valid` entries along the last axis, without interpolation; 0 where none is valid.

    Example:
        >>> masked_quantile(np.array([[3.0, 99.0, 1.0, 2.0]]), np.array([True, False, True, True]), 0.5)
        array([2.])
    """
    valid = np.broadcast_to(valid, values.shape)
    count = valid.sum(axis=-1, keepdims=True)
    rank = np.round(np.maximum(count - 1, 0) * quantile).astype(int)
    ascending = np.sort(np.where(valid, values, np.inf))
    picked = np.take_along_axis(ascending, rank, axis=-1)
    return np.where(count > 0, picked, 0.0)[..., 0]
