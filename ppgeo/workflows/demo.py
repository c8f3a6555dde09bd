"""The whole flow on a generated drive, through the calls behind the commands."""

import logging
from pathlib import Path

from ppgeo import stored
from ppgeo.datasets.ingest.config import IngestConfig
from ppgeo.datasets.synthetic import SyntheticDrive
from ppgeo.errors import require
from ppgeo.files import StrPath, require_ours_or_empty
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.fit import run_finetuning
from ppgeo.finetune.replaying import replay
from ppgeo.pretrain.config import PretrainConfig
from ppgeo.pretrain.stages import run_pretraining
from ppgeo.workflows.evaluation import evaluate
from ppgeo.workflows.exporting import export
from ppgeo.workflows.ingestion import ingest
from ppgeo.workflows.preview import predict_depth

log = logging.getLogger(__name__)
MARKER_NAME = "demo.json"


def run_demo(out: StrPath = "ppgeo-demo", minutes: float = 2.0, overwrite: bool = False) -> stored.Json:
    """Pretrains for `minutes`. Returns the policy's error on an unseen road, and the files made."""
    folder, pretraining = Path(out), PretrainConfig(encoder="resnet18", minutes=minutes)
    require_ours_or_empty(folder, MARKER_NAME)
    done = (folder / MARKER_NAME).exists() and stored.read_json(folder / MARKER_NAME, "run").get("files")
    require(overwrite or not done, f"{folder}: holds an earlier demo; pass --overwrite to replace it")
    stored.write_json(folder / MARKER_NAME, "run", {})
    shards, run, encoder, policy = (folder / name for name in ("shards", "run", "encoder.safetensors", "policy"))

    log.info("Rendering two drives")
    drive, unseen = (
        SyntheticDrive(60, seed=0).write(folder / "drive.mp4"),
        SyntheticDrive(15, seed=1).write(folder / "unseen.mp4"),
    )
    log.info("$ ppgeo ingest %s --out %s --size 64x128", drive, shards)
    ingested = ingest(drive, shards, IngestConfig(size="64x128"), overwrite=True)
    log.info("$ ppgeo pretrain %s --out %s --encoder resnet18 --minutes %g", shards, run, minutes)
    run_pretraining(shards, run, pretraining, overwrite=True)
    log.info("$ ppgeo depth %s %s --out %s", run, unseen, folder / "depth.png")
    depth = predict_depth(run, unseen, folder / "depth.png", overwrite=True)
    log.info("$ ppgeo export %s --out %s", run, encoder)
    export(run, encoder, overwrite=True)
    log.info("$ ppgeo finetune %s --encoder %s --out %s", drive, encoder, policy)
    run_finetuning(drive, encoder, policy, FinetuneConfig(), overwrite=True)
    log.info("$ ppgeo evaluate %s %s", policy, unseen)
    scores = evaluate(policy, unseen)
    log.info("$ ppgeo replay %s %s --out %s", policy, unseen, folder / "replay.mp4")
    replayed = replay(policy, unseen, folder / "replay.mp4", depth=run, overwrite=True)

    result = {
        "steering_rmse_on_an_unseen_road": {
            "policy": scores["steering"]["rmse"],
            "constant": scores["constant"]["rmse"],
        },
        "files": {
            "ingest_report": ingested["report"],
            "stage_1_curves": str(run / "geometry" / "curves.png"),
            "stage_2_curves": str(run / "motion" / "curves.png"),
            "depth_picture": depth["out"],
            "replay": replayed["out"],
            "policy": str(policy),
            "encoder": str(encoder),
        },
    }
    stored.write_json(folder / MARKER_NAME, "run", result)
    return result
