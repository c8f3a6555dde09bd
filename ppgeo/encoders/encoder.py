"""The image encoder: any timm backbone, together with the input normalisation that its weights expect.

Callers always pass floats in 0..1, so they need not know where the weights came from.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import timm
import torch
from pydantic import model_validator
from timm.layers.helpers import to_2tuple
from torch import Tensor, nn
from torch.nn import functional

from ppgeo.core.errors import require
from ppgeo.core.serialization import Json
from ppgeo.encoders.stem import adapt_to_frame_pairs, fold_to_gray, stem_name, wrap_in_gray_stems

Freeze = Literal["frozen", "partial", "unfrozen"]
"""What training may change: nothing, the stem and the first stage, or everything."""
DEFAULT_SIZE = (160, 320)
"""The height and width, in pixels, for an encoder that does not record its own."""

# ppgeo's own normalisation is equal in all channels, so summing the first kernel over them gives an exact gray encoder.
DEFAULT_MEAN = (0.45,) * 3
DEFAULT_STD = (0.225,) * 3


@dataclass(frozen=True)
class EncoderSpec:
    """The description that is stored with an encoder's weights, from which the encoder is rebuilt."""

    name: str
    """A timm architecture."""
    mean: tuple[float, ...] = DEFAULT_MEAN
    """What is subtracted from each input channel."""
    std: tuple[float, ...] = DEFAULT_STD
    """What each input channel is then divided by."""
    size: tuple[int, int] | None = None
    """The height and width it was trained at on driving footage, if any."""
    border_bias: bool = False
    """Whether the first convolution is wrapped in a `GrayStem`."""

    @property
    def channels(self) -> int:
        """The number of input channels: 1 for gray, 3 for RGB, 6 for a pair of RGB frames."""
        return len(self.mean)

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        valid_channels = self.channels in (1, 3, 6) and len(self.std) == self.channels
        valid_means = all(abs(mean) <= 1 for mean in self.mean)
        valid_stds = all(1e-3 < std <= 1 for std in self.std)
        if not (valid_channels and valid_means and valid_stds):
            raise ValueError("its normalisation is impossible")
        return self


def require_known(name: str) -> None:
    """Raise `UserError` unless `name` is an architecture that timm can build."""
    # A colon would make timm fetch a configuration from a hub or a folder.
    require(":" not in name and timm.is_model(name), f"'{name}' is not a timm model; try resnet18 or resnet34")


def create_backbone(name: str, pretrained: bool = False, **options: Any) -> Any:
    """Build a timm model, by default without its classifier. `options` go to `timm.create_model`."""
    require_known(name)
    if name.startswith(("vit_", "deit", "eva")):
        options["dynamic_img_size"] = True
    options.setdefault("num_classes", 0)
    return timm.create_model(name, pretrained=pretrained, **options)


def blank_classifier(spec: EncoderSpec, backbone: nn.Module) -> dict[str, Tensor]:
    """Return zeros for each tensor that timm's whole model has and `backbone` lacks, by name."""
    with torch.random.fork_rng(devices=[]):  # Building a model must not change the draws of a seeded run.
        whole_model = create_backbone(spec.name, in_chans=spec.channels, num_classes=None)
    if spec.border_bias:
        wrap_in_gray_stems(whole_model)
    present = backbone.state_dict()
    return {name: torch.zeros_like(tensor) for name, tensor in whole_model.state_dict().items() if name not in present}


