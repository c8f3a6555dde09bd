"""Continuing from a trained policy that is given as the encoder."""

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

_SAME_UNITS = 10.0
"""Labels whose deviations differ by more than this factor are taken to be in other units."""


def earlier_policy(source: StrPath) -> Policy | None:
    """Return the policy at `source`, or None if it is only an encoder."""
    if is_timm_source(source):
        return None
    model = read_model(source)
    return Policy.from_model(model) if model.description.get("kind") == "policy" else None


def start_policy(
    encoder: Encoder, spec: PolicySpec, depth: DepthNet | None, earlier: Policy | None
) -> tuple[Policy, bool]:
    """Build the policy to train. Also return whether it continues from the head of `earlier`."""
    if earlier is None:
        return Policy(encoder, spec, depth), False
    spec = replace(spec, drives=list(dict.fromkeys([*earlier.spec.drives, *spec.drives])))
    if reason := _why_not_continued(earlier.spec, spec):
        log.warning("--encoder: a new head is trained. That of this policy cannot be continued, as %s", reason)
        return Policy(encoder, spec, depth), False
    policy = Policy(encoder, _with_earlier_inputs(spec, earlier.spec), depth)
    _take_head(policy, earlier)
    return policy, True


def _why_not_continued(earlier: PolicySpec, spec: PolicySpec) -> str | None:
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


def _with_earlier_inputs(spec: PolicySpec, earlier: PolicySpec) -> PolicySpec:
    """Return `spec` with state and depth scaled as the head of `earlier` is used to."""
    depth = replace(spec.depth, typical=earlier.depth.typical) if spec.depth and earlier.depth else spec.depth
    return replace(spec, state=earlier.state, depth=depth)


@torch.no_grad()
def _take_head(policy: Policy, earlier: Policy) -> None:
    """Give `policy` the head and the fusion of `earlier`, so that it starts out giving the same commands."""
    policy.fusion.load_state_dict(earlier.fusion.state_dict())
    output_layer = policy.head.output_layer
    fresh = {id(parameter) for parameter in output_layer.parameters()}
    fresh_names = {name for name, parameter in policy.head.named_parameters() if id(parameter) in fresh}
    hidden = {name: tensor for name, tensor in earlier.head.state_dict().items() if name not in fresh_names}
    policy.head.load_state_dict(hidden, strict=False)
    for name in set(policy.spec.outputs) & set(earlier.spec.outputs):
        _take_output(name, output_layer, policy.spec, earlier)


def _take_output(name: str, layer: nn.Linear, spec: PolicySpec, earlier: Policy) -> None:
    """A head works in deviations from the labels' mean, and the new labels have others."""
    new = spec.outputs.index(name)
    old = earlier.spec.outputs.index(name)
    if not (spec.spread[new] and earlier.spec.spread[old]):  # One of them is a constant.
        return
    scale = earlier.spec.spread[old] / spec.spread[new]
    shift = (earlier.spec.mean[old] - spec.mean[new]) / spec.spread[new]
    is_mirrored = name == "steering" and {spec.positive_left, earlier.spec.positive_left} == {True, False}
    if is_mirrored or not 1 / _SAME_UNITS < scale < _SAME_UNITS or abs(shift) > _SAME_UNITS:
        scale = -1.0 if is_mirrored else 1.0
        shift = 0.0
    layer.weight[new] = scale * earlier.head.output_layer.weight[old]
    layer.bias[new] = scale * earlier.head.output_layer.bias[old] + shift
