"""Picks the device and the fastest number format on it."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager
from typing import Literal, TypeVar

import torch
from torch import nn

from ppgeo.errors import require

Precision = Literal["no", "bf16", "fp16"]
_FORMATS = {"bf16": torch.bfloat16, "fp16": torch.float16}
ModuleT = TypeVar("ModuleT", bound=nn.Module)


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision() -> Precision:
    """A 16-bit format only where the hardware has it: emulation is slower than float32."""
    choice = os.environ.get("PPGEO_PRECISION", "auto")
    require(choice in ("auto", "float32"), f"PPGEO_PRECISION is '{choice}'; it must be auto or float32")
    if choice == "float32":
        return "no"
    if torch.cuda.is_available():
        generation = torch.cuda.get_device_capability()[0]
        return "bf16" if generation >= 8 else "fp16" if generation == 7 else "no"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"


def autocast(device: torch.device) -> AbstractContextManager[object]:
    precision = mixed_precision()
    return torch.autocast(device.type, _FORMATS.get(precision, torch.bfloat16), precision != "no")


def float32(device: torch.device) -> AbstractContextManager[object]:
    """Turns autocast off. Geometry needs this: bf16 rounds the coordinate 300.7 to 300."""
    return torch.autocast(device.type, enabled=False)


def reuse_freed_memory() -> None:
    """Stops glibc from handing large tensors back to the kernel, which would fault every page in again next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def channels_last(module: ModuleT, device: torch.device) -> ModuleT:
    return module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def narrow_convolutions(module: ModuleT) -> ModuleT:
    """For a network that is no longer trained: stores its kernels in the format that autocast would give them."""
    if (precision := mixed_precision()) != "no":
        for conv in (child for child in module.modules() if isinstance(child, nn.Conv2d) and child.out_channels > 6):
            conv.to(_FORMATS[precision])  # The few-channel output layers run in float32.
    return module


def to_float(frames: torch.Tensor) -> torch.Tensor:
    """uint8 (..., H, W, C) to floats in 0..1 (..., C, H, W), still channels-last in memory."""
    return frames.movedim(-1, -3).float().div_(255)
