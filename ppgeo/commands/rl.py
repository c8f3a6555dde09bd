from dataclasses import dataclass
from pathlib import Path

import ppgeo
from ppgeo.commands.options import Training
from ppgeo.core.serialization import Json
from ppgeo.sim.config import RlConfig


@dataclass(kw_only=True)
class Command(Training):
    """Trains a policy by PPO on a frozen encoder, in a simulator. The same command continues a stopped run."""

    encoder: str
    """Any SOURCE, such as a run folder, imagenet:resnet34 or imagenet:vit_small_patch14_dinov2."""
    out: Path
    """The run folder."""
    settings: RlConfig

    def run(self) -> Json:
        return dict(ppgeo.run_rl(self.encoder, self.out, self.settings, self.overwrite))
