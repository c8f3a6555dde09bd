"""Commands that score a model or a trial."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Training, Writing
from ppgeo.core.serialization import Json
from ppgeo.evaluation.config import EvaluateConfig
from ppgeo.finetune.config import CompareConfig
from ppgeo.sim.config import DriveConfig
from ppgeo.trials.config import TrialConfig


@dataclass(kw_only=True)
class EvaluateCommand(Writing):
    """Scores steering, depth or odometry, as the data allows."""

    source: Positional[str]
    """A run folder, an exported file, or another project's checkpoint."""
    data: Positional[Path]
    """A labelled drive, images with depth maps, KITTI raw, or frames with poses."""
    settings: EvaluateConfig

    def run(self) -> Json:
        return dict(ppgeo.evaluate(self.source, self.data, self.settings, self.overwrite))


@dataclass(kw_only=True)
class CompareCommand(Training):
    """Fine-tunes encoders beside ImageNet and random ones, and reports. Run it again to continue or add to it."""

    logs: Positional[list[Path]]
    """Labelled drives, or folders of them."""
    encoder: list[str]
    """The encoders to compare."""
    out: Path
    """The folder for the runs, the table and the report."""
    settings: CompareConfig

    def run(self) -> Json:
        return dict(ppgeo.compare(self.logs, self.encoder, self.out, self.settings, self.overwrite))


@dataclass(kw_only=True)
class DriveCommand(Writing):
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


@dataclass(kw_only=True)
class TrialCommand(Writing):
    """Makes a table and a route map from the logs of trials, real or simulated."""

    logs: Positional[list[Path]]
    """Tables of time, position, mode, speed and events; or folders of them."""
    out: Path
    """An .html file."""
    settings: TrialConfig

    def run(self) -> Json:
        return dict(ppgeo.trial(self.logs, self.out, self.settings, self.overwrite))
