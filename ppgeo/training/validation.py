"""A task's figures on held-out samples."""

from collections import defaultdict
from collections.abc import Sequence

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


def is_new_best(score: float, scores: Sequence[float], tie_margin: float) -> bool:
    """Return whether the latest validation `score` takes the lead. Lower is better.

    Args:
        score: That of the latest model.
        scores: All that it can be compared with, itself included.
        tie_margin: A later model wins within this fraction of the lowest score, as small validation sets are noisy.

    Example:
        >>> is_new_best(1.02, [1.0, 1.5, 1.02], tie_margin=0.04)
        True
    """
    return score <= min(scores) * (1 + tie_margin)
