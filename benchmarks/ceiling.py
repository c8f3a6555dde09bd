"""What this machine's convolutions can do at best, and how many operations a piece of work needs."""

import time

import torch
from torch.utils.flop_counter import FlopCounterMode

from ppgeo.core.hardware import autocast, default_device


def clock():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def gigaflops_of(work, *arguments):
    with FlopCounterMode(display=False) as counter:
        work(*arguments)
    return counter.get_total_flops() / 1e9


@torch.no_grad()
def convolution_ceiling(mixed=True):
    """GFLOP a second of one large 3x3 convolution, in the precision that training uses or else in float32."""
    device = default_device()
    conv = torch.nn.Conv2d(256, 256, 3, padding=1).to(device, memory_format=torch.channels_last)
    images = torch.randn(12 if device.type == "cpu" else 96, 256, 40, 80, device=device)
    images, durations = images.contiguous(memory_format=torch.channels_last), []
    with autocast(device) if mixed else torch.autocast(device.type, enabled=False):
        images = conv(images)
        for _ in range(8):
            started = clock()
            conv(images)
            durations.append(clock() - started)
        return {"gigaflops_per_second": gigaflops_of(conv, images) / min(durations)}
