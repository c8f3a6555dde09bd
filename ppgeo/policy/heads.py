"""Heads turn the features of consecutive frames into commands, in units of the labels' spread."""

from typing import cast

import torch
from torch import Tensor, nn

from ppgeo.core.hardware import float32
from ppgeo.policy.cells import Circuit, make_cell

STACKED_FRAMES, ACTOR_UNITS = 4, 64


class Head(nn.Module):
    hidden_size = 0

    def forward(self, features: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, F), the vehicle's `state` (B, T, S) and `memory` (B, M), to float32 (B, T, outputs) and new memory."""
        raise NotImplementedError

    def lr_factors(self) -> dict[nn.Parameter, float]:
        return {}

    @property
    def output_layer(self) -> nn.Linear:
        """The last layer, which has a row for each output."""
        return cast(nn.Linear, self.last)


class _LearntFromLabels(Head):
    def __init__(self, width: int, states: int, hidden: int) -> None:
        super().__init__()
        # One mean and scale for all features of all frames: how strongly a frame responds is how hard it turns.
        self.layers = nn.Sequential(
            nn.BatchNorm1d(1, affine=False), nn.Flatten(), nn.Dropout(0.1), nn.Linear(width, hidden)
        )
        self.from_state = nn.Linear(states, hidden, bias=False) if states else None

    def read(self, features: Tensor, state: Tensor) -> Tensor:
        """To (B, T, hidden). The state has a layer of its own, or it would drown among the features."""
        hidden: Tensor = self.layers[:4](features.flatten(0, 1)[:, None]).unflatten(0, features.shape[:2])
        return hidden + self.from_state.forward(state) if self.from_state else hidden


class Mlp(_LearntFromLabels):
    def __init__(self, width: int, states: int, outputs: int) -> None:
        super().__init__(width, states, 256)
        self.layers.extend([nn.ReLU(), last := nn.Linear(256, outputs)])
        nn.init.zeros_(last.weight)

    @property
    def output_layer(self) -> nn.Linear:
        return cast(nn.Linear, self.layers[-1])

    def forward(self, features: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.layers[4:](self.read(features, state)).float(), memory


class Recurrent(_LearntFromLabels):
    def __init__(self, kind: str, width: int, states: int, outputs: int) -> None:
        cell = make_cell(kind, outputs)
        super().__init__(width, states, cell.input_width)
        self.cell, self.hidden_size, self.last = cell, cell.hidden_size, nn.Linear(cell.output_width, outputs)
        # A motor neuron stays within ±1, and labels reach several spreads.
        self.last.weight.data = 4 * torch.eye(outputs) if isinstance(cell, Circuit) else 0 * self.last.weight.data
        nn.init.zeros_(self.last.bias)

    def forward(self, features: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        inputs, outputs = self.read(features, state).float(), []
        with float32(features.device):
            for step in inputs.unbind(1):
                output, memory = self.cell(step, memory)
                outputs.append(output)
            return self.last(torch.stack(outputs, 1)), memory

    def lr_factors(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys([*self.cell.parameters(), *self.last.parameters()], self.cell.lr_factor)


class Stacked(Head):
    """The actor that PPO trains, on the latest four frames. Its commands lie within ±1."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.hidden_size = (STACKED_FRAMES - 1) * width
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))
        self.hidden = nn.Sequential(
            nn.Linear(STACKED_FRAMES * width, ACTOR_UNITS), nn.Tanh(), nn.Linear(ACTOR_UNITS, ACTOR_UNITS), nn.Tanh()
        )
        self.last = nn.Linear(ACTOR_UNITS, outputs)

    def normalise(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def forward(self, features: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        steps = features.shape[1]
        frames = torch.cat([memory.view(len(memory), STACKED_FRAMES - 1, -1), self.normalise(features)], 1)
        stacks = torch.cat([frames[:, lag : lag + steps] for lag in range(STACKED_FRAMES)], 2)
        return self.last(self.hidden(stacks)).float().clamp(-1, 1), frames[:, steps:].flatten(1)


def make_head(kind: str, width: int, states: int, outputs: int) -> Head:
    if kind == "stacked":
        return Stacked(width, outputs)
    return Mlp(width, states, outputs) if kind == "mlp" else Recurrent(kind, width, states, outputs)
