"""The seven depth metrics of Eigen et al. (2014), as the KITTI literature computes them."""

import numpy as np

from ppgeo.imaging.arrays import Array

NEAREST_METRES, FARTHEST_METRES = 1e-3, 80.0
GARG_CROP = (0.40810811, 0.99189189, 0.03594771, 0.96405229)
"""Top, bottom, left and right, as shares of the image (Garg et al., 2016)."""


def scored_pixels(true: Array) -> Array:
    """Of `true` depth in metres (H, W), with 0 where there is none."""
    top, bottom, left, right = (np.multiply(GARG_CROP, np.repeat(true.shape, 2))).astype(int)
    inside = np.zeros(true.shape, bool)
    inside[top:bottom, left:right] = True
    return inside & (true > NEAREST_METRES) & (true < FARTHEST_METRES)


def depth_metrics(predicted: Array, true: Array) -> dict[str, float]:
    """For one image's scored pixels (N,), after scaling `predicted` to the true median."""
    predicted = np.clip(predicted * np.median(true) / np.median(predicted), NEAREST_METRES, FARTHEST_METRES)
    error, ratio = predicted - true, np.maximum(predicted / true, true / predicted)
    return {
        "abs_rel": float(np.mean(np.abs(error) / true)),
        "sq_rel": float(np.mean(error**2 / true)),
        "rmse": float(np.sqrt(np.mean(error**2))),
        "rmse_log": float(np.sqrt(np.mean(np.log(ratio) ** 2))),
    } | {f"a{power}": float(np.mean(ratio < 1.25**power)) for power in (1, 2, 3)}
