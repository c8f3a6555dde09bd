"""Commands that run a trained model on footage."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import CameraOptions, WritingCommand
from ppgeo.commands.wording import count, next_command
from ppgeo.core.serialization import Json
from ppgeo.policy.config import Saliency


@dataclass(kw_only=True)
class DepthCommand(WritingCommand, CameraOptions):
    """Predict depth for a video or images."""

    source: Positional[str]
    """A run folder, an exported file, or another project's checkpoint."""
    frames: Positional[Path]
    """A video, an image or a folder of images."""
    out: Path
    """A .png or .mp4 preview, or an .npz of the depth itself."""
    camera_height: float | None = None
    """Metres above the road. With it depth is in metres; without, it is relative."""

    def run(self) -> Json:
        return ppgeo.predict_depth(
            self.source, self.frames, self.out, self.crop, self.camera, self.camera_height, self.overwrite
        )

    def summary(self, result: Json) -> Iterator[str]:
        yield f"Wrote the depth of {count(result['frames'], 'frame')} to {self.out}."
        if self.out.suffix.lower() != ".npz":
            yield "Bright is near and dark is far. Gray is outside the crop, or part of the vehicle."
        elif result["unit"] == "metres":
            yield "It is in metres, and NaN outside the crop and on the vehicle's own parts."
        else:
            yield "It is relative, with no unit. Give --camera-height for metres."


@dataclass(kw_only=True)
class OdometryCommand(WritingCommand, CameraOptions):
    """Predict the camera's motion from each frame to the next."""

    source: Positional[str]
    """A run folder, an exported file, or another project's checkpoint."""
    frames: Positional[Path]
    """A video, an image or a folder of images."""
    out: Path
    """A .csv file."""
    network_only: bool = False
    """Report the pose network's motion without correcting it by corner tracks."""

    def run(self) -> Json:
        return ppgeo.predict_odometry(
            self.source, self.frames, self.out, self.crop, self.camera, self.network_only, self.overwrite
        )

    def summary(self, result: Json) -> Iterator[str]:
        yield f"Wrote {count(result['rows'], 'motion')}, each from one frame to the next, to {self.out}."
        yield "Rotations are in radians, and a right turn has positive ry. Distances are relative, with no unit."


@dataclass(kw_only=True)
class PredictCommand(WritingCommand):
    """Write a policy's commands for every frame."""

    policy: Positional[Path]
    """A fine-tuning run, or a policy exported from one."""
    frames: Positional[Path]
    """A video, an image or a folder of images; a log, if the policy reads state or a depth sensor."""
    out: Path
    """A .csv file."""
    columns: tuple[str, ...] = ()
    """ROLE=NAME for each column or topic of that log that cannot be guessed."""
    time_offset: float | None = None
    """Seconds to add to the times of the log. Default: measured from the picture's turning."""

    def run(self) -> Json:
        return ppgeo.predict(self.policy, self.frames, self.out, self.overwrite, self.columns, self.time_offset)

    def summary(self, result: Json) -> Iterator[str]:
        yield f"Wrote the policy's commands for {count(result['rows'], 'frame')} to {self.out}."
        if result["damaged_frames"]:
            yield f"Skipped {count(result['damaged_frames'], 'damaged frame')}."
        if "novel_share" in result:
            yield f"{result['novel_share']:.0%} of the frames are unlike those it was trained on (novelty above 1)."


@dataclass(kw_only=True)
class ReplayCommand(WritingCommand):
    """Make a video of a drive with the policy's and the driver's commands, and where the policy looks."""

    policy: Positional[Path]
    """A fine-tuning run, or a policy exported from one."""
    log: Positional[Path]
    """A labelled drive."""
    out: Path
    """An .mp4 file."""
    depth: str | None = None
    """A pretraining run or a depth network, to show depth too."""
    columns: tuple[str, ...] = ()
    """ROLE=NAME for each column or topic that cannot be guessed, such as steering=wheel."""
    saliency: Saliency = "eigen-cam"
    """How to show where the policy looks."""
    output: str = "steering"
    """The output that grad-cam explains."""
    time_offset: float | None = None
    """Seconds to add to the times of the log. Default: measured from the picture's turning."""

    def run(self) -> Json:
        return ppgeo.replay(
            self.policy,
            self.log,
            self.out,
            self.depth,
            self.columns,
            self.overwrite,
            self.saliency,
            self.output,
            self.time_offset,
        )

    def summary(self, result: Json) -> Iterator[str]:
        yield f"Wrote {count(result['frames'], 'frame')} to {self.out}."
        yield "The green arrow is the driver, and the pink one the policy. Red marks where the policy looks."
        yield next_command("evaluate", self.policy, self.log)
