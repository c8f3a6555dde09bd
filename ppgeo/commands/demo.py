"""The command that runs the whole flow on a generated drive."""

from dataclasses import dataclass
from pathlib import Path

import ppgeo
from ppgeo.commands.options import Writing
from ppgeo.core.serialization import Json


@dataclass(kw_only=True)
class DemoCommand(Writing):
    """Renders a drive and takes it through ingest, pretraining, export and fine-tuning."""

    out: Path = Path("ppgeo-demo")
    """The folder for everything it makes."""
    minutes: float = 2.0
    """Pretraining time."""

    def run(self) -> Json:
        return dict(ppgeo.run_demo(self.out, self.minutes, self.overwrite))
