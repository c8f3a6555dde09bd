"""An encoder that returns all of its feature maps, for segmentation and detection heads."""

from timm.models import FeatureInfo
from torch import Tensor, nn

from ppgeo.encoders.encoder import Encoder


class FeaturePyramid(nn.Module):
    """Wraps an encoder to behave like a timm model built with `features_only=True`.

    Attributes:
        encoder: The wrapped encoder.
        feature_info: `channels()` lists the channels of each map, and `reduction()` its stride in pixels.
    """

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        stages = [dict(stage) for stage in encoder.backbone.feature_info]
        self.feature_info = FeatureInfo(stages, out_indices=tuple(range(len(stages))))

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the feature maps (B, channels, H / stride, W / stride) of `images` (B, C, H, W) in 0..1, finest first.

        A transformer resizes the images first if it cannot take their size, and H and W are then the new size.
        """
        return self.encoder.pyramid(images, levels=len(self.feature_info))
