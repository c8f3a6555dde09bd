"""Turns unlabelled driving video into a visual encoder that learns to steer from few labels."""

import importlib
import os
from typing import Any

from ppgeo.errors import require_extra

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")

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
    "predict": "finetune.prediction",
    "EvaluateConfig": "workflows.evaluation_config",
    "evaluate": "workflows.evaluation",
    "CompareConfig": "finetune.config",
    "compare": "finetune.comparison",
    "replay": "finetune.replaying",
    "FederateConfig": "finetune.fleet.config",
    "federate": "finetune.fleet.coordination",
    "join_fleet": "finetune.fleet.vehicle",
    "make_fleet_keys": "finetune.fleet.keys",
    "CollectConfig": "sim.config",
    "collect": "sim.collecting",
    "DriveConfig": "sim.config",
    "drive": "sim.driving",
    "RlConfig": "sim.config",
    "run_rl": "sim.reinforcement",
    "TrialConfig": "sim.config",
    "trial": "sim.trials",
    "run_demo": "workflows.demo",
}
_EXTRAS = {
    **dict.fromkeys(("federate", "join_fleet"), ("federated", "flwr")),
    "make_fleet_keys": ("federated", "cryptography"),
    **dict.fromkeys(("collect", "drive", "run_rl"), ("sim", "gymnasium", "stable_baselines3")),
}
__all__ = [name for name in _HOMES if name not in _EXTRAS]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ppgeo' has no attribute '{name}'")
    if name in _EXTRAS:
        require_extra(*_EXTRAS[name])
    return getattr(importlib.import_module(f"ppgeo.{_HOMES[name]}"), name)
