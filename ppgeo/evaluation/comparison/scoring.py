"""Scores one fine-tuned policy of a comparison on the test frames."""

from pathlib import Path

import numpy as np
import torch

from ppgeo.core.serialization import Json
from ppgeo.encoders.weights import read_model
from ppgeo.evaluation.comparison.held_out import HeldOutSet
from ppgeo.evaluation.comparison.results import SALIENCY_NAME
from ppgeo.evaluation.steering import mean_change
from ppgeo.finetune.data.feature_cache import FeatureCache
from ppgeo.finetune.data.windows import is_consecutive
from ppgeo.finetune.inference import DatasetPredictor
from ppgeo.finetune.metrics import constant_rmse, error_metrics
from ppgeo.imaging.arrays import Array
from ppgeo.imaging.images import save
from ppgeo.policy.explain import explain
from ppgeo.policy.model import Policy
from ppgeo.viz.saliency import with_heat


def score_run(run: Path, test_set: HeldOutSet, feature_cache: FeatureCache | None) -> Json:
    """Return the steering metrics of the policy in the folder `run`, and save its saliency maps there.

    Args:
        run: A finished fine-tuning run.
        test_set: The frames to score it on.
        feature_cache: For the features of those frames, if the run left its encoder frozen.
    """
    policy = Policy.from_model(read_model(run))
    if policy.fusion.inside_encoder:  # Depth then changes the features of even a frozen encoder.
        feature_cache = None
    predictor = DatasetPredictor(policy, test_set.frames, feature_cache)
    steering = predictor.predict(test_set.rows)[:, 0]
    _save_saliency(predictor, test_set.saliency_rows, run / SALIENCY_NAME)
    return error_metrics(steering, test_set.steering) | {
        "smoothness": mean_change(steering, is_consecutive(test_set.frames, test_set.rows)),
        "constant_rmse": constant_rmse(test_set.frames, test_set.rows, policy.spec),
    }


def _save_saliency(predictor: DatasetPredictor, rows: Array, path: Path) -> None:
    """Save the frames `rows` side by side, each under its Eigen-CAM heat map."""
    frames = predictor.frames
    images, depth = predictor.inputs(rows)
    state = torch.as_tensor(frames.state[rows], device=predictor.device)
    _, _, heat_maps = explain(predictor.policy, (images, state, depth))
    overlays = [with_heat(image, heat) for image, heat in zip(frames.images[rows], heat_maps, strict=True)]
    save(path, np.hstack(overlays))
