"""Heads: the networks that turn the features of consecutive frames into driving commands.

A head works in normalised units: its commands are standard deviations from the labels' mean, and `Policy` converts
them to the units of the logs.
"""

from typing import cast

import torch
from torch import Tensor, nn

from ppgeo.core.hardware import float32
from ppgeo.policy.cells import NcpCell, make_cell

MLP_UNITS = 256
"""The width of the `mlp` head's hidden layer."""
STACKED_FRAMES = 4
"""The number of frames that the reinforcement-learning head sees at once."""
ACTOR_UNITS = 64
"""The width of that head's two hidden layers."""
_EMBEDDING_LAYERS = 4
"""How many of `SupervisedHead.layers` embed the features. `Mlp` appends its own layers after them."""


class Head(nn.Module):
    """The base class of heads."""

    hidden_size = 0
    """The length of the hidden state that is carried from frame to frame; 0 for a head that has none."""

    def forward(self, features: Tensor, state: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Predict the commands for B windows of T consecutive frames.

        Args:
            features: The pooled features of each frame, shape (B, T, F).
            state: The vehicle's normalised state, such as its speed, shape (B, T, S). S may be 0.
            hidden_state: The state before each window, shape (B, hidden_size). All zeros at the start of a drive.

        Returns:
            Normalised float32 commands (B, T, outputs), and the hidden state after each window.
        """
        raise NotImplementedError

    def lr_factors(self) -> dict[nn.Parameter, float]:
        """Return a multiplier of the learning rate for each parameter that needs one."""
        return {}

    @property
    def output_layer(self) -> nn.Linear:
        """The last layer, which has a row for each output. By default it is the attribute `last`."""
        return cast(nn.Linear, self.last)


class SupervisedHead(Head):
    """The base class of the heads that learn from labels. It embeds each frame's features and state in one vector."""

    def __init__(self, feature_width: int, state_width: int, embedding_width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            # One mean and scale for all features of all frames: the strength of a frame's features tells how hard
            # to turn, and normalising each frame would lose it.
            nn.BatchNorm1d(1, affine=False),
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(feature_width, embedding_width),
        )
        # The state has a layer of its own, or its few values would count for nothing among the features.
        self.from_state = nn.Linear(state_width, embedding_width, bias=False) if state_width else None

    def embed(self, features: Tensor, state: Tensor) -> Tensor:
        """Map `features` (B, T, F) and `state` (B, T, S) linearly to (B, T, embedding_width)."""
        frames = features.flatten(0, 1)[:, None]  # (B * T, 1, F): one channel, for BatchNorm.
        embedding: Tensor = self.layers[:_EMBEDDING_LAYERS](frames).unflatten(0, features.shape[:2])
        if self.from_state is None:
            return embedding
        return embedding + self.from_state.forward(state)


class Mlp(SupervisedHead):
    """One hidden layer, applied to each frame by itself."""

    def __init__(self, feature_width: int, state_width: int, num_outputs: int) -> None:
        super().__init__(feature_width, state_width, MLP_UNITS)
        self.layers.extend([nn.ReLU(), nn.Linear(MLP_UNITS, num_outputs)])
        nn.init.zeros_(self.output_layer.weight)

    @property
    def output_layer(self) -> nn.Linear:
        """The last layer, which has a row for each output."""
        return cast(nn.Linear, self.layers[-1])

    def forward(self, features: Tensor, state: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the commands (B, T, outputs), and the empty hidden state unchanged."""
        embedding = self.embed(features, state)
        commands = self.layers[_EMBEDDING_LAYERS:](embedding)
        return commands.float(), hidden_state


class RecurrentHead(SupervisedHead):
    """A recurrent cell of the given `kind`, stepped once a frame and followed by a linear layer."""

    def __init__(self, kind: str, feature_width: int, state_width: int, num_outputs: int) -> None:
        cell = make_cell(kind, num_outputs)
        super().__init__(feature_width, state_width, cell.input_width)
        self.cell = cell
        self.hidden_size = cell.hidden_size
        self.last = nn.Linear(cell.output_width, num_outputs)
        if isinstance(cell, NcpCell):
            # A motor neuron stays within ±1, while labels reach several standard deviations.
            self.last.weight.data = 4 * torch.eye(num_outputs)
        else:
            self.last.weight.data *= 0
        nn.init.zeros_(self.last.bias)

    def forward(self, features: Tensor, state: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Step the cell through each window in float32. Return the commands and the last hidden state."""
        embedding = self.embed(features, state).float()
        outputs = []
        with float32(features.device):
            for frame in embedding.unbind(1):
                output, hidden_state = self.cell(frame, hidden_state)
                outputs.append(output)
            return self.last(torch.stack(outputs, 1)), hidden_state

    def lr_factors(self) -> dict[nn.Parameter, float]:
        """Return the cell's learning-rate factor for its own parameters and for those of the output layer."""
        parameters = [*self.cell.parameters(), *self.last.parameters()]
        return dict.fromkeys(parameters, self.cell.lr_factor)


class Stacked(Head):
    """The actor that PPO trains: an MLP on the features of the latest `STACKED_FRAMES` frames.

    Its hidden state holds the normalised features of the earlier frames. It does not read the vehicle's state.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, feature_width: int, num_outputs: int) -> None:
        super().__init__()
        self.hidden_size = (STACKED_FRAMES - 1) * feature_width
        self.register_buffer("mean", torch.zeros(feature_width))
        self.register_buffer("scale", torch.ones(()))
        self.hidden = nn.Sequential(
            nn.Linear(STACKED_FRAMES * feature_width, ACTOR_UNITS),
            nn.Tanh(),
            nn.Linear(ACTOR_UNITS, ACTOR_UNITS),
            nn.Tanh(),
        )
        self.last = nn.Linear(ACTOR_UNITS, num_outputs)

    def normalise(self, features: Tensor) -> Tensor:
        """Centre and scale `features` (..., F) by the statistics that were measured before training."""
        return (features - self.mean) / self.scale

    def forward(self, features: Tensor, state: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the commands (B, T, outputs), clipped to ±1, and the latest frames as the next hidden state."""
        window_length = features.shape[1]
        earlier_frames = hidden_state.view(len(hidden_state), STACKED_FRAMES - 1, -1)
        frames = torch.cat([earlier_frames, self.normalise(features)], 1)
        shifted = [frames[:, start : start + window_length] for start in range(STACKED_FRAMES)]
        stacks = torch.cat(shifted, 2)  # (B, T, STACKED_FRAMES * F), with the oldest frame first.
        commands = self.last(self.hidden(stacks)).float().clamp(-1, 1)
        return commands, frames[:, window_length:].flatten(1)


def make_head(kind: str, feature_width: int, state_width: int, num_outputs: int) -> Head:
    """Build an untrained head.

    Args:
        kind: A `HeadName`, or "stacked".
        feature_width: The length of a frame's feature vector.
        state_width: The number of values in the vehicle's state, which may be 0.
        num_outputs: The number of commands.
    """
    if kind == "stacked":
        return Stacked(feature_width, num_outputs)
    if kind == "mlp":
        return Mlp(feature_width, state_width, num_outputs)
    return RecurrentHead(kind, feature_width, state_width, num_outputs)
