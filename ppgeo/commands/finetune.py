from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Training
from ppgeo.core.serialization import Json
from ppgeo.finetune.config import FinetuneConfig


@dataclass(kw_only=True)
class Command(Training):
    """Trains a steering policy. The same command continues a stopped run."""

    logs: Positional[list[Path]]
    """Labelled drives, or folders of them."""
    encoder: str
    """A run folder, an exported file, another project's checkpoint, imagenet:NAME or random:NAME."""
    out: Path
    """The run folder."""
    settings: FinetuneConfig

    def run(self) -> Json:
        return dict(ppgeo.run_finetuning(self.logs, self.encoder, self.out, self.settings, self.overwrite))
