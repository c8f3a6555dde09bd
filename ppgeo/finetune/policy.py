"""A policy: an encoder, a head, and everything that ties them to one camera and one log's units."""

from dataclasses import asdict, dataclass
from typing import Self

import torch
from torch import Tensor, nn

from ppgeo import stored
from ppgeo.datasets.framing import Framing
from ppgeo.encoders.augment import luma
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.models import load_weights
from ppgeo.encoders.sources import encoder_of
from ppgeo.errors import require

COLUMNS = 3
"""Features are pooled into this many columns, which keeps left apart from right."""


@dataclass(frozen=True)
class PolicySpec:
    framing: Framing
    horizon: float
    """As a share of the crop's height."""
    outputs: list[str]
    """Steering comes first."""
    mean: list[float]
    spread: list[float]
    """Of the training labels, for each output."""
    straight: float
    """The steering value that goes straight on."""
    positive_left: bool | None
    head: str
    drives: list[str]
    """Fingerprints of the footage it was trained on."""

    @classmethod
    def from_json(cls, content: stored.Json) -> Self:
        parts: stored.Json = {"framing": Framing.from_json(content["framing"])}
        return cls(**(content | parts))


class Head(nn.Module):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            # One mean and scale for all features of all frames: how strongly a frame responds is how hard it turns.
            nn.BatchNorm1d(1, affine=False),
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(width * COLUMNS, 256),
            nn.ReLU(),
            last := nn.Linear(256, outputs),
        )
        nn.init.zeros_(last.weight)

    def forward(self, features: Tensor) -> Tensor:
        """Pooled features (B, width * COLUMNS) to commands in units of their spread (B, outputs)."""
        return self.layers.forward(features[:, None]).float()  # type: ignore[no-any-return]


def encode(encoder: Encoder, images: Tensor) -> Tensor:
    """Framed RGB in 0..1 (B, 3, H, W) to feature maps (B, C, h, w), through gray if the encoder wants it."""
    return encoder.forward(luma(images) if encoder.spec.channels == 1 else images)


def pool(maps: Tensor) -> Tensor:
    """(B, C, h, w) to float32 (B, C * COLUMNS)."""
    width = maps.shape[3]
    rows = maps.float().mean(2)
    # Slices rather than adaptive pooling, which ONNX only has for widths that divide evenly.
    columns = [rows[..., i * width // COLUMNS : -(-(i + 1) * width // COLUMNS)].mean(2) for i in range(COLUMNS)]
    return torch.cat(columns, 1)


class Policy(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(self, encoder: Encoder, spec: PolicySpec) -> None:
        super().__init__()
        self.encoder, self.spec, self.head = encoder, spec, Head(encoder.width, len(spec.outputs))
        self.register_buffer("mean", torch.tensor(spec.mean), persistent=False)
        self.register_buffer("spread", torch.tensor(spec.spread), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Framed RGB in 0..1 (B, 3, H, W) to commands in the log's units (B, outputs)."""
        return self.commands(pool(encode(self.encoder, images)))

    def commands(self, features: Tensor) -> Tensor:
        return self.mean + self.spread * self.head.forward(features)

    def describe(self) -> stored.Json:
        return {"kind": "policy", "encoder": asdict(self.encoder.spec), "policy": asdict(self.spec)}

    @classmethod
    def from_model(cls, model: stored.TensorFile) -> Self:
        with stored.reading(model.path):
            require(
                model.description["kind"] == "policy", f"{model.path}: is not a policy; make one with `ppgeo finetune`"
            )
            policy = cls(encoder_of(model), PolicySpec.from_json(model.description["policy"]))
        load_weights(policy.head, stored.under("head.", model.tensors), model.path, "head")
        return policy.eval()
