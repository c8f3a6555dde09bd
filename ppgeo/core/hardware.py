"""Picks the device and the fastest number format on it."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Literal, TypeVar, cast

import psutil  # type: ignore[import-untyped]
import torch
from torch import nn

from ppgeo.core.errors import require

Precision = Literal["no", "bf16", "fp16"]
_FORMATS = {"bf16": torch.bfloat16, "fp16": torch.float16}
ModuleT = TypeVar("ModuleT", bound=nn.Module)


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision() -> Precision:
    """Returns the format that the user chose, or else a 16-bit one if the hardware has it: emulation is slow."""
    choice = os.environ.get("PPGEO_PRECISION", "auto")
    require(choice in ("auto", "float32"), f"PPGEO_PRECISION is '{choice}'; it must be auto or float32")
    if choice == "float32":
        return "no"
    if chosen := _precision_from_accelerate():
        return chosen
    if torch.cuda.is_available():
        generation = torch.cuda.get_device_capability()[0]
        return "bf16" if generation >= 8 else "fp16" if generation == 7 else "no"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"


def _precision_from_accelerate() -> Precision | None:
    """Returns the `--mixed_precision` given to accelerate, or None if none was."""
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION")
    if asked is None or (asked == "no" and _launched_without_precision()):
        return None
    require(asked in ("no", *_FORMATS), f"--mixed_precision {asked}: must be no, bf16 or fp16")
    require(asked != "fp16" or torch.cuda.is_available(), "--mixed_precision fp16: needs a CUDA GPU; use bf16 or no")
    return cast(Precision, asked)


@cache
def _launched_without_precision() -> bool:
    """Returns whether `accelerate launch` started this process with neither that option nor a configuration file.

    It then passes on "no", as if the user had asked for it. Only its command line tells the two apart.
    """
    from accelerate.commands.config.config_args import default_config_file

    for parent in psutil.Process().parents():
        words = parent.as_dict(["cmdline"])["cmdline"] or []
        if any(Path(word).name.startswith("accelerate") for word in words):
            options = {word.removeprefix("--").replace("-", "_").partition("=")[0] for word in words}
            has_default_file = Path(default_config_file).is_file() and "cpu" not in options
            return not (has_default_file or options & {"mixed_precision", "config_file"})
    return False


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


def cast_convolutions(module: ModuleT) -> ModuleT:
    """For a network that is no longer trained: stores its kernels in the format that autocast would give them."""
    if (precision := mixed_precision()) != "no":
        for conv in (child for child in module.modules() if isinstance(child, nn.Conv2d) and child.out_channels > 6):
            conv.to(_FORMATS[precision])  # The few-channel output layers run in float32.
    return module


def to_float(frames: torch.Tensor) -> torch.Tensor:
    """uint8 (..., H, W, C) to floats in 0..1 (..., C, H, W), still channels-last in memory."""
    return frames.movedim(-1, -3).float().div_(255)
