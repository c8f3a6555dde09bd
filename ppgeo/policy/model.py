"""A policy: an encoder, a head, and optionally depth, the vehicle's state and a novelty score."""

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
from ppgeo.policy.fusion import COLUMNS, Fusion, make_fusion, pool
from ppgeo.policy.heads import make_head
from ppgeo.policy.novelty import Novelty, log_brightness
from ppgeo.runtime.spec import PolicySpec


class PolicyFeatures(NamedTuple):
    """What a policy makes of N frames, each by itself."""

    maps: Tensor
    """The encoder's, (N, C, h, w) or already pooled."""
    features: Tensor
    """(N, F), for the head."""
    light: Tensor
    """(N,), for the novelty."""


class Policy(nn.Module):
    """Images are framed RGB in 0..1 (N, 3, H, W). Depth is (N, 1, H / 2, W / 2), in the units it was trained on."""

    mean: Tensor
    spread: Tensor
    state_statistics: Tensor

    def __init__(self, encoder: Encoder, spec: PolicySpec, depth: DepthNet | None = None) -> None:
        super().__init__()
        self.encoder, self.spec, self.depth = encoder, spec, depth and depth.requires_grad_(False)
        self.fusion = make_fusion(spec.depth.fusion, encoder, spec.depth.camera) if spec.depth else Fusion()
        width = (encoder.width + self.fusion.added_width) * COLUMNS
        self.head = make_head(spec.head, width, len(spec.state), len(spec.outputs))
        self.novelty = Novelty(encoder.width * COLUMNS) if spec.novelty else None
        for name, values in (("mean", spec.mean), ("spread", spec.spread)):
            self.register_buffer(name, torch.tensor(values).float(), persistent=False)
        self.register_buffer("state_statistics", torch.tensor([*spec.state.values()]).view(-1, 2), persistent=False)

    def forward(
        self, images: Tensor, state: Tensor, depth: Tensor | None = None, memory: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Consecutive frames and their `state` (N, S) to `spec.results` (N, R), and the memory to go on with."""
        return self.predict(self.encode(images, depth), state, memory)

    def encode(self, images: Tensor, depth: Tensor | None = None) -> PolicyFeatures:
        nearness = self.nearness(images, depth)
        (maps,) = self.fusion.encode(self.encoder, images, nearness)
        return PolicyFeatures(maps, self.fusion(maps, nearness), log_brightness(images))

    def fuse_cached(self, maps: Tensor, depth: Tensor | None) -> Tensor:
        """The head's features, from a frozen encoder's stored output."""
        return self.fusion.forward(maps, self.nearness(None, depth))

    def nearness(self, images: Tensor | None, depth: Tensor | None) -> Tensor | None:
        if depth is None and self.depth and images is not None:
            depth = predict_depth(self.depth, images)
        if depth is None or not self.spec.depth:
            return None
        return torch.where(depth > 0, self.spec.depth.typical / (depth + self.spec.depth.typical), 0)

    def predict(self, encoded: PolicyFeatures, state: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        (commands,), memory = self.run_head(encoded.features[None], state[None], memory)
        if self.novelty:
            commands = torch.cat([commands, self.novelty(pool(encoded.maps), encoded.light)[:, None]], 1)
        return commands, memory

    def run_head(self, features: Tensor, state: Tensor, memory: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Windows of `features` (B, T, F) and `state` (B, T, S) to commands in the log's units (B, T, outputs)."""
        memory = features.new_zeros(len(features), self.head.hidden_size) if memory is None else memory
        centre, scale = self.state_statistics.T
        commands, after = self.head(features, (state - centre) / scale, memory)
        return self.mean + self.spread * commands, after

    def fit_novelty(self, training: Tensor, validation: Tensor, light: Tensor) -> None:
        """Adds the novelty score, from the pooled maps and the light of frames it was trained and validated on."""
        self.spec, self.novelty = replace(self.spec, novelty=True), Novelty(training.shape[1]).to(training.device)
        self.novelty.fit(training, validation, light)

    def describe(self) -> serialization.Json:
        return {"kind": "policy", "encoder": asdict(self.encoder.spec), "policy": asdict(self.spec)}

    @classmethod
    def from_model(cls, model: serialization.TensorFile) -> Self:
        require(model.field("kind", str) == "policy", f"{model.path}: is not a policy; make one with `ppgeo finetune`")
        spec = model.field("policy", PolicySpec)
        network = spec.depth.network if spec.depth else None
        depth = DepthNet.from_model(replace(model, description=network)) if network else None
        policy = cls(encoder_from_model(model), spec, depth)
        for name in ("head", "fusion", *["novelty"] * bool(spec.novelty)):
            load_weights(policy.get_submodule(name), serialization.under(f"{name}.", model.tensors), model.path, name)
        return policy.eval()
