"""Recurrent cells, each of which advances a policy's hidden state by one frame."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ppgeo.core.errors import require_extra

UNITS = 64
"""The number of units in the LSTM and LRC cells."""


class Cell(nn.Module):
    """The base class of recurrent cells. Subclasses override the sizes that differ."""

    input_width = UNITS
    hidden_size = UNITS
    output_width = UNITS
    lr_factor = 5.0
    """Multiplies the learning rate: a cell's few weights must move further than the many that read the features."""

    def forward(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Advance by one frame.

        Args:
            inputs: Shape (B, input_width).
            hidden_state: Shape (B, hidden_size). All zeros at the start of a drive.

        Returns:
            The outputs (B, output_width) and the next hidden state.
        """
        raise NotImplementedError


class LstmCell(Cell):
    """An LSTM. Its hidden state is the usual pair (h, c), concatenated."""

    hidden_size = 2 * UNITS

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(self.input_width, UNITS)

    def forward(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Return h as the outputs, and the next hidden state."""
        outputs, cell_state = self.cell(inputs, hidden_state.chunk(2, 1))
        return outputs, torch.cat([outputs, cell_state], 1)


class LrcCell(Cell):
    """Liquid-resistance, liquid-capacitance neurons (Farsang, Neubauer and Grosu, 2024).

    Each frame is one Euler step of dh = elastance * (tanh(update) * resting - sigmoid(forget) * h). Both gates are sums
    over chemical synapses: sigmoids with their own slope and bias, from each input and each neuron to each neuron.
    """

    def __init__(self) -> None:
        super().__init__()
        synapse_shape = (self.input_width + UNITS, UNITS)
        self.slope = nn.Parameter(torch.randn(synapse_shape))
        self.bias = nn.Parameter(torch.zeros(synapse_shape))
        self.conductance = nn.Parameter(torch.full(synapse_shape, -4.0))
        update = torch.randn(synapse_shape) * 0.2
        self.update = nn.Parameter(update - update.mean(0))
        self.leak = nn.Parameter(torch.zeros(UNITS))
        self.resting = nn.Parameter(torch.ones(UNITS))
        self.elastance = nn.Linear(*synapse_shape)

    def forward(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Take one Euler step. The outputs are the next hidden state itself."""
        presynaptic = torch.cat([inputs, hidden_state], 1)
        activations = torch.addcmul(self.bias, self.slope, presynaptic[..., None]).sigmoid()
        forget = (functional.softplus(self.conductance) * activations).sum(1) + self.leak
        update = (self.update * activations).sum(1) + self.leak
        elastance = self.elastance(presynaptic).sigmoid()
        change = elastance * (update.tanh() * self.resting - forget.sigmoid() * hidden_state)
        next_state = hidden_state + change
        return next_state, next_state


class NcpCell(Cell):
    """A neural circuit policy (Lechner et al., 2020): 12 inter neurons, 6 command neurons and the motor neurons.

    Args:
        kind: "ltc" for liquid time-constant neurons, or "cfc" for their closed-form approximation.
        num_outputs: The number of motor neurons: one for each of the policy's outputs.
    """

    input_width = 32
    lr_factor = 25.0

    def __init__(self, kind: str, num_outputs: int) -> None:
        super().__init__()
        require_extra("liquid", "ncps")
        from ncps.torch import LTCCell, WiredCfCCell
        from ncps.wirings import NCP

        wiring = NCP(
            inter_neurons=12,
            command_neurons=6,
            motor_neurons=num_outputs,
            sensory_fanout=6,
            inter_fanout=4,
            recurrent_command_synapses=6,
            motor_fanin=6,
        )
        self.hidden_size = wiring.units
        self.output_width = num_outputs
        if kind == "ltc":
            self.cell = LTCCell(wiring, self.input_width, implicit_param_constraints=True)
        else:
            self.cell = WiredCfCCell(self.input_width, wiring)

    def forward(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the motor neurons' outputs and the next hidden state."""
        elapsed_time = 1.0  # Time is counted in frames.
        outputs, next_state = self.cell(inputs, hidden_state, elapsed_time)
        return outputs, next_state


def make_cell(kind: str, num_outputs: int) -> Cell:
    """Build the cell for the recurrent head named `kind`, in a policy that gives `num_outputs` commands."""
    if kind in ("ltc", "cfc"):
        return NcpCell(kind, num_outputs)
    cell_classes = {"lstm": LstmCell, "lrc": LrcCell}
    return cell_classes[kind]()
