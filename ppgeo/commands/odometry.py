from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Lens, Writing
from ppgeo.core.serialization import Json


@dataclass(kw_only=True)
class Command(Writing, Lens):
    """Predicts the camera's motion from each frame to the next."""

    source: Positional[str]
    """A run folder, an exported file, or another project's checkpoint."""
    frames: Positional[Path]
    """A video, an image or a folder of images."""
    out: Path
    """A .csv file."""
    network_only: bool = False
    """Report the pose network's motion without correcting it by corner tracks."""

    def run(self) -> Json:
        return dict(
            ppgeo.predict_odometry(
                self.source, self.frames, self.out, self.crop, self.camera, self.network_only, self.overwrite
            )
        )
