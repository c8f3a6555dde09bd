"""Turns unlabelled driving video into a visual encoder that learns to steer from few labels.

The main path is `ingest`, `run_pretraining`, `run_finetuning` and `export`. `load_encoder`, `load_depth` and
`load_policy` open what they made. Bad input raises `UserError`.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from ppgeo.core.errors import UserError, require_extra

if TYPE_CHECKING:  # Editors and type checkers read these; `__getattr__` does the importing.
    from ppgeo.demo import run_demo
    from ppgeo.depth.estimator import load_depth
    from ppgeo.depth.preview import predict_depth
    from ppgeo.encoders.factory import load_encoder
    from ppgeo.evaluation.comparison.run import compare
    from ppgeo.evaluation.config import CompareConfig, EvaluateConfig, InspectConfig
    from ppgeo.evaluation.inspection import inspect
    from ppgeo.evaluation.prediction import predict
    from ppgeo.evaluation.replay import replay
    from ppgeo.evaluation.run import evaluate
    from ppgeo.exporting.run import export
    from ppgeo.federated.client import join_fleet
    from ppgeo.federated.config import FederateConfig
    from ppgeo.federated.server import federate
    from ppgeo.federated.transport.keys import make_fleet_keys
    from ppgeo.finetune.config import FinetuneConfig
    from ppgeo.finetune.run import run_finetuning
    from ppgeo.ingestion.config import IngestConfig
    from ppgeo.ingestion.run import ingest
    from ppgeo.policy.runner import load_policy
    from ppgeo.pose.odometry import predict_odometry
    from ppgeo.pretrain.config import PretrainConfig
    from ppgeo.pretrain.run import run_pretraining
    from ppgeo.sim.collect import collect
    from ppgeo.sim.config import CollectConfig, DriveConfig, RlConfig
    from ppgeo.sim.drive import drive
    from ppgeo.sim.rl.ppo import run_rl
    from ppgeo.trials.config import TrialConfig
    from ppgeo.trials.run import trial

__version__ = "0.3.0"
__all__ = [
    "CollectConfig",
    "CompareConfig",
    "DriveConfig",
    "EvaluateConfig",
    "FederateConfig",
    "FinetuneConfig",
    "IngestConfig",
    "InspectConfig",
    "PretrainConfig",
    "RlConfig",
    "TrialConfig",
    "UserError",
    "collect",
    "compare",
    "drive",
    "evaluate",
    "export",
    "federate",
    "ingest",
    "inspect",
    "join_fleet",
    "load_depth",
    "load_encoder",
    "load_policy",
    "make_fleet_keys",
    "predict",
    "predict_depth",
    "predict_odometry",
    "replay",
    "run_demo",
    "run_finetuning",
    "run_pretraining",
    "run_rl",
    "trial",
]

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")

# Each name is imported on first use, so that `ppgeo --help` and `ppgeo ingest` never wait for torch.
_HOMES = {
    "run_demo": "demo",
    "load_depth": "depth.estimator",
    "predict_depth": "depth.preview",
    "load_encoder": "encoders.factory",
    "compare": "evaluation.comparison.run",
    "EvaluateConfig": "evaluation.config",
    "CompareConfig": "evaluation.config",
    "InspectConfig": "evaluation.config",
    "inspect": "evaluation.inspection",
    "predict": "evaluation.prediction",
    "replay": "evaluation.replay",
    "evaluate": "evaluation.run",
    "export": "exporting.run",
    "join_fleet": "federated.client",
    "FederateConfig": "federated.config",
    "federate": "federated.server",
    "make_fleet_keys": "federated.transport.keys",
    "FinetuneConfig": "finetune.config",
    "run_finetuning": "finetune.run",
    "IngestConfig": "ingestion.config",
    "ingest": "ingestion.run",
    "load_policy": "policy.runner",
    "predict_odometry": "pose.odometry",
    "PretrainConfig": "pretrain.config",
    "run_pretraining": "pretrain.run",
    "collect": "sim.collect",
    "CollectConfig": "sim.config",
    "DriveConfig": "sim.config",
    "RlConfig": "sim.config",
    "drive": "sim.drive",
    "run_rl": "sim.rl.ppo",
    "TrialConfig": "trials.config",
    "trial": "trials.run",
}
# The names that need an optional extra, with that extra and the modules that it installs.
_EXTRAS = {
    **dict.fromkeys(("federate", "join_fleet"), ("federated", "flwr")),
    "make_fleet_keys": ("federated", "cryptography"),
    **dict.fromkeys(("collect", "drive", "run_rl"), ("sim", "gymnasium", "stable_baselines3")),
}


def _import_public_name(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ppgeo' has no attribute '{name}'")
    if name in _EXTRAS:
        try:
            require_extra(*_EXTRAS[name])
        except UserError:
            # `help(ppgeo)` and `import *` fetch every name, so the error waits until the function is called.
            return lambda *arguments, **options: require_extra(*_EXTRAS[name])
    return getattr(importlib.import_module(f"ppgeo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.
    __getattr__ = _import_public_name
