"""Commands that make data to train on, or check it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import WritingCommand
from ppgeo.commands.wording import count, next_command, tally
from ppgeo.core.serialization import Json
from ppgeo.evaluation.config import InspectConfig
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
class InspectCommand(WritingCommand):
    """Show what is read from a log or a video, and whether the steering fits the picture. Nothing is trained."""

    sources: Positional[list[Path]]
    """Labelled drives, videos, image folders or bags, or folders of them."""
    out: Path | None = None
    """An .html file, with the steering drawn over the turning that the picture shows."""
    settings: InspectConfig

    def run(self) -> Json:
        return ppgeo.inspect(self.sources, self.out, self.settings, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        for recording in result["recordings"]:
            yield from _describe_recording(recording)
        for problem in result["problems"]:
            yield f"No labels were read. {problem}"
        if self.out:
            yield f"Open {self.out} to see the steering over the turning."
        else:
            yield "Add --out report.html to see the steering over the turning."


def _describe_recording(recording: Json) -> Iterator[str]:
    height, width = recording["size"]
    frames = f"{count(recording['frames'], 'frame')} of {width}x{height}"
    if recording["fps"]:
        frames += f" over {recording['seconds']:.1f} s, {recording['fps']:.4g} a second"
        frames += " (assumed)" if recording["fps_is_assumed"] else ""
    yield f"{recording['name']}: {frames}."
    labels = recording["labels"]
    if labels is None:
        return
    low, high = labels["ranges"]["steering"]
    unit = labels["steering_unit"] or "no stated unit"
    yield f"  {labels['labelled_frames']:,} have labels. The steering runs from {low:.4g} to {high:.4g} ({unit})."
    if labels["columns"]:
        yield "  Columns: " + ", ".join(f"{role}={name}" for role, name in labels["columns"].items()) + "."
    if labels["skipped"]:
        yield f"  Skipped: {tally(labels['skipped'])}."
    if labels["stopped_frames"]:
        yield f"  It stands or reverses in {count(labels['stopped_frames'], 'frame')}, which do not teach steering."
    yield f"  Timing: {labels['alignment']['message']}."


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
