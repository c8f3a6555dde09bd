"""The command that runs the whole flow on a generated drive."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import ppgeo
from ppgeo.commands.options import WritingCommand
from ppgeo.commands.wording import next_command, steering_error
from ppgeo.core.serialization import Json


@dataclass(kw_only=True)
class DemoCommand(WritingCommand):
    """Render a drive and take it through ingest, pretraining, export and fine-tuning."""

    out: Path = Path("ppgeo-demo")
    """The folder for everything it makes."""
    minutes: float = 2.0
    """Pretraining time."""

    def run(self) -> Json:
        return ppgeo.run_demo(self.out, self.minutes, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        errors = result["steering_rmse_on_an_unseen_road"]
        files = result["files"]
        yield f"Trained an encoder and a steering policy in {self.out}."
        yield steering_error(errors["policy"], errors["constant"], "on an unseen road")
        yield f"Look at {files['replay']}, {files['depth_picture']} and {files['ingest_report']}."
        yield next_command("ingest", "YOUR_VIDEOS", "--out", "shards")
