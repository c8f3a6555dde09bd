"""Makes a faster copy of a network that is only run, never trained."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from timm.models.resnet import ResNet
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ppgeo.core.hardware import (
    autocast,
    cast_convolutions,
    channels_last,
    default_device,
    reuse_freed_memory,
)


def fold_batch_norm[ModuleT: nn.Module](module: ModuleT) -> ModuleT:
    """Return a frozen copy of `module` in which each BatchNorm is merged into the convolution before it.

    Only ResNets are changed, as their layers are known to run in the order in which they are listed.
    """
    module = copy.deepcopy(module).eval().requires_grad_(False)
    resnets = [child for child in module.modules() if isinstance(child, ResNet)]
    for resnet in resnets:
        for parent in list(resnet.modules()):
            _fold_children(parent)
    return module


def _fold_children(parent: nn.Module) -> None:
    children = list(parent.named_children())
    for (conv_name, conv), (norm_name, norm) in pairwise(children):
        if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
            setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
            setattr(parent, norm_name, nn.Identity())


class InferenceModel[ModuleT: nn.Module]:
    """A copy of a module that runs without gradients, in the device's fastest memory layout and precision.

    Args:
        module: The network to copy. It is left as it is.
        device: Where to run it. By default a GPU, if there is one.
    """

    def __init__(self, module: ModuleT, device: torch.device | None = None) -> None:
        self.device = device or default_device()
        folded = fold_batch_norm(module)
        self.module = cast_convolutions(channels_last(folded, self.device))
        reuse_freed_memory()

    @contextmanager
    def running(self) -> Iterator[ModuleT]:
        """Yield the copy with gradients off and autocast on, for calls other than its `forward`."""
        with torch.no_grad(), autocast(self.device):
            yield self.module

    def __call__(self, *inputs: Tensor) -> Any:
        """Move `inputs` to the device and run the copy on them."""
        with self.running() as module:
            return module(*(tensor.to(self.device) for tensor in inputs))
