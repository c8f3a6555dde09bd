"""Commands that make data to train on."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import WritingCommand
from ppgeo.commands.wording import count, next_command, tally
from ppgeo.core.serialization import Json
from ppgeo.ingestion.config import IngestConfig
from ppgeo.sim.config import CollectConfig


@dataclass(kw_only=True)
class IngestCommand(WritingCommand):
    """Turn footage into training shards, and report what it kept. Run it again to add recordings."""

    sources: Positional[list[Path]]
    """Videos, image folders, bags, driving logs, WebDataset tars of videos, or folders of them.
    A pattern such as clips-{000..012}.tar names several."""
    out: Path
    """The shards folder."""
    settings: IngestConfig

    def run(self) -> Json:
        return ppgeo.ingest(self.sources, self.out, self.settings, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        kept = result["frames_kept"]
        dropped = sum(result["frames_dropped"].values())
        recordings = count(result["recordings"], "recording")
        yield f"{self.out} now holds {count(kept, 'frame')} from {recordings} ({result['recordings_added']} new)."
        if dropped:
            yield f"Dropped {dropped / (kept + dropped):.0%} of the frames: {tally(result['frames_dropped'])}."
        if result["assumed_fps"]:
            name, fps = next(iter(result["assumed_fps"].items()))
            other_count = len(result["assumed_fps"]) - 1
            others = f" and {count(other_count, 'other recording')}" if other_count else ""
            yield f"No frame rate is stated by {name}{others}, so {fps:g} fps was assumed."
        if result["skipped"]:
            yield f"Skipped {count(len(result['skipped']), 'source')}, for the reasons above."
        yield f"Open {result['report']} to check the crop and what was dropped."
        yield next_command("pretrain", self.out, "--out", "run", "--encoder", "resnet18", "--minutes", 10)


@dataclass(kw_only=True)
class CollectCommand(WritingCommand):
    """Record an expert driver in a simulator, as labelled drives with depth. Run it again to add more."""

    out: Path
    """The folder for the logs."""
    settings: CollectConfig

    def run(self) -> Json:
        return ppgeo.collect(self.out, self.settings, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        yield f"{self.out} holds {count(result['drives'], 'drive')} with {count(result['frames'], 'labelled frame')}."
        yield next_command("ingest", self.out, "--out", "shards", "--size", "64x128")
