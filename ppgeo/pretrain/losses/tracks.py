"""The sparse counterpart of the photometric loss: tracked corners must reproject to where they were seen."""

from torch import Tensor

from ppgeo.depth.network import inverse_depth
from ppgeo.pose.projection import reproject, sample
from ppgeo.pretrain.losses.photometric import Views


def track_loss(views: Views, disparity: Tensor, tracks: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of log(1 + reprojection error in pixels) over all tracks.

    Args:
        views: B target frames with their S sources, the motions and the camera.
        disparity: Of the target frames, shape (B, 1, h, w).
        tracks: x and y in the target, then x and y in the source, NaN if unused, shape (B, S, N, 4).

    Returns:
        The loss, and the error in pixels that it corresponds to.
    """
    height, width = views.target.shape[2:]
    valid = tracks[..., 0].isfinite()
    # Each is (B, S, 1, N), because `reproject` takes a grid of points.
    target_x, target_y, seen_x, seen_y = tracks.nan_to_num(0.5)[:, :, None].unbind(-1)
    point_disparity = sample(disparity, target_x[:, :, 0], target_y[:, :, 0])
    point_inverse_depth = inverse_depth(point_disparity).transpose(1, 2)
    x, y = reproject(target_x, target_y, point_inverse_depth, views.source_from_target, views.camera[:, None])
    squared_error = ((x - seen_x) * width) ** 2 + ((y - seen_y) * height) ** 2
    error_pixels = (squared_error + 1e-6).sqrt()[:, :, 0]
    loss = (error_pixels.log1p() * valid).sum() / valid.sum().clamp(min=1)
    return loss, loss.detach().expm1()
