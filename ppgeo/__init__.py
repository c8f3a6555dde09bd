"""Turns unlabelled driving video into a visual encoder that learns to steer from few labels."""

import importlib
import os
from typing import Any

from ppgeo.core.errors import require_extra

__version__ = "0.3.0"

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")

# Imported on first use, so that `ppgeo --help` and `ppgeo ingest` never wait for torch.
_HOMES = {
    "UserError": "core.errors",
    "IngestConfig": "ingestion.config",
    "ingest": "ingestion.run",
    "PretrainConfig": "pretrain.config",
    "run_pretraining": "pretrain.run",
    "load_encoder": "encoders.factory",
    "export": "exporting.run",
    "predict_depth": "depth.preview",
    "predict_odometry": "pose.odometry",
    "FinetuneConfig": "finetune.config",
    "run_finetuning": "finetune.run",
    "load_policy": "policy.runner",
    "predict": "evaluation.prediction",
    "EvaluateConfig": "evaluation.config",
    "evaluate": "evaluation.run",
    "CompareConfig": "evaluation.config",
    "compare": "evaluation.comparison.run",
    "replay": "evaluation.replay",
    "FederateConfig": "federated.config",
    "federate": "federated.server",
    "join_fleet": "federated.client",
    "make_fleet_keys": "federated.transport.keys",
    "CollectConfig": "sim.config",
    "collect": "sim.collect",
    "DriveConfig": "sim.config",
    "drive": "sim.drive",
    "RlConfig": "sim.config",
    "run_rl": "sim.rl.ppo",
    "TrialConfig": "trials.config",
    "trial": "trials.run",
    "run_demo": "demo",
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
