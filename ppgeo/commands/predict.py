"""Commands that run a trained model on footage."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Lens, Writing
from ppgeo.core.serialization import Json
from ppgeo.policy.config import Saliency


@dataclass(kw_only=True)
class DepthCommand(Writing, Lens):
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


@dataclass(kw_only=True)
class OdometryCommand(Writing, Lens):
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


@dataclass(kw_only=True)
class PredictCommand(Writing):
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


@dataclass(kw_only=True)
class ReplayCommand(Writing):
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
