from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Training
from ppgeo.core.serialization import Json
from ppgeo.finetune.config import CompareConfig


@dataclass(kw_only=True)
class Command(Training):
    """Fine-tunes encoders beside ImageNet and random ones, and reports. Run it again to continue or add to it."""

    logs: Positional[list[Path]]
    """Labelled drives, or folders of them."""
    encoder: list[str]
    """The encoders to compare."""
    out: Path
    """The folder for the runs, the table and the report."""
    settings: CompareConfig

    def run(self) -> Json:
        return dict(ppgeo.compare(self.logs, self.encoder, self.out, self.settings, self.overwrite))
