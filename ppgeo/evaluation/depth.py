"""Scores a depth network against measured depth, beside two baselines that never see the image.

The `constant` baseline gives every pixel the same depth. The `flat_road` baseline takes the whole image for a level
road, whose depth is inversely proportional to a pixel's distance below the horizon.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ppgeo.core.errors import UserError, require
from ppgeo.core.files import StrPath
from ppgeo.core.progress import progress
from ppgeo.core.serialization import Json
from ppgeo.datasets.analysis.framed_footage import FramedFootage
from ppgeo.datasets.footage.sequence import read_image
from ppgeo.datasets.ground_truth import DepthTruth
from ppgeo.depth.metrics import depth_metrics, scored_pixels
from ppgeo.depth.predict import DepthPredictor
from ppgeo.evaluation.config import EvaluateConfig
from ppgeo.imaging.arrays import Array
from ppgeo.imaging.images import image_size

_MIN_BELOW_HORIZON = 0.1
"""The flat road's depth stops growing this far below the horizon, as a fraction of the image's height."""


def score_depth(source: StrPath, truths: list[DepthTruth], config: EvaluateConfig) -> Json:
    """Return the depth metrics of the model at `source` and of the baselines, as means over the images."""
    metrics_per_image = defaultdict(list)
    scales = []
    scored_fractions = []
    for depth, true, view in _predict_all(source, truths, config):
        has_truth = scored_pixels(true)
        is_scored = has_truth & np.isfinite(depth)
        if not is_scored.any():
            continue
        predictions = {
            "depth": depth[is_scored],
            "constant": np.ones(is_scored.sum()),
            "flat_road": _flat_road_depth(is_scored, view),
        }
        for name, predicted in predictions.items():
            metrics_per_image[name].append(depth_metrics(predicted, true[is_scored]))
        scales.append(np.median(depth[is_scored]) / np.median(true[is_scored]))
        scored_fractions.append(is_scored.sum() / has_truth.sum())
    _, first_truth_file = truths[0].pairs[0]
    require(scales, f"{first_truth_file.parent}: has no depth within 80 m inside the scored region")

    result: Json = {"images": len(scales), "share_of_truth_scored": float(np.mean(scored_fractions))}
    for name, rows in metrics_per_image.items():
        result[name] = {metric: float(np.mean([row[metric] for row in rows])) for metric in rows[0]}
    if config.camera_height:
        result["predicted_over_true_scale"] = float(np.median(scales))
    return result


def _predict_all(
    source: StrPath, truths: list[DepthTruth], config: EvaluateConfig
) -> Iterator[tuple[Array, Array, FramedFootage]]:
    """Yield each image's predicted depth (H, W), NaN outside the model's crop; its true depth; and its camera."""
    for truth in truths:
        predictor = DepthPredictor.load(source, truth.footage, camera=config.camera, camera_height=config.camera_height)
        framing = predictor.view.framing
        for image_file, truth_file in progress(truth.pairs, "depth"):
            image = _read_required_image(image_file)
            true = truth.read(truth_file)
            cropped_depth = predictor(framing.apply(image)[None], masked=False)[0]
            # Resize the inverse depth, which is linear across a plane.
            inverse_depth = framing.restore(1 / cropped_depth, image_size(true))
            yield 1 / inverse_depth, true, predictor.view


def _read_required_image(path: Path) -> Array:
    image = read_image(path)
    if image is None:
        raise UserError(f"{path}: is not a readable image")
    return image


def _flat_road_depth(is_scored: Array, view: FramedFootage) -> Array:
    """Return the depth of a level road, up to scale, at the pixels where `is_scored` (H, W) is true."""
    crop = view.framing.crop
    horizon = crop.top + view.horizon * crop.height
    pixel_rows, _ = np.nonzero(is_scored)
    below_horizon = (pixel_rows + 0.5) / len(is_scored) - horizon
    return np.asarray(1 / np.maximum(below_horizon, _MIN_BELOW_HORIZON))
