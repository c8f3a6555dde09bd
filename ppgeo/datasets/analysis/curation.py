"""Tells driving from parking, panning, shaking and cuts, from the tracks of frame pairs."""

from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ppgeo.datasets.analysis.epipolar import PairMotion, masked_quantile
from ppgeo.imaging.arrays import Array, Size

MIN_INLIERS = 8
MIN_PARALLAX_PIXELS = 0.4
STILL_PIXELS = 0.15
MAX_WOBBLE_RADIANS = 0.03

PAIR_STATISTICS = np.dtype(
    [
        ("inliers", "f4"),
        ("parallax", "f4"),
        ("shift", "f4"),
        ("still", "f4"),
        ("unexplained", "f4"),
        ("guide", "f4", 5),
        ("confidence", "f4"),
        ("alike", "f4"),
    ]
)
"""Per pair, in tracking pixels. Parallax is negative when the scene recedes. `still` is the share
of tracks that do not move; `unexplained` is the flow that no turn on the spot accounts for;
`alike` is the correlation of the two frames' thumbnails."""


class FrameStatus(IntEnum):
    KEPT = 0
    PARKED = 1
    PANNING = 2
    HANDHELD = 3
    REVERSING = 4
    BLANK = 5
    DUPLICATE = 6
    CUT = 7
    SHORT = 8


def flow_pixels(tracks: Array, size: Size) -> Array:
    """The length (..., N) of `tracks` (..., N, 4)."""
    return np.asarray(np.linalg.norm((tracks[..., 2:] - tracks[..., :2]) * size[::-1], axis=-1))


def pair_statistics(tracks: Array, motion: PairMotion, size: Size) -> Array:
    """EVIDENCE (P,) for `tracks` (P, N, 4)."""
    flow, inliers = flow_pixels(tracks, size), motion.inliers
    found = np.isfinite(flow)
    evidence = np.ones(len(tracks), PAIR_STATISTICS)
    evidence["inliers"] = inliers.sum(axis=1)
    # Driving pushes every track outwards. Noise, or a pan through a misjudged lens, goes both ways and cancels.
    evidence["parallax"] = sum(masked_quantile(motion.expansion, inliers, share) for share in (0.15, 0.85))
    evidence["shift"] = masked_quantile(flow, found, 0.5)
    evidence["still"] = (flow < STILL_PIXELS).sum(axis=1) / np.maximum(found.sum(axis=1), 1)
    evidence["unexplained"] = _beyond_rotation(tracks, inliers, size)
    evidence["guide"], evidence["confidence"] = motion.guide, motion.confidence
    return evidence


def _beyond_rotation(tracks: Array, inliers: Array, size: Size) -> Array:
    """What is left (P,) of the flow after the best pure rotation, through whichever lens fits best."""
    points = (np.nan_to_num(tracks).reshape(*inliers.shape, 2, 2) - 0.5) * (1, size[0] / size[1])
    (x, y), flow = np.moveaxis(points.mean(axis=2), -1, 0), np.diff(points, axis=2).reshape(len(tracks), -1, 1)
    weight, left = np.repeat(inliers, 2, axis=1)[..., None], []
    for bend in (0, 0.7, 1.5, 3, 6):  # One over the focal length squared, in image widths.
        terms = [1 + bend * x * x, bend * x * y, -y, bend * x * y, 1 + bend * y * y, x]
        design = np.stack(terms, axis=-1).reshape(len(tracks), -1, 3)
        weighted = (design * weight).transpose(0, 2, 1)
        error = flow - design @ np.linalg.solve(weighted @ design + 1e-6 * np.eye(3), weighted @ flow)
        left.append(masked_quantile(np.linalg.norm(error.reshape(len(tracks), -1, 2), axis=-1), inliers, 0.8))
    return np.asarray(np.min(left, axis=0) * size[1])


def is_travelling(parallax: Array, shift: Array, still: Array) -> Array:
    return np.asarray((np.abs(parallax) > np.maximum(MIN_PARALLAX_PIXELS, 0.06 * shift)) & (still < 0.6))


def classify_pairs(evidence: Array, trackable: bool) -> Array:
    """A Verdict (P,) for each of the consecutive pairs in `evidence`.

    Where frames lie too far apart to be `trackable`, only their likeness can show a cut.
    """
    inliers = evidence["inliers"]
    parallax, shift, still = (_running_median(evidence[name]) for name in ("parallax", "shift", "still"))
    # A tilted camera rolls steadily in a turn; one in a hand rolls back and forth.
    roll = evidence["guide"][:, 2]
    wobble = _running_median(np.abs(np.diff(roll, prepend=roll[0])), 9)
    lost = (inliers < MIN_INLIERS) | (inliers < 0.3 * _running_median(inliers))
    travelling = is_travelling(parallax, shift, still) & (_running_median(evidence["unexplained"]) > 0.2 + 0.02 * shift)
    rules = {
        FrameStatus.CUT: lost & (trackable | (evidence["alike"] < 0.3)),
        FrameStatus.PARKED: ~lost & ((evidence["still"] > 0.9) | (~travelling & (shift < 1))),
        FrameStatus.PANNING: trackable & ~travelling,
        FrameStatus.HANDHELD: trackable & (wobble > MAX_WOBBLE_RADIANS),
        FrameStatus.REVERSING: trackable & (parallax < 0),
    }
    return np.select(list(rules.values()), [int(verdict) for verdict in rules], int(FrameStatus.KEPT))


def _running_median(values: Array, pairs: int = 5) -> Array:
    padded = np.pad(values, pairs // 2, mode="symmetric")
    return np.asarray(np.median(sliding_window_view(padded, pairs), axis=1))
