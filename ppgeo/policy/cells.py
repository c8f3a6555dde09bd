"""Recurrent cells. Each takes inputs (B, inputs) and memory (B, memory_width), and gives outputs and new memory."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ppgeo.core.errors import require_extra

UNITS = 64


class Cell(nn.Module):
    input_width = hidden_size = output_width = UNITS
    lr_factor = 5.0
    """A cell's few weights have further to go than those that read the features."""

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class Lstm(Cell):
    hidden_size = 2 * UNITS

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(self.input_width, UNITS)

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        hidden, kept = self.cell(inputs, memory.chunk(2, 1))
        return hidden, torch.cat([hidden, kept], 1)


class Lrc(Cell):
    """Liquid resistance and capacitance (Farsang, Neubauer and Grosu, 2024), as one Euler step.

    dh = elastance * (tanh(update) * resting - sigmoid(forget) * h), where both gates sum over chemical synapses.
    """

    def __init__(self) -> None:
        super().__init__()
        synapses = (self.input_width + UNITS, UNITS)
        self.slope, self.bias = nn.Parameter(torch.randn(synapses)), nn.Parameter(torch.zeros(synapses))
        self.conductance = nn.Parameter(torch.full(synapses, -4.0))
        update = torch.randn(synapses) * 0.2
        self.update = nn.Parameter(update - update.mean(0))
        self.leak, self.resting = nn.Parameter(torch.zeros(UNITS)), nn.Parameter(torch.ones(UNITS))
        self.elastance = nn.Linear(*synapses)

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        signals = torch.cat([inputs, memory], 1)
        openness = torch.addcmul(self.bias, self.slope, signals[..., None]).sigmoid()
        forget = (functional.softplus(self.conductance) * openness).sum(1) + self.leak
        update = (self.update * openness).sum(1) + self.leak
        memory = memory + self.elastance(signals).sigmoid() * (update.tanh() * self.resting - forget.sigmoid() * memory)
        return memory, memory


class Circuit(Cell):
    """LTC or CfC neurons wired as in Lechner et al. (2020): 12 inter, 6 command, and a motor neuron for each output."""

    input_width, lr_factor = 32, 25.0

    def __init__(self, kind: str, outputs: int) -> None:
        super().__init__()
        require_extra("liquid", "ncps")
        from ncps.torch import LTCCell, WiredCfCCell
        from ncps.wirings import NCP

        wiring = NCP(12, 6, outputs, sensory_fanout=6, inter_fanout=4, recurrent_command_synapses=6, motor_fanin=6)
        self.hidden_size, self.output_width = wiring.units, outputs
        self.cell = (
            LTCCell(wiring, self.input_width, implicit_param_constraints=True)
            if kind == "ltc"
            else WiredCfCCell(self.input_width, wiring)
        )

    def forward(self, inputs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        outputs, memory = self.cell(inputs, memory, 1.0)
        return outputs, memory


def make_cell(kind: str, outputs: int) -> Cell:
    return Circuit(kind, outputs) if kind in ("ltc", "cfc") else {"lstm": Lstm, "lrc": Lrc}[kind]()
