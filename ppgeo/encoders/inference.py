"""A faster copy of a network that is only run, never trained."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Generic

import torch
from timm.models.resnet import ResNet
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ppgeo.core.hardware import (
    ModuleT,
    autocast,
    cast_convolutions,
    channels_last,
    default_device,
    reuse_freed_memory,
)


def fold_batch_norm(module: ModuleT) -> ModuleT:
    """BatchNorm goes into the convolution before it. Only in ResNets, whose layers run in the order they are listed."""
    module = copy.deepcopy(module).eval().requires_grad_(False)
    for backbone in [child for child in module.modules() if isinstance(child, ResNet)]:
        for parent in list(backbone.modules()):
            for (name, conv), (following, norm) in pairwise(list(parent.named_children())):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    setattr(parent, name, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, following, nn.Identity())
    return module


class InferenceModel(Generic[ModuleT]):
    """Runs a copy of `module` on the best device, in its fastest layout and precision, without gradients."""

    def __init__(self, module: ModuleT, device: torch.device | None = None) -> None:
        self.device = device or default_device()
        self.module = cast_convolutions(channels_last(fold_batch_norm(module), self.device))
        reuse_freed_memory()

    @contextmanager
    def running(self) -> Iterator[ModuleT]:
        with torch.no_grad(), autocast(self.device):
            yield self.module

    def __call__(self, *inputs: Tensor) -> Any:
        with self.running() as module:
            return module(*(tensor.to(self.device) for tensor in inputs))
