from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Writing
from ppgeo.core.serialization import Json
from ppgeo.sim.config import DriveConfig


@dataclass(kw_only=True)
class Command(Writing):
    """Lets a policy drive unseen roads in a simulator."""

    policy: Positional[str]
    """A run folder or an exported policy; or a baseline, straight or expert."""
    out: Path | None = None
    """A .csv log of every step, which `ppgeo trial` reads."""
    video: Path | None = None
    """An .mp4 file."""
    settings: DriveConfig

    def run(self) -> Json:
        return dict(ppgeo.drive(self.policy, self.settings, self.out, self.video, self.overwrite))
