"""Where a policy looks."""

import numpy as np
import torch
from torch import Tensor

from ppgeo.imaging.arrays import Array
from ppgeo.policy.config import Saliency
from ppgeo.policy.model import Policy, PolicyFeatures
from ppgeo.policy.novelty import log_brightness
from ppgeo.viz.saliency import eigen_cam, grad_cam, visual_backprop


@torch.no_grad()
def explain(
    policy: Policy,
    inputs: tuple[Tensor, Tensor, Tensor | None],
    memory: Tensor | None = None,
    method: Saliency = "eigen-cam",
    output: int = 0,
) -> tuple[Tensor, Tensor, Array]:
    """What the policy gives for images, state and depth, and a heat map in 0..1 (N, h, w) for each frame."""
    images, state, depth = inputs
    nearness = policy.nearness(images, depth)
    pyramid = policy.fusion.encode(policy.encoder, images, nearness, None if method == "visual-backprop" else 1)
    maps = pyramid[-1]
    results, after = policy.predict(
        PolicyFeatures(maps, policy.fusion(maps, nearness), log_brightness(images)), state, memory
    )
    if method != "grad-cam":
        return results, after, eigen_cam(maps) if method == "eigen-cam" else visual_backprop(pyramid)
    heats, centre = [], policy.spec.mean[output] if output else policy.spec.straight
    for number in range(len(maps)):  # One by one, or a frame would be credited with the commands that follow it.
        one = slice(number, number + 1)
        with torch.enable_grad():
            own = maps[one].detach().requires_grad_()
            features = policy.fusion(own, None if nearness is None else nearness[one])
            commands, kept = policy.run_head(features[None], state[None, one], memory)
            (gradient,) = torch.autograd.grad((commands[0, 0, output] - centre).abs(), own)
        memory = kept.detach()
        heats.append(grad_cam(own, gradient))
    return results, after, np.concatenate(heats)
