"""What the road says about depth: it sets the scale, and other traffic stands on it."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ppgeo.depth.network import inverse_depth
from ppgeo.pose.projection import pixel_centres
from ppgeo.training.sampler import Batch

ROAD_NEARNESS = 2.0
SLACK = 0.15
"""In log depth: bumpers overhang, and roads dip."""
HORIZON_SLACK = 0.05
"""In image heights: vehicles pitch."""


class Ground:
    """A coarse view of `disparity` (B, 1, H, W). Its maps are (B, h, w), or broadcast to that."""

    def __init__(self, disparity: Tensor, batch: Batch) -> None:
        self.log_nearness = inverse_depth(functional.avg_pool2d(disparity, 2)[:, 0]).log()
        height, width = self.log_nearness.shape[1:]
        x, y = pixel_centres((height, width), disparity.device)
        self.mask = batch["mask"][:, 1::2, 1::2]
        column, horizon = batch["travel"][:, None, None].unbind(-1)
        self.below = y - horizon
        self.ahead = self.mask & ((x - column).abs() < 0.15)
        self.road = self.ahead & (self.below > 0.7 * (self.below * self.ahead).amax((1, 2), keepdim=True))

    def road_level(self) -> Tensor:
        """Mean log inverse depth (B,) of the nearest road."""
        return mean_over(self.log_nearness, self.road)

    def horizon_level(self) -> Tensor:
        return mean_over(self.log_nearness, self.ahead & (self.below.abs() < HORIZON_SLACK))

    def scale_loss(self) -> Tensor:
        """A solved distance fits any scale. The road just ahead is always equally far, so it sets one."""
        return (self.road_level() - math.log(ROAD_NEARNESS)).abs().mean()

    def standing_loss(self) -> Tensor:
        """Warping takes a lead car for a hole in the road, and an oncoming one for something that hovers nearer."""
        with torch.no_grad():
            slope = (self.below - HORIZON_SLACK) / mean_over(self.below, self.road)[:, None, None].clamp(min=0.05)
            road = self.road_level()[:, None, None] + slope.clamp(min=1e-3).log()
            solid = torch.where(self.mask, torch.maximum(self.log_nearness, road), math.inf)
            farthest_beneath = solid.flip(1).cummin(1).values.flip(1)
        sunk = (road - SLACK - self.log_nearness).relu() * self.ahead
        hovering = (self.log_nearness - SLACK - farthest_beneath).relu() * (self.below > 0)
        return (sunk + hovering).mean()


def mean_over(values: Tensor, region: Tensor) -> Tensor:
    """(B, H, W) to (B,)."""
    return (values * region).sum((1, 2)) / region.sum((1, 2)).clamp(min=1)
