from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Writing
from ppgeo.core.serialization import Json
from ppgeo.policy.config import Saliency


@dataclass(kw_only=True)
class Command(Writing):
    """Makes a video of a drive with the policy's and the driver's commands, and where the policy looks."""

    policy: Positional[Path]
    """A fine-tuning run, or a policy exported from one."""
    log: Positional[Path]
    """A labelled drive."""
    out: Path
    """An .mp4 file."""
    depth: str | None = None
    """A SOURCE with a depth network, to show depth too."""
    columns: tuple[str, ...] = ()
    """ROLE=NAME for each column or topic that cannot be guessed, such as steering=wheel."""
    saliency: Saliency = "eigen-cam"
    """How to show where the policy looks."""
    output: str = "steering"
    """The output that grad-cam explains."""

    def run(self) -> Json:
        return dict(
            ppgeo.replay(
                self.policy, self.log, self.out, self.depth, self.columns, self.overwrite, self.saliency, self.output
            )
        )
