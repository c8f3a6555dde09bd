"""The whole flow on a generated drive, through the calls behind the commands."""

import logging
from pathlib import Path

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath
from ppgeo.core.options import checked
from ppgeo.core.outputs.folder import output_folder
from ppgeo.core.outputs.layouts import DEMO
from ppgeo.datasets.synthetic.drive import SyntheticDrive
from ppgeo.depth.preview import predict_depth
from ppgeo.evaluation.replay import replay
from ppgeo.evaluation.run import evaluate
from ppgeo.exporting.run import export
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.run import run_finetuning
from ppgeo.ingestion.config import IngestConfig
from ppgeo.ingestion.run import ingest
from ppgeo.pretrain.config import PretrainConfig
from ppgeo.pretrain.run import run_pretraining

log = logging.getLogger(__name__)
_FILES = {
    "ingest_report": "shards/report.html",
    "stage_1_curves": "run/geometry/curves.png",
    "stage_2_curves": "run/motion/curves.png",
    "depth_picture": "depth.png",
    "replay": "replay.mp4",
    "policy": "policy",
    "encoder": "encoder.safetensors",
}


@checked
def run_demo(out: StrPath = "ppgeo-demo", minutes: float = 2.0, overwrite: bool = False) -> serialization.Json:
    """Render a drive, and take it through ingest, pretraining, export, fine-tuning and evaluation.

    Args:
        out: The folder for everything it makes.
        minutes: Pretraining time.
        overwrite: Whether to replace an earlier demo in `out`.

    Returns:
        The policy's steering error on an unseen road beside that of a constant, and the paths of the files made.
    """
    pretraining = PretrainConfig(encoder="resnet18", minutes=minutes)
    with output_folder(out, DEMO, [], overwrite, minutes) as folder:
        marker = folder / DEMO.marker
        done = marker.exists() and serialization.read_json(marker, "run").get("files")
        require(overwrite or not done, f"{out}: holds an earlier demo; pass --overwrite to replace it")
        serialization.write_json(marker, "run", {})
        result = {
            "steering_rmse_on_an_unseen_road": _run_commands(folder, pretraining),
            "files": {name: str(Path(out, file)) for name, file in _FILES.items()},
        }
        serialization.write_json(marker, "run", result)
    return result


def _run_commands(folder: Path, pretraining: PretrainConfig) -> serialization.Json:
    """Make the demo in `folder`, logging the command for each step. Return the steering errors."""
    shards = folder / "shards"
    run = folder / "run"
    encoder = folder / _FILES["encoder"]
    policy = folder / _FILES["policy"]

    log.info("Rendering two drives")
    drive = SyntheticDrive(seconds=60, seed=0).write(folder / "drive.mp4")
    unseen = SyntheticDrive(seconds=15, seed=1).write(folder / "unseen.mp4")
    log.info("$ ppgeo ingest %s --out %s --size 64x128", drive, shards)
    ingest(drive, shards, IngestConfig(size="64x128"), overwrite=True)
    log.info("$ ppgeo pretrain %s --out %s --encoder resnet18 --minutes %g", shards, run, pretraining.minutes)
    run_pretraining(shards, run, pretraining, overwrite=True)
    log.info("$ ppgeo depth %s %s --out %s", run, unseen, folder / "depth.png")
    predict_depth(run, unseen, folder / "depth.png", overwrite=True)
    log.info("$ ppgeo export %s --out %s", run, encoder)
    export(run, encoder, overwrite=True)
    log.info("$ ppgeo finetune %s --encoder %s --out %s", drive, encoder, policy)
    run_finetuning(drive, encoder, policy, FinetuneConfig(), overwrite=True)
    log.info("$ ppgeo evaluate %s %s", policy, unseen)
    scores = evaluate(policy, unseen)
    log.info("$ ppgeo replay %s %s --out %s", policy, unseen, folder / "replay.mp4")
    replay(policy, unseen, folder / "replay.mp4", depth=run, overwrite=True)

    return {"policy": scores["steering"]["rmse"], "constant": scores["constant"]["rmse"]}