class Encoder(nn.Module):
    """A timm backbone that normalises its own input and returns its last feature map.

    Args:
        spec: The architecture and the normalisation.
        backbone: A timm model that matches `spec`. By default one is built, with random weights.

    Attributes:
        width: The number of channels of the last feature map.
        patch_size: The side of a transformer's patches, in pixels; 1 for a convolutional network.
        fixed_size: The height and width that the backbone needs, or None if it takes any.
        recordings: How the footage it was pretrained on was cropped and resized, where that is known.

    Example:
        >>> encoder = Encoder(EncoderSpec("resnet18"))
        >>> encoder(torch.rand(2, 3, 64, 96)).shape
        torch.Size([2, 512, 2, 3])
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec, backbone: Any = None) -> None:
        super().__init__()
        if backbone is None:
            backbone = create_backbone(spec.name, in_chans=spec.channels)
            if spec.border_bias:
                wrap_in_gray_stems(backbone)
        require(hasattr(backbone, "forward_intermediates"), f"timm's {spec.name} does not give feature maps")
        self.backbone: Any = backbone
        self.width: int = backbone.feature_info[-1]["num_chs"]
        self.patch_size = _patch_size(backbone)
        self.fixed_size = _fixed_input_size(backbone)
        self.recordings: list[Json] = []
        # Names rather than modules, as training on several GPUs replaces the BatchNorm layers.
        self._frozen_module_names: list[str] = []
        self._set_spec(spec)

    def forward(self, images: Tensor) -> Tensor:
        """Return the last feature map (B, width, h, w) of `images` (B, C, H, W) in 0..1."""
        return self.pyramid(images, levels=1)[0]

    def pyramid(self, images: Tensor, levels: int | None = None) -> list[Tensor]:
        """Return the backbone's feature maps, from fine to coarse.

        Args:
            images: Floats in 0..1, shape (B, C, H, W). They are resized if the backbone cannot take their size.
            levels: How many maps to return, counting from the last. By default all of them.
        """
        if images.ndim != 4 or images.shape[1] != self.spec.channels:
            raise ValueError(f"expected images of shape (B, {self.spec.channels}, H, W), got {tuple(images.shape)}")
        size = self._backbone_input_size(images.shape[2:])
        if size != tuple(images.shape[2:]):
            images = functional.interpolate(images, size, mode="bilinear")
        normalised = (images - self.mean) / self.std
        maps: list[Tensor] = self.backbone.forward_intermediates(
            normalised, indices=levels, norm=True, intermediates_only=True
        )
        return maps

    def to_gray(self) -> Self:
        """Turn this, in place, into the one-channel encoder that gives the same features for a gray image."""
        if self.spec.channels == 3:
            mean, std, border_bias = fold_to_gray(self.backbone, self.spec.mean, self.spec.std)
            self._set_spec(replace(self.spec, mean=(mean,), std=(std,), border_bias=border_bias))
        return self

    def to_pairs(self, differences: bool = False) -> Self:
        """Turn this, in place, into an encoder of two frames that are stacked in the channels.

        Args:
            differences: Start half of the first filters on the frames' difference, rather than all on their mean.
        """
        adapt_to_frame_pairs(self.backbone, differences)
        self._set_spec(replace(self.spec, mean=self.spec.mean * 2, std=self.spec.std * 2))
        return self

    def freeze(self, mode: Freeze) -> Self:
        """Choose what training may change. Frozen modules keep both their weights and their BatchNorm statistics."""
        modes = get_args(Freeze)
        require(mode in modes, f"freeze is '{mode}'; it must be one of {', '.join(modes)}")
        trained_by_mode = {"frozen": [], "partial": self._stem_and_first_stage(), "unfrozen": [self.backbone]}
        trained: set[nn.Module] = set()
        self.backbone.requires_grad_(False)
        for module in trained_by_mode[mode]:
            module.requires_grad_(True)
            trained.update(module.modules())
        self._frozen_module_names = [name for name, module in self.backbone.named_modules() if module not in trained]
        return self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode as any module does, but leave the frozen modules in evaluation mode."""
        super().train(mode)
        for name in self._frozen_module_names:
            self.backbone.get_submodule(name).training = False
        return self

    def _set_spec(self, spec: EncoderSpec) -> None:
        self.spec = spec
        self.register_buffer("mean", torch.tensor(spec.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.std).view(-1, 1, 1), persistent=False)

    def _backbone_input_size(self, size: Sequence[int]) -> tuple[int, ...]:
        """Return the backbone's fixed size, or else `size` rounded to whole patches."""
        if self.fixed_size:
            return self.fixed_size
        return tuple(max(1, round(side / self.patch_size)) * self.patch_size for side in size)

    def _stem_and_first_stage(self) -> list[nn.Module]:
        """Return the first stage and every module that is listed before it."""
        modules: list[nn.Module] = []
        current = self.backbone
        for path_part in self._first_stage_name().split("."):
            for name, child in current.named_children():
                if name == path_part:
                    break
                modules.append(child)
            current = current.get_submodule(path_part)
        return [*modules, current]

    def _first_stage_name(self) -> str:
        """Return the first stage with weights after the stem: layer1 of a ResNet, the first block of a transformer."""
        modules = dict(self.backbone.named_modules())
        stem = stem_name(self.backbone).split(".")[0]
        for stage in self.backbone.feature_info:
            name: str = stage["module"]
            if name == stem or name not in modules:  # HRNet lists stages that are not modules.
                continue
            if any(parameter.ndim > 1 for parameter in modules[name].parameters()):
                return name
        return stem


def _patch_size(backbone: Any) -> int:
    patch_embedding = getattr(backbone, "patch_embed", None)
    return int(to_2tuple(getattr(patch_embedding, "patch_size", 1))[0])


def _fixed_input_size(backbone: Any) -> tuple[int, ...] | None:
    config = backbone.pretrained_cfg
    if config.get("fixed_input_size") and not getattr(backbone, "dynamic_img_size", False):
        return tuple(config["input_size"][1:])
    return None
