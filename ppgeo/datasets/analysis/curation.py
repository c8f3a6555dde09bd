"""Tells driving from parking, panning, zooming, shaking and cuts, using the corner tracks of frame pairs.

Depth can only be learnt from parallax, which needs a camera that travels. Each kind of footage leaves its own pattern
in the tracks:

- Driving: with the rotation removed, all tracks flow outwards. No rotation alone explains the flow.
- Reversing: the same, but they flow inwards.
- Parked: hardly any track moves.
- Panning: the tracks move, but a turn on the spot explains them.
- Zooming: the tracks flow outwards or inwards, but near and far things grow alike.
- Handheld: the camera rolls back and forth.
- A cut: few tracks survive, or few agree on one motion.

`pair_statistics` reduces each pair's tracks to a few numbers, and `classify_pairs` applies these rules to them.
Shapes name P pairs of N tracks, and lengths are in tracking pixels (see `tracks`).
"""

from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ppgeo.datasets.analysis.epipolar import PairMotion, masked_quantile
from ppgeo.imaging.arrays import Array, Size

MIN_INLIERS = 8
"""With fewer tracks that agree on one motion, tracking has failed."""
MIN_PARALLAX_PIXELS = 0.4
"""The least parallax that counts as travel."""
STILL_PIXELS = 0.15
"""A track shorter than this has not moved."""
MAX_WOBBLE_RADIANS = 0.03
"""If the roll typically changes by more than this from one pair to the next, the camera is held in a hand."""
_MIN_PARALLAX_PER_FLOW = 0.06
"""The parallax must also reach this fraction of the median flow."""
_MAX_LEFT_BY_ZOOM = 0.25
"""In a zoom, fitting its factor leaves under this fraction of the flow that a rotation alone leaves."""
_MAX_LEFT_BY_ZOOM_PIXELS = 1.0
"""What it leaves is the error of tracking, so it is under this too."""
_ZOOM_WINDOW_PAIRS = 15
_MAX_STILL_WHEN_TRAVELLING = 0.6
"""A fraction of the tracks."""
_MIN_STILL_WHEN_PARKED = 0.9
"""A fraction of the tracks."""
_MIN_INLIERS_OF_NEIGHBOURS = 0.3
"""Tracking has also failed if a pair has under this fraction of the inliers that the pairs around it have."""
_MAX_SIMILARITY_AT_CUT = 0.3
"""A correlation of thumbnails."""
_INVERSE_SQUARED_FOCALS = (0, 0.7, 1.5, 3, 6)
"""The lenses through which a pan is tried, from telephoto to wide: 1 / f², with f in image widths."""

PAIR_STATISTICS = np.dtype(
    [
        ("inliers", "f4"),  # How many tracks agree with the solved motion.
        ("parallax", "f4"),  # How far they flow outwards, rotation aside. Negative when the scene recedes.
        ("median_flow", "f4"),  # The median length of the tracks.
        ("still_fraction", "f4"),  # The fraction of the tracks that do not move.
        ("flow_beyond_rotation", "f4"),  # The flow that no turn on the spot accounts for.
        ("flow_beyond_zoom", "f4"),  # The flow that no turn and zoom together account for.
        ("track_motion", "f4", 5),  # The solved motion, as `PairMotion.guide`.
        ("confidence", "f4"),  # As `PairMotion.confidence`.
        ("similarity", "f4"),  # The correlation of the two frames' thumbnails.
    ]
)
"""What is measured of one pair of frames."""


class FrameStatus(IntEnum):
    """Whether a frame is kept for training, or why it is not. The numbers are stored in shards."""

    KEPT = 0
    PARKED = 1
    """The scene does not move, apart from other traffic."""
    PANNING = 2
    """The scene moves, but a turn on the spot explains it."""
    HANDHELD = 3
    """The camera rolls back and forth."""
    REVERSING = 4
    """The camera travels against the recording's main direction."""
    BLANK = 5
    """The frame is black, white or covered."""
    DUPLICATE = 6
    """The frame repeats the one before it."""
    CUT = 7
    """The tracks break off, or time jumps."""
    SHORT = 8
    """The frame shows driving, but too few good frames adjoin it to make a clip."""
    ZOOMING = 9
    """The picture grows or shrinks as a whole, with no parallax."""


