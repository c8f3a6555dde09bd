"""Showing depth maps in colour. Near is bright, far is dark, and unknown depth (NaN) is gray."""

import cv2
import numpy as np

from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.framing import Framing
from ppgeo.imaging.images import image_size, resize

UNKNOWN_GRAY = 70
"""The gray level, in 0..255, of pixels without a depth."""
_BRIGHTEST_QUANTILE = 0.03
"""The nearest pixels, up to this fraction, all get the brightest colour, so that outliers do not set the scale."""
_GAMMA = 0.7
"""The exponent on inverse depth. Being below 1, it brightens the distance."""
_SCALE_SMOOTHING = 0.05
"""The weight of each new frame in the moving average of a video's colour scale."""


def brightest_depth(depth: Array) -> float:
    """Return the depth that gets the brightest colour, for depth maps of shape (..., H, W)."""
    return float(np.nanquantile(depth[..., ::4, ::4], _BRIGHTEST_QUANTILE))


def colour_depth(depth: Array, nearest: float | None = None) -> Image:
    """Convert a depth map (H, W) to an RGB image.

    Args:
        depth: In any unit, with NaN where it is unknown.
        nearest: The depth that gets the brightest colour. By default it is chosen from `depth`.
    """
    nearest = nearest or brightest_depth(depth)
    inverse_depth = np.nan_to_num(nearest / depth).clip(0, 1)
    levels = (255 * inverse_depth**_GAMMA).astype(np.uint8)
    colours = cv2.applyColorMap(levels, cv2.COLORMAP_MAGMA)[..., ::-1]  # BGR to RGB.
    return np.where(np.isnan(depth)[..., None], np.uint8(UNKNOWN_GRAY), colours)


def beside_depth(image: Image, depth: Array) -> Image:
    """Return an RGB image (H, W, 3) with its depth map (H, W) in colour on its right, shape (H, 2W, 3)."""
    return np.hstack([image, colour_depth(depth)])


class DepthColourScale:
    """A colour scale for the depth maps of a video. It follows the scene slowly, or the colours would flicker."""

    nearest = 0.0
    """The depth that gets the brightest colour, or 0 before the first frame."""

    def beside(self, image: Image, framing: Framing, depth: Array) -> Image:
        """Update the scale with the next frame, and return the frame with its depth in colour on its right.

        Args:
            image: The raw RGB frame, shape (H, W, 3).
            framing: The crop that the depth was predicted for.
            depth: The depth of that crop, shape (h, w).

        Returns:
            An image of shape (H, 2W, 3). Its right half is gray outside the crop.
        """
        weight = _SCALE_SMOOTHING if self.nearest else 1
        self.nearest += (brightest_depth(depth) - self.nearest) * weight
        coloured = np.full_like(image, UNKNOWN_GRAY)
        inside = framing.crop.cut(coloured)
        inside[:] = resize(colour_depth(depth, self.nearest), image_size(inside))
        return np.hstack([image, coloured])
