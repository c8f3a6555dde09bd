"""Depth as colour."""

import cv2
import numpy as np

from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.framing import Framing
from ppgeo.imaging.images import image_size, resize

UNKNOWN_GRAY = 70


def nearest_shown(depth: Array) -> float:
    """The depth that gets the brightest colour."""
    return float(np.nanquantile(depth[..., ::4, ::4], 0.03))


def colour_depth(depth: Array, nearest: float | None = None) -> Image:
    """(H, W) to RGB: bright is near, gray is NaN."""
    nearness = np.nan_to_num((nearest or nearest_shown(depth)) / depth).clip(0, 1)
    colours = cv2.applyColorMap((255 * nearness**0.7).astype(np.uint8), cv2.COLORMAP_MAGMA)[..., ::-1]
    return np.where(np.isnan(depth)[..., None], np.uint8(UNKNOWN_GRAY), colours)


def beside_depth(image: Image, depth: Array) -> Image:
    return np.hstack([image, colour_depth(depth)])


class DepthColourScale:
    """For videos: the colour scale follows the scene slowly, or it would flicker."""

    nearest = 0.0

    def beside(self, image: Image, framing: Framing, depth: Array) -> Image:
        """A raw `image` beside the `depth` of its crop."""
        self.nearest += (nearest_shown(depth) - self.nearest) * (0.05 if self.nearest else 1)
        coloured = np.full_like(image, UNKNOWN_GRAY)
        inside = framing.crop.cut(coloured)
        inside[:] = resize(colour_depth(depth, self.nearest), image_size(inside))
        return np.hstack([image, coloured])
