from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Training
from ppgeo.core.serialization import Json
from ppgeo.pretrain.config import PretrainConfig


@dataclass(kw_only=True)
class Command(Training):
    """Learns depth, pose and camera, then the encoder. The same command continues a stopped run."""

    shards: Positional[str]
    """A folder made by ingest, or its http(s) URL."""
    out: Path
    """The run folder."""
    settings: PretrainConfig

    def run(self) -> Json:
        return dict(ppgeo.run_pretraining(self.shards, self.out, self.settings, self.overwrite))
