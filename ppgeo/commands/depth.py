from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Lens, Writing
from ppgeo.core.serialization import Json


@dataclass(kw_only=True)
class Command(Writing, Lens):
    """Predicts depth."""

    source: Positional[str]
    """A run folder, an exported file, or another project's checkpoint."""
    frames: Positional[Path]
    """A video, an image or a folder of images."""
    out: Path
    """A .png or .mp4 preview, or an .npz of the depth itself."""
    camera_height: float | None = None
    """Metres above the road. With it depth is in metres; without, it is relative."""

    def run(self) -> Json:
        return dict(
            ppgeo.predict_depth(
                self.source, self.frames, self.out, self.crop, self.camera, self.camera_height, self.overwrite
            )
        )
