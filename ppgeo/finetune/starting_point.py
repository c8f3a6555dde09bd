"""The networks that a fine-tuning run starts from, and the settings that identify the run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import get_args

import torch

from ppgeo.core.files import StrPath
from ppgeo.core.serialization import Json
from ppgeo.datasets.logs.drive import Drive
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.encoder import Encoder
from ppgeo.encoders.factory import fingerprint, load_encoder
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.data.dataset import load_depth_network
from ppgeo.finetune.warm_start import load_earlier_policy
from ppgeo.imaging.framing import Framing
from ppgeo.policy.model import Policy
from ppgeo.runtime.kinds import HeadName


@dataclass(frozen=True)
class StartingPoint:
    """The networks that a fine-tuning run starts from."""

    encoder: Encoder
    depth_network: DepthNet | None
    """Predicts the policy's depth input. None without `--depth`, or if a sensor measures it."""
    policy: Policy | None
    """The trained policy to continue from, if `--encoder` names one."""

    @classmethod
    def load(cls, source: StrPath, config: FinetuneConfig) -> StartingPoint:
        """Load the encoder or policy at `source`, and the depth network that `config` names."""
        depth_network = load_depth_network(config)
        policy = load_earlier_policy(source)
        torch.manual_seed(config.seed)  # For `random:NAME`.
        encoder = load_encoder(source, config.gray, config.freeze)
        return cls(encoder, depth_network, policy)

    def completed[ConfigT: FinetuneConfig](self, config: ConfigT) -> ConfigT:
        """Return `config` with an unset head or fusion taken from the policy to continue, if there is one."""
        if self.policy is None:
            return config
        spec = self.policy.spec
        changes: Json = {}
        if config.head is None and spec.head in get_args(HeadName):
            changes["head"] = spec.head
        if config.fusion is None and config.depth and spec.depth:
            changes["fusion"] = spec.fusion
        return replace(config, **changes)

    def framing_for(self, drives: Sequence[Drive]) -> Framing | None:
        """Return the crop and input size of the policy to continue, if every drive's frames have the right shape."""
        if self.policy and all(self.policy.spec.framing.fits(drive.footage.size) for drive in drives):
            return self.policy.spec.framing
        return None

    def settings(self, config: FinetuneConfig) -> Json:
        """Return the options and weight fingerprints that must stay the same for a run to continue."""
        return run_settings(config) | {
            "encoder": fingerprint(self.encoder),
            "depth": fingerprint(self.depth_network) if self.depth_network else config.depth,
            "earlier_head": fingerprint(self.policy.head) if self.policy else None,
        }


def run_settings(config: FinetuneConfig) -> Json:
    """Return the options that must stay the same for a run to continue, with their defaults filled in."""
    settings = asdict(config)
    settings["batch_size"] = config.batch_frames
    settings["head"] = config.head_kind
    settings["fusion"] = None if config.fusion_kind == "none" else config.fusion_kind
    del settings["checkpoint_every"]
    return settings
