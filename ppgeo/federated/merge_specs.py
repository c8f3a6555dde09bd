"""Builds the fleet's one `PolicySpec` from the reports of its vehicles.

The server never sees a log. Each vehicle instead describes its labels and camera in a report with these keys:

    num-examples     the number of training frames
    outputs          the labels that its logs have, as indices into `OUTPUTS`; steering comes first
    mean, spread     the mean and standard deviation of each of those labels, then of each state column
    straight         the steering value that goes straight ahead
    leftwards        1 if positive steering turns left, -1 if it turns right, 0 if that is unknown
    interval         the seconds between frames
    sizes            height and width of the frames, of the network's input and, if it has one, of the depth sensor
    view             the crop (top, bottom, left, right), the camera (fx, fy, cx, cy) and the horizon's row
    typical_depth    the median depth, or 0 if the policy uses no depth
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppgeo.core.errors import require
from ppgeo.core.serialization import Json
from ppgeo.datasets.tables.columns import OUTPUTS
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.data.dataset import MIN_RELATIVE_STD
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Box, Framing
from ppgeo.runtime.spec import DepthSpec, PolicySpec

Report = Any
"""The `MetricRecord` with which a vehicle answers the `prepare` task."""


def reported_framing(report: Report) -> Framing:
    """Return how a vehicle crops and resizes its frames."""
    frame_height, frame_width, input_height, input_width = report["sizes"][:4]
    crop = Box(*report["view"][:4])
    return Framing((frame_height, frame_width), crop, (input_height, input_width))


def reported_camera(report: Report) -> Camera:
    """Return a vehicle's camera intrinsics."""
    return Camera(*report["view"][4:8])


def merge_reports(reports: Sequence[Report], config: FinetuneConfig, depth_network: Json | None) -> PolicySpec:
    """Return the spec of a policy for the whole fleet.

    It predicts the outputs that every vehicle has, with the statistics of all their labels together. The camera and the
    frame interval are those of the first report.

    Args:
        reports: One from each vehicle, already checked.
        config: Gives the head, the depth fusion and the state columns.
        depth_network: The description of the network that predicts depth, if the policy uses one.
    """
    first = reports[0]
    outputs = [output for output in first["outputs"] if all(output in report["outputs"] for report in reports)]
    mean, std = _pooled_statistics(reports, outputs, len(config.state))
    state_statistics = zip(mean[len(outputs) :], std[len(outputs) :], strict=True)
    signs = {report["leftwards"] > 0 for report in reports if report["leftwards"]}
    require(len(signs) < 2, "positive steering turns left on some vehicles and right on others; make their logs agree")

    depth = None
    if config.fusion_kind != "none":
        sizes = first["sizes"]
        sensor_size = (sizes[4], sizes[5]) if len(sizes) > 4 else None
        camera = reported_camera(first)
        depth = DepthSpec(config.fusion_kind, first["typical_depth"], camera, sensor_size, depth_network)
    return PolicySpec(
        framing=reported_framing(first),
        horizon=first["view"][8],
        outputs=[OUTPUTS[output] for output in outputs],
        mean=mean[: len(outputs)],
        spread=std[: len(outputs)],
        straight=float(np.median([report["straight"] for report in reports])),
        positive_left=next(iter(signs), None),
        head=config.head_kind,
        drives=[],
        interval=first["interval"],
        state=dict(zip(config.state, state_statistics, strict=True)),
        depth=depth,
    )


def _pooled_statistics(
    reports: Sequence[Report], outputs: list[int], state_count: int
) -> tuple[list[float], list[float]]:
    """Return the mean and standard deviation over all vehicles' frames, for each of `outputs` and each state column."""
    mean_rows = []
    std_rows = []
    for report in reports:
        output_columns = [report["outputs"].index(output) for output in outputs]
        state_columns = list(range(-state_count, 0))
        columns = output_columns + state_columns
        mean_rows.append(np.array(report["mean"])[columns])
        std_rows.append(np.array(report["spread"])[columns])
    means = np.array(mean_rows)  # (vehicles, columns)
    stds = np.array(std_rows)

    frame_counts = [report["num-examples"] for report in reports]
    mean = np.average(means, axis=0, weights=frame_counts)
    variance = np.average(stds**2 + (means - mean) ** 2, axis=0, weights=frame_counts)
    std = np.sqrt(variance)
    # As for a single vehicle, only the steering (column 0) may have a tiny std, and a constant keeps a std of zero.
    std[1:] = np.maximum(std, MIN_RELATIVE_STD * np.abs(mean))[1:]
    is_constant = (stds == 0).all(axis=0) & (np.ptp(means, axis=0) == 0)
    std[is_constant] = 0
    return mean.tolist(), std.tolist()
