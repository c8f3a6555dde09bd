"""Runs a policy and makes saliency maps: heat maps of the image regions that matter to it."""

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
    hidden_state: Tensor | None = None,
    method: Saliency = "eigen-cam",
    output: int = 0,
) -> tuple[Tensor, Tensor, Array]:
    """Run a policy on N consecutive frames, and make a saliency map for each.

    Args:
        policy: A trained policy.
        inputs: The images, vehicle state and depth, as `Policy.forward` takes them.
        hidden_state: The head's state before the first frame, or None at the start of a drive.
        method: How the maps are made.
        output: The index of the command that Grad-CAM explains. The other methods ignore it.

    Returns:
        The policy's results (N, R), its next hidden state, and the saliency maps (N, h, w) in 0..1.
    """
    images, state, depth = inputs
    disparity = policy.normalised_disparity(images, depth)
    levels = None if method == "visual-backprop" else 1
    pyramid = policy.fusion.encode(policy.encoder, images, disparity, levels)
    maps = pyramid[-1]
    encoded = PolicyFeatures(maps, policy.fusion(maps, disparity), log_brightness(images))
    results, next_state = policy.predict(encoded, state, hidden_state)
    if method == "eigen-cam":
        saliency = eigen_cam(maps)
    elif method == "grad-cam":
        saliency = _grad_cam_by_frame(policy, maps, disparity, state, hidden_state, output)
    else:
        saliency = visual_backprop(pyramid)
    return results, next_state, saliency


def _grad_cam_by_frame(
    policy: Policy, maps: Tensor, disparity: Tensor | None, state: Tensor, hidden_state: Tensor | None, output: int
) -> Array:
    """Show what moves a command from its neutral value: straight ahead for steering, the mean for the others.

    The frames are run one by one, or a recurrent head would credit each with the commands that follow it.
    """
    neutral = policy.spec.straight if output == 0 else policy.spec.mean[output]
    saliency = []
    for index in range(len(maps)):
        frame = slice(index, index + 1)
        frame_disparity = None if disparity is None else disparity[frame]
        with torch.enable_grad():
            frame_maps = maps[frame].detach().requires_grad_()
            features = policy.fusion(frame_maps, frame_disparity)
            commands, next_state = policy.run_head(features[None], state[None, frame], hidden_state)
            deviation = (commands[0, 0, output] - neutral).abs()
            (gradient,) = torch.autograd.grad(deviation, frame_maps)
        hidden_state = next_state.detach()
        saliency.append(grad_cam(frame_maps, gradient))
    return np.concatenate(saliency)
