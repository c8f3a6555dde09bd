from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Writing
from ppgeo.core.serialization import Json


@dataclass(kw_only=True)
class Command(Writing):
    """Writes a policy's commands for every frame."""

    policy: Positional[Path]
    """A fine-tuning run, or a policy exported from one."""
    frames: Positional[Path]
    """A video, an image or a folder of images; a log, if the policy reads state or a depth sensor."""
    out: Path
    """A .csv file."""
    columns: tuple[str, ...] = ()
    """ROLE=NAME for each column or topic of that log that cannot be guessed."""

    def run(self) -> Json:
        return dict(ppgeo.predict(self.policy, self.frames, self.out, self.overwrite, self.columns))
