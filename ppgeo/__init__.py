"""Turns unlabelled driving video into a visual encoder that learns to steer from few labels."""

import importlib
import os
from typing import Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `ppgeo --help` and `ppgeo ingest` never wait for torch.
_HOMES = {
    "UserError": "errors",
    "IngestConfig": "datasets.ingest.config",
    "ingest": "workflows.ingestion",
    "PretrainConfig": "pretrain.config",
    "run_pretraining": "pretrain.stages",
    "load_encoder": "encoders.sources",
    "export": "workflows.exporting",
    "predict_depth": "workflows.preview",
    "predict_odometry": "workflows.odometry",
    "FinetuneConfig": "finetune.config",
    "run_finetuning": "finetune.fit",
    "load_policy": "finetune.driver",
    "predict": "finetune.driver",
    "EvaluateConfig": "workflows.evaluation_config",
    "evaluate": "workflows.evaluation",
    "CompareConfig": "finetune.config",
    "compare": "finetune.comparison",
    "replay": "finetune.replaying",
    "run_demo": "workflows.demo",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ppgeo' has no attribute '{name}'")
    return getattr(importlib.import_module(f"ppgeo.{_HOMES[name]}"), name)
