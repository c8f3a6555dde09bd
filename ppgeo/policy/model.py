"""The policy network: from images to driving commands in the units of the training logs.

An encoder turns each image into feature maps. A fusion pools them, with depth if there is any, into one vector a
frame. A head turns those vectors and the vehicle's state, such as its speed, into commands. A novelty score may
come with them.
"""

from dataclasses import asdict, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.factory import encoder_from_model
from ppgeo.encoders.weights import load_weights
from ppgeo.policy.depth_input import predict_depth
from ppgeo.policy.fusion import POOLED_COLUMNS, Fusion, make_fusion, pool
from ppgeo.policy.heads import make_head
from ppgeo.policy.novelty import Novelty, log_brightness
from ppgeo.runtime.spec import PolicySpec


class PolicyFeatures(NamedTuple):
    """What a policy computes from each of N frames by itself, before the head."""

    maps: Tensor
    """The encoder's last feature map (N, C, h, w), or its pooled form (N, C * POOLED_COLUMNS)."""
    features: Tensor
    """The head's input, shape (N, F)."""
    light: Tensor
    """Each frame's `log_brightness`, for the novelty score, shape (N,)."""


class Policy(nn.Module):
    """An encoder, a depth fusion and a head, with the statistics that convert to and from the logs' units.

    Args:
        encoder: The image encoder.
        spec: The inputs, the outputs, and the kinds of head and fusion to build.
        depth: A network that predicts the depth input where there is no sensor. It is frozen.
    """

    mean: Tensor
    """The labels' mean for each output."""
    spread: Tensor
    """The labels' standard deviation for each output."""
    state_statistics: Tensor
    """The mean and standard deviation of each value of the vehicle's state, shape (S, 2)."""

    def __init__(self, encoder: Encoder, spec: PolicySpec, depth: DepthNet | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.spec = spec
        self.depth = depth.requires_grad_(False) if depth else None
        self.fusion = make_fusion(spec.depth.fusion, encoder, spec.depth.camera) if spec.depth else Fusion()
        feature_width = (encoder.width + self.fusion.added_width) * POOLED_COLUMNS
        self.head = make_head(spec.head, feature_width, len(spec.state), len(spec.outputs))
        self.novelty = Novelty(encoder.width * POOLED_COLUMNS) if spec.novelty else None
        self.register_buffer("mean", torch.tensor(spec.mean).float(), persistent=False)
        self.register_buffer("spread", torch.tensor(spec.spread).float(), persistent=False)
        state_statistics = torch.tensor(list(spec.state.values())).view(-1, 2)
        self.register_buffer("state_statistics", state_statistics, persistent=False)

    def forward(
        self, images: Tensor, state: Tensor, depth: Tensor | None = None, hidden_state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run the policy on N consecutive frames of one drive.

        Args:
            images: Cropped and resized RGB in 0..1, shape (N, 3, H, W).
            state: The vehicle's state in the logs' units, shape (N, S).
            depth: Depth in the units that the policy was trained on, shape (N, 1, H / 2, W / 2). None if the policy
                uses no depth or predicts its own.
            hidden_state: What the previous call returned, or None at the start of a drive.

        Returns:
            The values of `spec.results`, shape (N, R), and the next hidden state, shape (1, head.hidden_size).
        """
        return self.predict(self.encode(images, depth), state, hidden_state)

    def encode(self, images: Tensor, depth: Tensor | None = None) -> PolicyFeatures:
        """Run the encoder and the fusion: the first half of `forward`, for which the frames may be in any order."""
        disparity = self.normalised_disparity(images, depth)
        (maps,) = self.fusion.encode(self.encoder, images, disparity)
        return PolicyFeatures(maps, self.fusion(maps, disparity), log_brightness(images))

    def fuse_cached(self, maps: Tensor, depth: Tensor | None) -> Tensor:
        """Return the head's input (N, F) from a frozen encoder's cached feature maps, without running the encoder."""
        return self.fusion.forward(maps, self.normalised_disparity(None, depth))

    def normalised_disparity(self, images: Tensor | None, depth: Tensor | None) -> Tensor | None:
        """Convert depth to `typical / (depth + typical)`, which lies in 0..1 whatever the depth's unit.

        Args:
            images: If `depth` is None, the policy's depth network predicts it from these.
            depth: Shape (N, 1, H / 2, W / 2), with 0 where there is no reading.

        Returns:
            A tensor of that shape, with 0.5 at the median training depth and 0 where there is no reading;
            or None if there is no depth, or the policy uses none.
        """
        if depth is None and self.depth and images is not None:
            depth = predict_depth(self.depth, images)
        if depth is None or not self.spec.depth:
            return None
        typical = self.spec.depth.typical
        return torch.where(depth > 0, typical / (depth + typical), 0)

    def predict(self, encoded: PolicyFeatures, state: Tensor, hidden_state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Run the head and the novelty score on consecutive encoded frames: the second half of `forward`."""
        (results,), next_state = self.run_head(encoded.features[None], state[None], hidden_state)
        if self.novelty:
            novelty = self.novelty(pool(encoded.maps), encoded.light)
            results = torch.cat([results, novelty[:, None]], 1)
        return results, next_state

    def run_head(self, features: Tensor, state: Tensor, hidden_state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Run the head on B windows of T consecutive frames.

        Args:
            features: Shape (B, T, F).
            state: The vehicle's state in the logs' units, shape (B, T, S).
            hidden_state: The state before each window, shape (B, head.hidden_size). Zeros by default.

        Returns:
            The commands in the logs' units (B, T, outputs), and the hidden state after each window.
        """
        if hidden_state is None:
            hidden_state = features.new_zeros(len(features), self.head.hidden_size)
        state_mean, state_std = self.state_statistics.T
        commands, next_state = self.head(features, (state - state_mean) / state_std, hidden_state)
        return self.mean + self.spread * commands, next_state

    def fit_novelty(self, training: Tensor, validation: Tensor, brightness: Tensor) -> None:
        """Add a novelty score to the policy's results.

        Args:
            training: The pooled feature maps of frames that it was trained on, shape (N, C * POOLED_COLUMNS).
            validation: The same for M frames that it was validated on.
            brightness: The `log_brightness` of all those frames, shape (N + M,).
        """
        self.spec = replace(self.spec, novelty=True)
        self.novelty = Novelty(training.shape[1]).to(training.device)
        self.novelty.fit(training, validation, brightness)

    def describe(self) -> serialization.Json:
        """Return the description that is stored with the weights, which `from_model` reads."""
        return {"kind": "policy", "encoder": asdict(self.encoder.spec), "policy": asdict(self.spec)}

    @classmethod
    def from_model(cls, model: serialization.TensorFile) -> Self:
        """Build the policy that a model file holds, in evaluation mode."""
        require(model.field("kind", str) == "policy", f"{model.path}: is not a policy; make one with `ppgeo finetune`")
        spec = model.field("policy", PolicySpec)
        depth_network = None
        if spec.depth and spec.depth.network:
            depth_network = DepthNet.from_model(replace(model, description=spec.depth.network))
        policy = cls(encoder_from_model(model), spec, depth_network)
        parts = ["head", "fusion", "novelty"] if spec.novelty else ["head", "fusion"]
        for part in parts:
            weights = serialization.under(f"{part}.", model.tensors)
            load_weights(policy.get_submodule(part), weights, model.path, part)
        return policy.eval()
