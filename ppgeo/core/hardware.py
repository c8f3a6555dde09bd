"""Choosing the device, and the floating-point precision and memory layout that are fastest on it."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Literal, cast

import psutil  # type: ignore[import-untyped]
import torch
from torch import nn

from ppgeo.core.errors import require

Precision = Literal["no", "bf16", "fp16"]
"""A mode of mixed precision, as accelerate names it. `no` means float32 throughout."""

_HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_MAX_OUTPUT_LAYER_CHANNELS = 6
"""A convolution with no more output channels than this is an output layer. These run in float32."""
# Parameters of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def default_device() -> torch.device:
    """Return the CUDA device if there is one, or else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision() -> Precision:
    """Return the precision that the user chose, or else the fastest one for the hardware.

    The user chooses with `PPGEO_PRECISION=float32`, or with accelerate's `--mixed_precision`.
    """
    choice = os.environ.get("PPGEO_PRECISION", "auto")
    require(choice in ("auto", "float32"), f"PPGEO_PRECISION is '{choice}'; it must be auto or float32")
    if choice == "float32":
        return "no"
    return _precision_from_accelerate() or _native_precision()


def _native_precision() -> Precision:
    """Return a 16-bit precision only if the hardware supports it natively, since emulation is slow."""
    if not torch.cuda.is_available():
        return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"
    compute_capability = torch.cuda.get_device_capability()[0]
    if compute_capability >= 8:  # Ampere and later.
        return "bf16"
    if compute_capability == 7:  # Volta and Turing.
        return "fp16"
    return "no"


def _precision_from_accelerate() -> Precision | None:
    """Return the `--mixed_precision` given to accelerate, or None if none was."""
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION")
    if asked is None or (asked == "no" and _launched_without_precision()):
        return None
    require(asked in ("no", *_HALF_DTYPES), f"--mixed_precision {asked}: must be no, bf16 or fp16")
    require(asked != "fp16" or torch.cuda.is_available(), "--mixed_precision fp16: needs a CUDA GPU; use bf16 or no")
    return cast(Precision, asked)


@cache
def _launched_without_precision() -> bool:
    """Return whether `accelerate launch` started this process with neither `--mixed_precision` nor a config file.

    It then passes on "no", as if the user had asked for it. Only its command line tells the two apart.
    """
    from accelerate.commands.config.config_args import default_config_file

    for parent in psutil.Process().parents():
        words = parent.as_dict(["cmdline"])["cmdline"] or []
        if any(Path(word).name.startswith("accelerate") for word in words):
            options = {word.removeprefix("--").replace("-", "_").partition("=")[0] for word in words}
            uses_default_file = Path(default_config_file).is_file() and "cpu" not in options
            return not (uses_default_file or options & {"mixed_precision", "config_file"})
    return False


def autocast(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which networks on `device` run in the precision of `mixed_precision()`."""
    precision = mixed_precision()
    dtype = _HALF_DTYPES.get(precision, torch.bfloat16)
    return torch.autocast(device.type, dtype, enabled=precision != "no")


def float32(device: torch.device) -> AbstractContextManager[object]:
    """Return a context that turns autocast off. Geometry needs this: bf16 rounds the coordinate 300.7 to 300."""
    return torch.autocast(device.type, enabled=False)


def reuse_freed_memory() -> None:
    """Make glibc keep freed memory in this process, which speeds up networks on the CPU.

    By default it hands large tensors back to the kernel, and the next step faults every page in again.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def channels_last[ModuleT: nn.Module](module: ModuleT, device: torch.device) -> ModuleT:
    """Move `module` to `device` in the channels-last memory format, in place, and return it."""
    return module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def cast_convolutions[ModuleT: nn.Module](module: ModuleT) -> ModuleT:
    """Convert the convolutions of `module` to autocast's dtype, in place, so that no call has to convert them.

    This is only for a network that is no longer trained. Output layers stay in float32.
    """
    precision = mixed_precision()
    if precision == "no":
        return module
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) and layer.out_channels > _MAX_OUTPUT_LAYER_CHANNELS:
            layer.to(_HALF_DTYPES[precision])
    return module


def to_float(frames: torch.Tensor) -> torch.Tensor:
    """Convert uint8 frames (..., H, W, C) to floats in 0..1 (..., C, H, W), still channels-last in memory.

    Example:
        >>> to_float(torch.zeros(2, 64, 128, 3, dtype=torch.uint8)).shape
        torch.Size([2, 3, 64, 128])
    """
    return frames.movedim(-1, -3).float().div_(255)
