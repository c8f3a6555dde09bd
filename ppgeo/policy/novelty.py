"""How far a frame's features lie from those that a policy was trained on."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ppgeo.core.hardware import float32

COMPONENTS = 64
FAMILIAR_SHARE = 0.99
"""Of the validation frames."""
LIGHT_MARGIN = math.log(1.2)
"""Beyond the darkest and the brightest familiar frames."""


def log_brightness(images: Tensor) -> Tensor:
    """The log brightness (B,) of the brightest patch of images (B, 3, H, W). Shade leaves highlights; dusk does not."""
    return (functional.avg_pool2d(images.float(), 4).amax((1, 2, 3)) + 0.01).log()


class Novelty(nn.Module):
    """The Mahalanobis distance after PCA, over its threshold: above 1 is novel.

    All that the components leave unexplained counts as one more, or a blank frame could land on the mean.
    Encoders learn to ignore the light, so that is judged apart, and the higher score counts.
    """

    mean: Tensor
    axes: Tensor
    variances: Tensor
    threshold: Tensor
    light: Tensor
    """The middle of the familiar log brightnesses, and half their range."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, COMPONENTS))
        self.register_buffer("variances", torch.ones(COMPONENTS + 1))
        self.register_buffer("threshold", torch.ones(()))
        self.register_buffer("light", torch.ones(2))

    def forward(self, features: Tensor, light: Tensor) -> Tensor:
        """Pooled features (B, width) and `log_brightness` their frames to (B,)."""
        return torch.maximum(self._distance(features) / self.threshold, (light - self.light[0]).abs() / self.light[1])

    def _distance(self, features: Tensor) -> Tensor:
        with float32(features.device):
            return (self._squares(features) / self.variances).sum(1).sqrt()

    def _squares(self, features: Tensor) -> Tensor:
        centred = features - self.mean
        along = centred @ self.axes
        return torch.cat([along.square(), (centred - along @ self.axes.T).square().sum(1, keepdim=True)], 1)

    @torch.no_grad()
    def fit(self, training: Tensor, validation: Tensor, light: Tensor) -> None:
        """Pooled features (N, width) of each, and the `light` of both."""
        darkest, brightest = light.quantile(light.new_tensor([0.005, 0.995]))
        self.light.copy_(torch.stack([(darkest + brightest) / 2, (brightest - darkest) / 2 + LIGHT_MARGIN]))
        count = min(COMPONENTS, len(training) // 4 + 1, training.shape[1] // 2)
        self.mean.copy_(training.mean(0))
        torch.manual_seed(0)
        self.axes[:, :count] = torch.svd_lowrank(training - self.mean, min(2 * count, len(training)))[2][:, :count]
        variances = self._squares(training).mean(0)
        self.variances.copy_(variances.clamp(min=1e-6 * float(variances.max()) + 1e-12))
        self.variances[-1] /= count  # The rest weighs as much as the components together.
        self.threshold.copy_(self._distance(validation).quantile(FAMILIAR_SHARE).clamp(min=1e-6))
