"""The one encoder contract: any timm backbone behind its own normalisation."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import timm
import torch
from pydantic import model_validator
from timm.layers.helpers import to_2tuple
from torch import Tensor, nn
from torch.nn import functional

from ppgeo.core.errors import require
from ppgeo.core.serialization import Json
from ppgeo.encoders.stem import adapt_to_gray, fold_to_gray, stack_frames, stem_name

Freeze = Literal["frozen", "partial", "unfrozen"]
FREEZE_MODES = ("frozen", "partial", "unfrozen")
DEFAULT_SIZE = (160, 320)
OWN_MEAN, OWN_STD = (0.45,) * 3, (0.225,) * 3
"""Equal in all channels, so that summing the first kernel over them gives an exact gray encoder."""


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    """A timm architecture."""
    mean: tuple[float, ...] = OWN_MEAN
    std: tuple[float, ...] = OWN_STD
    """One value for each input channel."""
    size: tuple[int, int] | None = None
    """The height and width it was trained at on driving footage, if any."""
    border_bias: bool = False
    """Whether the stem is a `GrayStem`."""

    @property
    def channels(self) -> int:
        return len(self.mean)

    @model_validator(mode="after")
    def _check_stored(self) -> Self:
        if not (
            len(self.mean) == len(self.std) in (1, 3, 6)
            and all(abs(mean) <= 1 for mean in self.mean)
            and all(1e-3 < std <= 1 for std in self.std)
        ):
            raise ValueError("its normalisation is impossible")
        return self


def require_known(name: str) -> None:
    # A colon would make timm fetch a configuration from a hub or a folder.
    require(":" not in name and timm.is_model(name), f"'{name}' is not a timm model; try resnet18 or resnet34")


def create_backbone(name: str, pretrained: bool = False, **options: Any) -> Any:
    require_known(name)
    if name.startswith(("vit_", "deit", "eva")):
        options["dynamic_img_size"] = True
    options.setdefault("num_classes", 0)
    return timm.create_model(name, pretrained=pretrained, **options)


def blank_classifier(spec: EncoderSpec, backbone: nn.Module) -> dict[str, Tensor]:
    """Returns zeros for each tensor that timm's whole model has and `backbone` lacks, by name."""
    with torch.random.fork_rng(devices=[]):  # Building a model must not change the draws of a seeded run.
        whole = create_backbone(spec.name, in_chans=spec.channels, num_classes=None)
    if spec.border_bias:
        adapt_to_gray(whole)
    kept = backbone.state_dict()
    return {name: torch.zeros_like(tensor) for name, tensor in whole.state_dict().items() if name not in kept}


class Encoder(nn.Module):
    """Takes floats in 0..1 (B, C, H, W) and returns the last feature map (B, width, h, w)."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec, backbone: Any = None) -> None:
        super().__init__()
        if backbone is None:
            backbone = create_backbone(spec.name, in_chans=spec.channels)
            if spec.border_bias:
                adapt_to_gray(backbone)
        require(hasattr(backbone, "forward_intermediates"), f"timm's {spec.name} does not give feature maps")
        self.backbone: Any = backbone
        self.width: int = backbone.feature_info[-1]["num_chs"]
        self.patch: int = to_2tuple(getattr(getattr(backbone, "patch_embed", None), "patch_size", 1))[0]
        fixed = backbone.pretrained_cfg.get("fixed_input_size") and not getattr(backbone, "dynamic_img_size", False)
        self.only_size: tuple[int, ...] | None = tuple(backbone.pretrained_cfg["input_size"][1:]) if fixed else None
        self.recordings: list[Json] = []
        """How the footage it was pretrained on was framed, where that is known."""
        self._held: list[str] = []
        """The frozen modules, by name: training on several GPUs replaces the BatchNorm layers."""
        self._describe(spec)

    def _describe(self, spec: EncoderSpec) -> None:
        self.spec = spec
        self.register_buffer("mean", torch.tensor(spec.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.pyramid(images, levels=1)[0]

    def pyramid(self, images: Tensor, levels: int | None = None) -> list[Tensor]:
        """The last `levels` feature maps, or all of them, from fine to coarse."""
        if images.ndim != 4 or images.shape[1] != self.spec.channels:
            raise ValueError(f"expected images of shape (B, {self.spec.channels}, H, W), got {tuple(images.shape)}")
        size = self.only_size or tuple(max(1, round(side / self.patch)) * self.patch for side in images.shape[2:])
        if size != tuple(images.shape[2:]):
            images = functional.interpolate(images, size, mode="bilinear")
        maps: list[Tensor] = self.backbone.forward_intermediates(
            (images - self.mean) / self.std, indices=levels, norm=True, intermediates_only=True
        )
        return maps

    def to_gray(self) -> Self:
        """Becomes the one-channel encoder that gives the same features for a gray image."""
        if self.spec.channels == 3:
            mean, std, border_bias = fold_to_gray(self.backbone, self.spec.mean, self.spec.std)
            self._describe(replace(self.spec, mean=(mean,), std=(std,), border_bias=border_bias))
        return self

    def to_pairs(self, differences: bool = False) -> Self:
        """Becomes an encoder of two frames stacked in the channels."""
        stack_frames(self.backbone, differences)
        self._describe(replace(self.spec, mean=self.spec.mean * 2, std=self.spec.std * 2))
        return self

    def freeze(self, mode: Freeze) -> Self:
        """Frozen parts keep their weights and their BatchNorm statistics, whatever `train()` is told."""
        require(mode in FREEZE_MODES, f"freeze is '{mode}'; it must be one of {', '.join(FREEZE_MODES)}")
        trained = {"frozen": [], "partial": self._early_modules(), "unfrozen": [self.backbone]}[mode]
        self.backbone.requires_grad_(False)
        for module in trained:
            module.requires_grad_(True)
        inside = {child for module in trained for child in module.modules()}
        self._held = [name for name, module in self.backbone.named_modules() if module not in inside]
        return self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self._held:
            self.backbone.get_submodule(name).training = False
        return self

    def _early_modules(self) -> list[nn.Module]:
        """From the stem to the end of the first stage: layer1 of a ResNet, the first block of a transformer."""
        known = dict(self.backbone.named_modules())  # HRNet lists stages that are not modules.
        stages = [info["module"] for info in self.backbone.feature_info if info["module"] in known]
        stem = stem_name(self.backbone).split(".")[0]
        last = next(
            (stage for stage in stages if any(p.ndim > 1 for p in self._parameters_of(stage)) and stage != stem), stem
        )
        modules: list[nn.Module] = []
        parent = self.backbone
        for part in last.split("."):
            for name, child in parent.named_children():
                if name == part:
                    break
                modules.append(child)
            parent = parent.get_submodule(part)
        return [*modules, parent]

    def _parameters_of(self, name: str) -> list[Tensor]:
        return list(self.backbone.get_submodule(name).parameters())
