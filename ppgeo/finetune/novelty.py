"""How far a frame's features lie from those that a policy was trained on."""

import torch
from torch import Tensor, nn

from ppgeo.hardware import float32

COMPONENTS = 64
FAMILIAR_SHARE = 0.99
"""Of the validation frames."""


class Novelty(nn.Module):
    """The Mahalanobis distance after PCA, over its threshold: above 1 is novel.

    All that the components leave unexplained counts as one more, or a blank frame could land on the mean.
    """

    mean: Tensor
    axes: Tensor
    variances: Tensor
    threshold: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("axes", torch.zeros(width, COMPONENTS))
        self.register_buffer("variances", torch.ones(COMPONENTS + 1))
        self.register_buffer("threshold", torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        """Pooled features (B, width) to (B,)."""
        with float32(features.device):
            return (self._squares(features) / self.variances).sum(1).sqrt() / self.threshold

    def _squares(self, features: Tensor) -> Tensor:
        centred = features - self.mean
        along = centred @ self.axes
        return torch.cat([along.square(), (centred - along @ self.axes.T).square().sum(1, keepdim=True)], 1)

    @torch.no_grad()
    def fit(self, training: Tensor, validation: Tensor) -> None:
        """Pooled features (N, width) of each."""
        count = min(COMPONENTS, len(training) // 4 + 1, training.shape[1] // 2)
        self.mean.copy_(training.mean(0))
        torch.manual_seed(0)
        self.axes[:, :count] = torch.svd_lowrank(training - self.mean, min(2 * count, len(training)))[2][:, :count]
        variances = self._squares(training).mean(0)
        self.variances.copy_(variances.clamp(min=1e-6 * float(variances.max()) + 1e-12))
        self.variances[-1] /= count  # The rest weighs as much as the components together.
        self.threshold.copy_(self(validation).quantile(FAMILIAR_SHARE).clamp(min=1e-6))
