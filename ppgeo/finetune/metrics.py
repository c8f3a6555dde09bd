"""Steering errors, and how they compare with those of a constant."""

import logging

import numpy as np

from ppgeo.core.files import StrPath
from ppgeo.core.serialization import Json
from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.imaging.arrays import Array
from ppgeo.runtime.spec import PolicySpec

log = logging.getLogger(__name__)


def error_metrics(predicted: Array, true: Array) -> dict[str, float]:
    return {"mae": float(np.abs(predicted - true).mean()), "rmse": float(np.sqrt(np.mean((predicted - true) ** 2)))}


def constant_rmse(frames: LabelledFrames, rows: Array, spec: PolicySpec) -> float:
    """Return the steering error on `rows` of always giving the training labels' mean."""
    return error_metrics(np.array(spec.mean[0]), frames.labels[rows, 0])["rmse"]


def warn_if_worse_than_constant(policy: StrPath, validation: Json) -> Json:
    """Say so if a policy's `validation` figures show that it has learnt nothing, and return the verdict."""
    if not validation.keys() >= {"steering_rmse", "constant_rmse"}:
        return {}
    own = validation["steering_rmse"]
    constant = validation["constant_rmse"]
    if own >= constant:
        log.warning(
            "%s: steers no better than a constant on its validation frames (RMSE %.3g against %.3g). Do not drive "
            "with it: check that the labels match the video, or add labels with more turns",
            policy,
            own,
            constant,
        )
    return {"beats_constant": own < constant}
