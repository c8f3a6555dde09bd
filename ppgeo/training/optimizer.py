"""Fused AdamW that clips gradients, and skips a step whose gradient is not finite, without waiting for the device."""

from typing import Any

import torch
from torch import Tensor, nn

MAX_GRADIENT_NORM = 10.0
"""The norm, over all parameters together, to which gradients are clipped."""


def _in_memory_order(tensor: Tensor) -> Tensor:
    """View a channels-last kernel (O, I, H, W) as the contiguous (O, H, W, I) that it is in memory."""
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


class AdamW(torch.optim.AdamW):
    """An AdamW that updates contiguous views of the parameters. The fused CPU kernel would copy anything else, twice.

    After the backward pass, call `take_gradients`, `clip_or_skip` and `step`, in that order.

    Args:
        groups: Parameter groups of a channels-last model. A group's `lr_factor` scales its learning rate.
        weight_decay: The decoupled weight decay.
    """

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float) -> None:
        self.views: dict[Tensor, Tensor] = {}
        view_groups = []
        for group in groups:
            views = {parameter: _in_memory_order(parameter.detach()) for parameter in group["params"]}
            self.views |= views
            view_groups.append(group | {"params": list(views.values())})
        super().__init__(view_groups, weight_decay=weight_decay, fused=True)

    def set_lr(self, lr: float) -> None:
        """Set each group's learning rate to `lr` times its `lr_factor`."""
        for group in self.param_groups:
            group["lr"] = lr * group.get("lr_factor", 1.0)

    def take_gradients(self) -> None:
        """Move the gradients from the model's parameters to the views that this optimiser updates."""
        for parameter, view in self.views.items():
            view.grad = None if parameter.grad is None else _in_memory_order(parameter.grad).contiguous()
            parameter.grad = None

    def clip_or_skip(self, has_scaler: bool) -> Tensor:
        """Make the next step use clipped gradients, or do nothing if they are not finite.

        Args:
            has_scaler: Whether a float16 `GradScaler` takes the step. It does its own skipping.

        Returns:
            A boolean scalar on the device: whether the step will be skipped.
        """
        gradients = [view.grad for view in self.views.values() if view.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        skipped = ~norm.isfinite()
        if has_scaler:
            nn.utils.clip_grads_with_norm_(list(self.views.values()), MAX_GRADIENT_NORM, norm)
        else:
            # The fused kernel reads these: it skips if `found_inf` is set, and divides the gradients by `grad_scale`.
            self.found_inf = skipped.float()
            self.grad_scale = (norm / MAX_GRADIENT_NORM).clamp(min=1)
        return skipped
