"""Steering errors, and how they compare with those of a constant.

The constant is the mean of the training labels. A policy that does not beat it has learnt nothing from the images.
"""

import logging

import numpy as np

from ppgeo.core.files import StrPath
from ppgeo.core.serialization import Json
from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.imaging.arrays import Array
from ppgeo.runtime.spec import PolicySpec

log = logging.getLogger(__name__)


def error_metrics(predicted: Array, true: Array) -> dict[str, float]:
    """Return the mean absolute error and the root mean square error, in the labels' units.

    Example:
        >>> error_metrics(np.array([0.0, 0.0, 0.0, 4.0]), np.zeros(4))
        {'mae': 1.0, 'rmse': 2.0}
    """
    errors = predicted - true
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.mean(errors**2)))}


def constant_rmse(frames: LabelledFrames, rows: Array, spec: PolicySpec) -> float:
    """Return the steering RMSE on `rows` of always predicting the mean of the training labels."""
    return error_metrics(np.array(spec.mean[0]), frames.labels[rows, 0])["rmse"]


def warn_if_worse_than_constant(policy: StrPath, validation: Json) -> Json:
    """Log a warning if a policy steers no better than a constant.

    Args:
        policy: The policy's path, for the message.
        validation: Its validation metrics.

    Returns:
        `{"beats_constant": bool}` for a command's result, or `{}` if the metrics lack either RMSE.
    """
    if "steering_rmse" not in validation or "constant_rmse" not in validation:
        return {}
    policy_error = validation["steering_rmse"]
    constant_error = validation["constant_rmse"]
    if policy_error >= constant_error:
        log.warning(
            "%s: steers no better than a constant on its validation frames (RMSE %.3g against %.3g). Do not drive "
            "with it: check that the labels match the video, or add labels with more turns",
            policy,
            policy_error,
            constant_error,
        )
    return {"beats_constant": policy_error < constant_error}
