"""Commands that make data to train on."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Writing
from ppgeo.core.serialization import Json
from ppgeo.ingestion.config import IngestConfig
from ppgeo.sim.config import CollectConfig


@dataclass(kw_only=True)
class IngestCommand(Writing):
    """Turns footage into training shards, and reports what it kept. Run it again to add recordings."""

    sources: Positional[list[Path]]
    """Videos, image folders, bags, driving logs, or folders of them."""
    out: Path
    """The shards folder."""
    settings: IngestConfig

    def run(self) -> Json:
        return dict(ppgeo.ingest(self.sources, self.out, self.settings, self.overwrite))


@dataclass(kw_only=True)
class CollectCommand(Writing):
    """Records a disturbed expert in a simulator, as logs with true depth. Run it again to continue or add to them."""

    out: Path
    """The folder for the logs."""
    settings: CollectConfig

    def run(self) -> Json:
        return dict(ppgeo.collect(self.out, self.settings, self.overwrite))
