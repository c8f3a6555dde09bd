"""The part of a policy that travels."""

import torch
from flwr.app import ArrayRecord
from torch import Tensor

from ppgeo.core.errors import UserError, require
from ppgeo.policy.model import Policy


def shared_tensors(policy: Policy, frozen: bool) -> dict[str, Tensor]:
    """All that training can change."""
    held = ("depth.", *["encoder."] * frozen)
    return {name: t for name, t in policy.state_dict().items() if t.is_floating_point() and not name.startswith(held)}


def pack(tensors: dict[str, Tensor]) -> ArrayRecord:
    return ArrayRecord({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})


def read_weights(record: ArrayRecord, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Decodes `record`, and refuses it unless it is finite and has the names, shapes and dtypes of `tensors`."""
    require(set(record) == set(tensors), "the weights that arrived are not those of this policy")
    try:
        given = record.to_torch_state_dict()
    except Exception as error:  # NumPy raises many kinds for a damaged header.
        raise UserError("the weights that arrived cannot be decoded") from error
    for name, tensor in tensors.items():
        require(given[name].shape == tensor.shape, f"{name} arrived with the wrong shape")
        require(given[name].dtype == tensor.dtype, f"{name} arrived as {given[name].dtype}, not {tensor.dtype}")
        require(given[name].isfinite().all(), f"{name} arrived with NaN or infinity; a lower --learning-rate may help")
    return given


@torch.no_grad()
def unpack(record: ArrayRecord, tensors: dict[str, Tensor]) -> None:
    for name, given in read_weights(record, tensors).items():
        tensors[name].copy_(given)
