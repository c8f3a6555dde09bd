"""The part of a policy that travels."""

import torch
from flwr.app import ArrayRecord
from torch import Tensor

from ppgeo.errors import require
from ppgeo.finetune.policy import Policy


def shared_tensors(policy: Policy, frozen: bool) -> dict[str, Tensor]:
    """All that training can change."""
    held = ("depth.", *["encoder."] * frozen)
    return {name: t for name, t in policy.state_dict().items() if t.is_floating_point() and not name.startswith(held)}


def pack(tensors: dict[str, Tensor]) -> ArrayRecord:
    return ArrayRecord({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})


def fits(record: ArrayRecord, tensors: dict[str, Tensor]) -> bool:
    given = record.to_torch_state_dict()
    return given.keys() == tensors.keys() and all(
        given[name].shape == tensor.shape and given[name].isfinite().all() for name, tensor in tensors.items()
    )


@torch.no_grad()
def unpack(record: ArrayRecord, tensors: dict[str, Tensor]) -> None:
    require(fits(record, tensors), "the weights that arrived are not those of this policy")
    for name, given in record.to_torch_state_dict().items():
        tensors[name].copy_(given)
