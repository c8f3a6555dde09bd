"""The seven depth metrics of Eigen et al. (2014), as the KITTI literature computes them."""

import numpy as np

from ppgeo.imaging.arrays import Array

NEAREST_METRES = 1e-3
"""The lower end of the range of depths that are scored."""
FARTHEST_METRES = 80.0
"""The upper end of that range."""
GARG_CROP = (0.40810811, 0.99189189, 0.03594771, 0.96405229)
"""Top, bottom, left and right edge of the scored region, as fractions of the image (Garg et al., 2016)."""
ACCURACY_RATIO = 1.25
"""For `a1`, `a2` and `a3`, a depth is accurate if it is off by less than this factor, its square or its cube."""


def scored_pixels(true: Array) -> Array:
    """Return a boolean mask (H, W) of the pixels to score: inside the Garg crop, with a true depth in range.

    Args:
        true: Ground-truth depth in metres, 0 where there is none, shape (H, W).
    """
    height, width = true.shape
    top, bottom, left, right = np.multiply(GARG_CROP, (height, height, width, width)).astype(int)
    inside_crop = np.zeros(true.shape, bool)
    inside_crop[top:bottom, left:right] = True
    return inside_crop & (true > NEAREST_METRES) & (true < FARTHEST_METRES)


def depth_metrics(predicted: Array, true: Array) -> dict[str, float]:
    """Return the seven metrics for one image, after scaling the prediction to the true median.

    Args:
        predicted: Depth of the scored pixels in any unit, shape (N,).
        true: Their true depth in metres, shape (N,).

    Example:
        >>> metrics = depth_metrics(np.array([1.0, 2.0, 4.0]), np.array([10.0, 20.0, 40.0]))
        >>> metrics["abs_rel"], metrics["a1"]
        (0.0, 1.0)
    """
    scaled = predicted * np.median(true) / np.median(predicted)
    scaled = np.clip(scaled, NEAREST_METRES, FARTHEST_METRES)
    error = scaled - true
    ratio = np.maximum(scaled / true, true / scaled)
    return {
        "abs_rel": float(np.mean(np.abs(error) / true)),
        "sq_rel": float(np.mean(error**2 / true)),
        "rmse": float(np.sqrt(np.mean(error**2))),
        "rmse_log": float(np.sqrt(np.mean(np.log(ratio) ** 2))),
        "a1": float(np.mean(ratio < ACCURACY_RATIO)),
        "a2": float(np.mean(ratio < ACCURACY_RATIO**2)),
        "a3": float(np.mean(ratio < ACCURACY_RATIO**3)),
    }
