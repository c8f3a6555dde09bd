"""Continues training from the head of an earlier policy, when `--encoder` names a policy.

A head predicts labels that are normalised by their mean and standard deviation. New logs have other statistics, so the
output layer is rescaled such that the new policy starts out giving the same commands as the earlier one.
"""

import logging
from dataclasses import replace

import torch
from torch import nn

from ppgeo.core.files import StrPath
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.factory import is_timm_source
from ppgeo.encoders.weights import read_model
from ppgeo.policy.model import Policy
from ppgeo.runtime.spec import PolicySpec

log = logging.getLogger(__name__)

_SAME_UNITS_LIMIT = 10.0
"""Labels are taken to be in other units if their std differs by this factor, or their mean by this many stds."""


def load_earlier_policy(source: StrPath) -> Policy | None:
    """Return the policy at `source`, or None if `source` is only an encoder."""
    if is_timm_source(source):
        return None
    model = read_model(source)
    return Policy.from_model(model) if model.description.get("kind") == "policy" else None


def start_policy(
    encoder: Encoder, spec: PolicySpec, depth: DepthNet | None, earlier: Policy | None
) -> tuple[Policy, bool]:
    """Build the policy to train.

    Args:
        encoder: Its encoder.
        spec: Its inputs, outputs and label statistics.
        depth: The network that predicts its depth input, if it needs one.
        earlier: A trained policy to take the head from. If that head does not fit `spec`, a warning says why.

    Returns:
        The policy, and whether it has the head of `earlier`.
    """
    if earlier is None:
        return Policy(encoder, spec, depth), False
    all_drives = list(dict.fromkeys([*earlier.spec.drives, *spec.drives]))
    spec = replace(spec, drives=all_drives)
    reason = _why_head_does_not_fit(earlier.spec, spec)
    if reason:
        log.warning("--encoder: a new head is trained. That of this policy cannot be continued, as %s", reason)
        return Policy(encoder, spec, depth), False
    policy = Policy(encoder, _with_earlier_input_scales(spec, earlier.spec), depth)
    _copy_head(policy, earlier)
    return policy, True


def _why_head_does_not_fit(earlier: PolicySpec, spec: PolicySpec) -> str | None:
    """Return why the head of `earlier` cannot serve a policy of `spec`, or None if it can."""
    if earlier.head != spec.head:
        return f"it is a {earlier.head} head, not {spec.head}"
    if list(earlier.state) != list(spec.state):
        return f"it reads the state {', '.join(earlier.state) or 'none'}"
    if earlier.fusion != spec.fusion:
        return f"it has --fusion {earlier.fusion}"
    if spec.head in ("ltc", "cfc") and earlier.outputs != spec.outputs:
        return f"it is wired for the outputs {', '.join(earlier.outputs)}"
    return None


def _with_earlier_input_scales(spec: PolicySpec, earlier: PolicySpec) -> PolicySpec:
    """Return `spec` with the state and the depth normalised as they were when `earlier` was trained."""
    depth = spec.depth
    if depth and earlier.depth:
        depth = replace(depth, typical=earlier.depth.typical)
    return replace(spec, state=earlier.state, depth=depth)


@torch.no_grad()
def _copy_head(policy: Policy, earlier: Policy) -> None:
    """Give `policy` the head and the depth fusion of `earlier`. An output that `earlier` lacks stays untrained."""
    policy.fusion.load_state_dict(earlier.fusion.state_dict())
    output_layer = policy.head.output_layer
    output_ids = {id(parameter) for parameter in output_layer.parameters()}
    output_keys = {key for key, parameter in policy.head.named_parameters() if id(parameter) in output_ids}
    hidden_weights = {key: tensor for key, tensor in earlier.head.state_dict().items() if key not in output_keys}
    policy.head.load_state_dict(hidden_weights, strict=False)
    for name in set(policy.spec.outputs) & set(earlier.spec.outputs):
        _copy_output(name, output_layer, policy.spec, earlier)


def _copy_output(name: str, layer: nn.Linear, spec: PolicySpec, earlier: Policy) -> None:
    """Copy the weights of the output `name` into `layer`, rescaled from the earlier label statistics to the new."""
    new_index = spec.outputs.index(name)
    old_index = earlier.spec.outputs.index(name)
    new_std = spec.spread[new_index]
    old_std = earlier.spec.spread[old_index]
    if not (new_std and old_std):  # One of them is a constant.
        return
    scale = old_std / new_std
    offset = (earlier.spec.mean[old_index] - spec.mean[new_index]) / new_std
    has_opposite_sign = name == "steering" and {spec.positive_left, earlier.spec.positive_left} == {True, False}
    has_same_units = 1 / _SAME_UNITS_LIMIT < scale < _SAME_UNITS_LIMIT and abs(offset) <= _SAME_UNITS_LIMIT
    if has_opposite_sign or not has_same_units:
        # The earlier commands mean nothing in the new log, so keep the normalised prediction instead.
        scale = -1.0 if has_opposite_sign else 1.0
        offset = 0.0
    layer.weight[new_index] = scale * earlier.head.output_layer.weight[old_index]
    layer.bias[new_index] = scale * earlier.head.output_layer.bias[old_index] + offset
