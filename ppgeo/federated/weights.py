"""Selects, packs and checks the weights that the server and its vehicles exchange."""

import torch
from flwr.app import ArrayRecord
from torch import Tensor

from ppgeo.core.errors import UserError, require
from ppgeo.policy.model import Policy


def exchanged_tensors(policy: Policy, frozen_encoder: bool) -> dict[str, Tensor]:
    """Return the floating-point weights and buffers that training can change, by name.

    They are views of the policy's own, so writing to them changes it. The depth network is never trained.
    """
    fixed_prefixes = ("depth.", "encoder.") if frozen_encoder else ("depth.",)
    return {
        name: tensor
        for name, tensor in policy.state_dict().items()
        if tensor.is_floating_point() and not name.startswith(fixed_prefixes)
    }


def pack_weights(tensors: dict[str, Tensor]) -> ArrayRecord:
    """Serialise `tensors` for a Flower message."""
    return ArrayRecord({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()})


def decode_weights(record: ArrayRecord, expected: dict[str, Tensor]) -> dict[str, Tensor]:
    """Decode the weights from a Flower message.

    Raises:
        UserError: Unless they are finite, and have the names, shapes and dtypes of `expected`.
    """
    require(set(record) == set(expected), "the weights that arrived are not those of this policy")
    try:
        received = record.to_torch_state_dict()
    except Exception as error:  # NumPy raises many kinds for a damaged header.
        raise UserError("the weights that arrived cannot be decoded") from error
    for name, reference in expected.items():
        tensor = received[name]
        require(tensor.shape == reference.shape, f"{name} arrived with the wrong shape")
        require(tensor.dtype == reference.dtype, f"{name} arrived as {tensor.dtype}, not {reference.dtype}")
        require(tensor.isfinite().all(), f"{name} arrived with NaN or infinity; a lower --learning-rate may help")
    return received


@torch.no_grad()
def unpack_weights(record: ArrayRecord, destination: dict[str, Tensor]) -> None:
    """Copy the weights from a Flower message into `destination`. If any of them is invalid, nothing is copied."""
    for name, tensor in decode_weights(record, destination).items():
        destination[name].copy_(tensor)
