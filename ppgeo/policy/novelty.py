"""Out-of-distribution detection: a score for how unlike a policy's training frames a frame is."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ppgeo.core.hardware import float32

COMPONENTS = 64
"""The most principal components of the training features that are kept."""
FAMILIAR_FRACTION = 0.99
"""The fraction of the validation frames whose features score below 1."""
BRIGHTNESS_QUANTILES = (0.005, 0.995)
"""The quantiles that count as the darkest and the brightest familiar frames."""
BRIGHTNESS_MARGIN = math.log(1.2)
"""How far beyond those a frame's log brightness may lie before the frame is novel."""


def log_brightness(images: Tensor) -> Tensor:
    """Return the log brightness (B,) of the brightest 4x4 patch in each of `images` (B, 3, H, W) in 0..1.

    The brightest patch tells dusk from shade: a shaded scene still has highlights.
    """
    patch_means = functional.avg_pool2d(images.float(), 4)
    return (patch_means.amax((1, 2, 3)) + 0.01).log()


class Novelty(nn.Module):
    """A score that is above 1 for frames unlike the training frames.

    It is the Mahalanobis distance of a frame's features after PCA, divided by a threshold. The residual that the
    components leave unexplained counts as one more component, or a blank frame could land on the mean.
    Encoders learn to ignore the lighting, so the brightness is scored separately, and the higher score counts.
    """

    mean: Tensor
    """The mean of the training features, shape (width,)."""
    axes: Tensor
    """Their principal axes, shape (width, COMPONENTS). Unused columns are zero."""
    variances: Tensor
    """The variance along each axis and then that of the residual, shape (COMPONENTS + 1,)."""
    threshold: Tensor
    """The distance that scores 1."""
    light: Tensor
    """The middle of the familiar log brightnesses, and half their range."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, COMPONENTS))
        self.register_buffer("variances", torch.ones(COMPONENTS + 1))
        self.register_buffer("threshold", torch.ones(()))
        self.register_buffer("light", torch.ones(2))

    def forward(self, features: Tensor, brightness: Tensor) -> Tensor:
        """Return the scores (B,) of frames, from their pooled `features` (B, width) and their `log_brightness` (B,)."""
        feature_score = self._distance(features) / self.threshold
        middle = self.light[0]
        half_range = self.light[1]
        brightness_score = (brightness - middle).abs() / half_range
        return torch.maximum(feature_score, brightness_score)

    @torch.no_grad()
    def fit(self, training: Tensor, validation: Tensor, brightness: Tensor) -> None:
        """Measure what familiar frames are like. This reseeds torch's random generator.

        Args:
            training: Pooled features (N, width), to which the PCA is fitted.
            validation: Pooled features (M, width) of held-out frames, which set the threshold.
            brightness: The `log_brightness` of all those frames, shape (N + M,).
        """
        self._fit_brightness(brightness)
        self._fit_pca(training)
        threshold = self._distance(validation).quantile(FAMILIAR_FRACTION)
        self.threshold.copy_(threshold.clamp(min=1e-6))

    def _fit_brightness(self, brightness: Tensor) -> None:
        darkest, brightest = brightness.quantile(brightness.new_tensor(BRIGHTNESS_QUANTILES))
        middle = (darkest + brightest) / 2
        half_range = (brightest - darkest) / 2 + BRIGHTNESS_MARGIN
        self.light.copy_(torch.stack([middle, half_range]))

    def _fit_pca(self, features: Tensor) -> None:
        num_frames, width = features.shape
        num_components = min(COMPONENTS, num_frames // 4 + 1, width // 2)
        self.mean.copy_(features.mean(0))
        torch.manual_seed(0)  # The low-rank SVD is randomised.
        _, _, axes = torch.svd_lowrank(features - self.mean, min(2 * num_components, num_frames))
        self.axes[:, :num_components] = axes[:, :num_components]

        variances = self._squared_components(features).mean(0)
        smallest_variance = 1e-6 * float(variances.max()) + 1e-12
        self.variances.copy_(variances.clamp(min=smallest_variance))
        self.variances[-1] /= num_components  # The residual weighs as much as the components together.

    def _distance(self, features: Tensor) -> Tensor:
        """Return the Mahalanobis distances (B,) from the training mean."""
        with float32(features.device):
            return (self._squared_components(features) / self.variances).sum(1).sqrt()

    def _squared_components(self, features: Tensor) -> Tensor:
        """Return the square of each principal component and then the residual's squared norm: (B, COMPONENTS + 1)."""
        centred = features - self.mean
        components = centred @ self.axes
        residual = centred - components @ self.axes.T
        return torch.cat([components.square(), residual.square().sum(1, keepdim=True)], 1)