def flow_pixels(tracks: Array, size: Size) -> Array:
    """Return the length (..., N) of `tracks` (..., N, 4), in the pixels of an image of `size`.

    Example:
        >>> flow_pixels(np.array([[0.5, 0.5, 0.75, 0.5]]), (160, 320))
        array([80.])
    """
    flow = (tracks[..., 2:] - tracks[..., :2]) * size[::-1]
    return np.asarray(np.linalg.norm(flow, axis=-1))


def pair_statistics(tracks: Array, motion: PairMotion, size: Size) -> Array:
    """Summarise `tracks` (P, N, 4), found in images of `size`, and the `motion` that was solved from them.

    Returns:
        (P,) records of `PAIR_STATISTICS`. Their `similarity` needs the images, and is left at 1.
    """
    flow = flow_pixels(tracks, size)
    found = np.isfinite(flow)
    inliers = motion.inliers
    # Driving pushes every track outwards. Noise, or a pan through a misjudged lens, goes both ways, and so cancels
    # in the sum of a low and a high quantile.
    low_expansion = masked_quantile(motion.expansion, inliers, 0.15)
    high_expansion = masked_quantile(motion.expansion, inliers, 0.85)

    statistics = np.ones(len(tracks), PAIR_STATISTICS)
    statistics["inliers"] = inliers.sum(axis=1)
    statistics["parallax"] = low_expansion + high_expansion
    statistics["median_flow"] = masked_quantile(flow, found, 0.5)
    statistics["still_fraction"] = (flow < STILL_PIXELS).sum(axis=1) / np.maximum(found.sum(axis=1), 1)
    statistics["flow_beyond_rotation"], statistics["flow_beyond_zoom"] = _unexplained_flow(tracks, inliers, size)
    statistics["track_motion"] = motion.guide
    statistics["confidence"] = motion.confidence
    return statistics


def _unexplained_flow(tracks: Array, inliers: Array, size: Size) -> tuple[Array, Array]:
    """Return how much flow (P,) is left after the best pure rotation, and after the best rotation with a zoom.

    For a given focal length, the flow of a small rotation is linear in its three angles, and that of a zoom in its
    factor. So each lens takes one least-squares fit, with two equations for each track, and the best lens counts.
    """
    pair_count = len(tracks)
    # (P, N, start or end, x or y), from the image's centre, in image widths.
    points = (np.nan_to_num(tracks).reshape(*inliers.shape, 2, 2) - 0.5) * (1, size[0] / size[1])
    x, y = np.moveaxis(points.mean(axis=2), -1, 0)
    flow = np.diff(points, axis=2).reshape(pair_count, -1, 1)
    weight = np.repeat(inliers, 2, axis=1)[..., None]

    def error_of_fit(design: Array) -> Array:
        weighted = (design * weight).transpose(0, 2, 1)
        amounts = np.linalg.solve(weighted @ design + 1e-6 * np.eye(design.shape[-1]), weighted @ flow)
        error = (flow - design @ amounts).reshape(pair_count, -1, 2)
        return masked_quantile(np.linalg.norm(error, axis=-1), inliers, 0.8) * size[1]

    rotation_errors = []
    zoom_errors = []
    for k in _INVERSE_SQUARED_FOCALS:
        # The flow that a unit of yaw, of pitch, of roll and of zoom causes.
        horizontal = [1 + k * x * x, k * x * y, -y, x]
        vertical = [k * x * y, 1 + k * y * y, x, y]
        design = np.stack(horizontal + vertical, axis=-1).reshape(pair_count, -1, 4)
        rotation_errors.append(error_of_fit(design[..., :3]))
        zoom_errors.append(error_of_fit(design))
    return np.min(rotation_errors, axis=0), np.min(zoom_errors, axis=0)


