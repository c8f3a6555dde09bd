from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Writing
from ppgeo.core.serialization import Json
from ppgeo.evaluation.config import EvaluateConfig


@dataclass(kw_only=True)
class Command(Writing):
    """Scores steering, depth or odometry, as the data allows."""

    source: Positional[str]
    """A run folder, an exported file, or another project's checkpoint."""
    data: Positional[Path]
    """A labelled drive, images with depth maps, KITTI raw, or frames with poses."""
    settings: EvaluateConfig

    def run(self) -> Json:
        return dict(ppgeo.evaluate(self.source, self.data, self.settings, self.overwrite))
