from dataclasses import dataclass
from pathlib import Path

import ppgeo
from ppgeo.commands.options import Writing
from ppgeo.core.serialization import Json
from ppgeo.sim.config import CollectConfig


@dataclass(kw_only=True)
class Command(Writing):
    """Records a disturbed expert in a simulator, as logs with true depth. Run it again to continue or add to them."""

    out: Path
    """The folder for the logs."""
    settings: CollectConfig

    def run(self) -> Json:
        return dict(ppgeo.collect(self.out, self.settings, self.overwrite))
