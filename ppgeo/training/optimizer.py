"""Fused AdamW that clips, and skips a step that is not finite, without asking the host."""

from typing import Any

import torch
from torch import Tensor, nn

MAX_GRADIENT_NORM = 10.0


def _as_stored(tensor: Tensor) -> Tensor:
    """A channels-last kernel as the contiguous tensor that it is in memory."""
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


class AdamW(torch.optim.AdamW):
    """Steps on contiguous views of the parameters. The fused CPU kernel would copy anything else, twice."""

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float) -> None:
        self.views = {parameter: _as_stored(parameter.detach()) for group in groups for parameter in group["params"]}
        groups = [group | {"params": [self.views[parameter] for parameter in group["params"]]} for group in groups]
        super().__init__(groups, weight_decay=weight_decay, fused=True)

    def set_lr(self, rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = rate * group.get("lr_factor", 1.0)

    def take_gradients(self) -> None:
        for parameter, view in self.views.items():
            view.grad = None if parameter.grad is None else _as_stored(parameter.grad).contiguous()
            parameter.grad = None

    def guard(self, by_scaler: bool) -> Tensor:
        """Readies the next step, and returns whether it will be skipped. A float16 scaler does its own skipping."""
        norm = nn.utils.get_total_norm(
            [view.grad for view in self.views.values() if view.grad is not None], foreach=True
        )
        failed = ~norm.isfinite()
        if by_scaler:
            nn.utils.clip_grads_with_norm_(list(self.views.values()), MAX_GRADIENT_NORM, norm)
        else:
            self.found_inf, self.grad_scale = failed.float(), (norm / MAX_GRADIENT_NORM).clamp(min=1)
        return failed