def is_travelling(parallax: Array, median_flow: Array, still_fraction: Array) -> Array:
    """Return whether (P,) the camera travels, forwards or backwards. The arguments are as in `PAIR_STATISTICS`."""
    has_parallax = np.abs(parallax) > np.maximum(MIN_PARALLAX_PIXELS, _MIN_PARALLAX_PER_FLOW * median_flow)
    return np.asarray(has_parallax & (still_fraction < _MAX_STILL_WHEN_TRAVELLING))


def classify_pairs(statistics: Array, trackable: bool) -> Array:
    """Decide for each pair of frames whether it shows driving.

    Most statistics are smoothed over neighbouring pairs first, so that one noisy pair does not break up a drive.

    Args:
        statistics: (P,) records of `PAIR_STATISTICS`, for consecutive pairs.
        trackable: False if the frames lie too far apart for tracking to work. Lost tracks are then normal, so a cut
            also needs dissimilar frames, and panning, zooming, shaking and reversing are not detected.

    Returns:
        (P,) values of `FrameStatus`.
    """
    parallax = _running_median(statistics["parallax"])
    median_flow = _running_median(statistics["median_flow"])
    still_fraction = _running_median(statistics["still_fraction"])
    flow_beyond_rotation = _running_median(statistics["flow_beyond_rotation"])
    rotation_fails = flow_beyond_rotation > 0.2 + 0.02 * median_flow
    travelling = is_travelling(parallax, median_flow, still_fraction) & rotation_fails

    inliers = statistics["inliers"]
    tracking_failed = (inliers < MIN_INLIERS) | (inliers < _MIN_INLIERS_OF_NEIGHBOURS * _running_median(inliers))
    dissimilar = statistics["similarity"] < _MAX_SIMILARITY_AT_CUT
    standing = (statistics["still_fraction"] > _MIN_STILL_WHEN_PARKED) | (~travelling & (median_flow < 1))

    # A tilted camera rolls steadily in a turn; one in a hand rolls back and forth.
    roll = statistics["track_motion"][:, 2]
    wobble = _running_median(np.abs(np.diff(roll, prepend=roll[0])), window=9)

    # The first rule that holds decides.
    rules = {
        FrameStatus.CUT: tracking_failed & (trackable | dissimilar),
        FrameStatus.PARKED: ~tracking_failed & standing,
        FrameStatus.PANNING: trackable & ~travelling,
        FrameStatus.ZOOMING: trackable & _is_zooming(statistics, travelling),
        FrameStatus.HANDHELD: trackable & (wobble > MAX_WOBBLE_RADIANS),
        FrameStatus.REVERSING: trackable & (parallax < 0),
    }
    return np.select(list(rules.values()), [int(status) for status in rules], int(FrameStatus.KEPT))


def _is_zooming(statistics: Array, travelling: Array) -> Array:
    """Return whether (P,) a zoom explains most of the nearby pairs that seem to be `travelling` (P,).

    It takes many pairs to tell, since driving towards a distant scene can look like a zoom for a moment.
    """
    limit = np.minimum(_MAX_LEFT_BY_ZOOM * statistics["flow_beyond_rotation"], _MAX_LEFT_BY_ZOOM_PIXELS)
    votes = np.where(statistics["flow_beyond_zoom"] < limit, 1, -1) * travelling
    return np.asarray(_windows(votes, _ZOOM_WINDOW_PAIRS).sum(axis=1) > 0)


def _running_median(values: Array, window: int = 5) -> Array:
    return np.asarray(np.median(_windows(values, window), axis=1))


def _windows(values: Array, window: int) -> Array:
    """Return the `window` values around each of `values` (P,), mirrored at the ends, shape (P, window)."""
    return sliding_window_view(np.pad(values, window // 2, mode="symmetric"), window)
