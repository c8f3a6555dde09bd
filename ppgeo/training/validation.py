"""A task's figures on held-out samples."""

from collections import defaultdict

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor

from ppgeo.core.hardware import autocast, channels_last
from ppgeo.training.run_folder import start_accelerator
from ppgeo.training.sampler import Samples, to_device
from ppgeo.training.task import Task


@torch.no_grad()
def validate(task: Task, samples: Samples, batch_size: int) -> dict[str, float]:
    """Every sample counts once, however many ranks share the work. Leaves `task` in evaluation mode."""
    accelerator = start_accelerator()
    channels_last(task, accelerator.device).eval()
    sums: dict[str, Tensor | float] = defaultdict(float)
    for start in range(accelerator.process_index * batch_size, samples.count, accelerator.num_processes * batch_size):
        indices = np.arange(start, min(start + batch_size, samples.count))
        with autocast(accelerator.device):
            loss, metrics = task(to_device(samples.read(indices), accelerator.device))
        for name, value in {"loss": loss, **metrics}.items():
            sums[name] += value.double() * len(indices)
    shares = gather_object([{name: float(value) for name, value in sums.items()}])
    return task.summarise({name: sum(share.get(name, 0) for share in shares) / samples.count for name in shares[0]})
