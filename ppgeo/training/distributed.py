"""Adapting a model to training in several processes (ranks) at once."""

import numpy as np
import torch
from timm.layers.norm_act import convert_sync_batchnorm
from torch import nn

from ppgeo.core.hardware import autocast
from ppgeo.training.sampler import Samples, to_device
from ppgeo.training.task import Task


def synchronise_batchnorm(model: nn.Module) -> None:
    """Replace the BatchNorm layers inside `model` with ones that compute their batch statistics over all GPUs."""
    # PyTorch's own converter drops the activation that timm keeps inside a BatchNorm layer.
    convert_sync_batchnorm(model)


def freeze_unused_parameters(task: Task, samples: Samples, device: torch.device) -> None:
    """Freeze the parameters that get no gradient from a trial batch. This leaves `task` in evaluation mode.

    Otherwise the ranks would wait for the gradients of layers that nothing calls, such as MobileNet's last ones.
    """
    trainable = [parameter for parameter in task.parameters() if parameter.requires_grad]
    task.eval()
    with autocast(device):
        batch = to_device(samples.read(np.zeros(2, np.int64)), device)
        loss, _ = task(batch)
    gradients = torch.autograd.grad(loss, trainable, allow_unused=True)
    for parameter, gradient in zip(trainable, gradients, strict=True):
        parameter.requires_grad_(gradient is not None)


def broadcast_buffers(model: nn.Module) -> None:
    """Give every rank the main rank's buffers. Each rank's BatchNorm statistics drift by its own last batch."""
    for buffer in model.buffers():
        torch.distributed.broadcast(buffer, 0)
