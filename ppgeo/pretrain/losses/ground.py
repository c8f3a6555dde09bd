"""Losses from what is known about the road: it sets the scale of the depth, and other traffic stands on it.

On a flat road, inverse depth grows in proportion to a pixel's distance below the horizon. So the predicted depth of
the road just ahead of the vehicle tells how deep the road must be in every row.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ppgeo.depth.network import inverse_depth
from ppgeo.pose.projection import pixel_centres
from ppgeo.training.sampler import Batch

ROAD_INVERSE_DEPTH = 2.0
"""The inverse depth at which the nearest road is held. It defines the unit of relative depth."""
LOG_DEPTH_TOLERANCE = 0.15
"""How far log depth may break the rules without a penalty: bumpers overhang, and roads dip."""
HORIZON_TOLERANCE = 0.05
"""How far the horizon may be from its usual row, in image heights: vehicles pitch."""
AHEAD_HALF_WIDTH = 0.15
"""A pixel is straight ahead if it is within this many image widths of the point of travel's column."""
NEAREST_ROAD_START = 0.7
"""The nearest road begins this fraction of the way from the horizon to the lowest visible row."""


class GroundPrior:
    """A predicted depth map at half resolution (h, w), with the regions of it that should show the road.

    Args:
        disparity: The depth network's output, shape (B, 1, H, W).
        batch: Supplies the ego `mask`, and `travel`: the point on the horizon that the vehicle heads for.

    Attributes:
        log_inverse_depth: Shape (B, h, w).
        mask: False on the vehicle's own parts, shape (B, h, w).
        below_horizon: Each row's distance below the horizon in image heights, shape (B, h, 1).
        ahead: True in the vertical strip straight ahead of the vehicle, shape (B, h, w).
        nearest_road: True in the lowest part of that strip, shape (B, h, w).
    """

    def __init__(self, disparity: Tensor, batch: Batch) -> None:
        halved = functional.avg_pool2d(disparity, 2)[:, 0]
        self.log_inverse_depth = inverse_depth(halved).log()
        self.mask = batch["mask"][:, 1::2, 1::2]
        x, y = pixel_centres(halved.shape[1:], disparity.device)
        travel_column, horizon = batch["travel"][:, None, None].unbind(-1)
        self.below_horizon = y - horizon
        self.ahead = self.mask & ((x - travel_column).abs() < AHEAD_HALF_WIDTH)
        lowest_visible = (self.below_horizon * self.ahead).amax((1, 2), keepdim=True)
        self.nearest_road = self.ahead & (self.below_horizon > NEAREST_ROAD_START * lowest_visible)

    def road_log_inverse_depth(self) -> Tensor:
        """Return the mean log inverse depth of the nearest road, shape (B,)."""
        return mean_over(self.log_inverse_depth, self.nearest_road)

    def horizon_log_inverse_depth(self) -> Tensor:
        """Return the mean log inverse depth at the horizon straight ahead, shape (B,)."""
        at_horizon = self.below_horizon.abs() < HORIZON_TOLERANCE
        return mean_over(self.log_inverse_depth, self.ahead & at_horizon)

    def scale_loss(self) -> Tensor:
        """Return a loss that holds the nearest road at a fixed depth.

        A distance that is solved from tracks fits any scale of depth. The road just ahead is always equally far
        away, so it can set one.
        """
        return (self.road_log_inverse_depth() - math.log(ROAD_INVERSE_DEPTH)).abs().mean()

    def standing_loss(self) -> Tensor:
        """Return a hinge loss on points that lie under the road, or are nearer than the ground that they stand on.

        Warping alone explains a car ahead as a hole in the road, and an oncoming car as something that hovers nearer.
        """
        with torch.no_grad():
            flat_road = self._flat_road()
            # For each pixel, find the farthest surface at or below it in its column.
            on_or_above_road = torch.maximum(self.log_inverse_depth, flat_road)
            surfaces = torch.where(self.mask, on_or_above_road, math.inf)
            farthest_beneath = surfaces.flip(1).cummin(1).values.flip(1)
        under_road = (flat_road - LOG_DEPTH_TOLERANCE - self.log_inverse_depth).relu() * self.ahead
        hovering = (self.log_inverse_depth - LOG_DEPTH_TOLERANCE - farthest_beneath).relu() * (self.below_horizon > 0)
        return (under_road + hovering).mean()

    def _flat_road(self) -> Tensor:
        """Return the log inverse depth (B, h, 1) of each row on a flat road that continues the nearest road."""
        road_below_horizon = mean_over(self.below_horizon, self.nearest_road)[:, None, None].clamp(min=0.05)
        relative_inverse_depth = (self.below_horizon - HORIZON_TOLERANCE) / road_below_horizon
        return self.road_log_inverse_depth()[:, None, None] + relative_inverse_depth.clamp(min=1e-3).log()


def mean_over(values: Tensor, region: Tensor) -> Tensor:
    """Return each image's mean (B,) of `values` (B, H, W) inside a boolean `region`, or 0 if that is empty.

    Example:
        >>> mean_over(torch.tensor([[[1.0, 3.0, 8.0]]]), torch.tensor([[[True, True, False]]]))
        tensor([2.])
    """
    return (values * region).sum((1, 2)) / region.sum((1, 2)).clamp(min=1)
