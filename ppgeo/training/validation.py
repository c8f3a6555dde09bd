"""Computing a task's metrics on held-out samples, and choosing the best model by them."""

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
    """Return the task's summarised metrics over all `samples`. This leaves `task` in evaluation mode.

    Every rank must call it. They divide the batches between them, so that each sample counts exactly once.
    """
    accelerator = start_accelerator()
    channels_last(task, accelerator.device).eval()
    sums: dict[str, Tensor | float] = defaultdict(float)
    first = accelerator.process_index * batch_size
    stride = accelerator.num_processes * batch_size
    for start in range(first, samples.count, stride):
        indices = np.arange(start, min(start + batch_size, samples.count))
        with autocast(accelerator.device):
            batch = to_device(samples.read(indices), accelerator.device)
            loss, metrics = task(batch)
        for name, value in {"loss": loss, **metrics}.items():
            sums[name] += value.double() * len(indices)
    sums_by_rank = gather_object([{name: float(value) for name, value in sums.items()}])
    means = {}
    for name in sums_by_rank[0]:
        total = sum(rank_sums.get(name, 0) for rank_sums in sums_by_rank)  # A rank may have had no batch.
        means[name] = total / samples.count
    return task.summarise(means)


def is_new_best(score: float, scores: Sequence[float], tie_margin: float) -> bool:
    """Return whether the latest model counts as the best so far. Lower is better.

    Args:
        score: The latest model's validation score.
        scores: All the scores that it can be compared with, itself included.
        tie_margin: A later model wins within this fraction of the lowest score, as small validation sets are noisy.

    Example:
        >>> is_new_best(1.02, [1.0, 1.5, 1.02], tie_margin=0.04)
        True
    """
    return score <= min(scores) * (1 + tie_margin)
