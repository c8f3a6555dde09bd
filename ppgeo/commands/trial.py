from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Writing
from ppgeo.core.serialization import Json
from ppgeo.trials.config import TrialConfig


@dataclass(kw_only=True)
class Command(Writing):
    """Makes a table and a route map from the logs of trials, real or simulated."""

    logs: Positional[list[Path]]
    """Tables of time, position, mode, speed and events; or folders of them."""
    out: Path
    """An .html file."""
    settings: TrialConfig

    def run(self) -> Json:
        return dict(ppgeo.trial(self.logs, self.out, self.settings, self.overwrite))
