"""One policy's description from the numbers that its vehicles report."""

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
"""The `MetricRecord` that a vehicle answers `prepare` with."""


def framing_of(report: Report) -> Framing:
    frame_height, frame_width, height, width = report["sizes"][:4]
    return Framing((frame_height, frame_width), Box(*report["view"][:4]), (height, width))


def agree(reports: Sequence[Report], config: FinetuneConfig, network: Json | None) -> PolicySpec:
    """The camera is the first report's. Labels have the statistics of all the vehicles' together."""
    lead, weights = reports[0], [report["num-examples"] for report in reports]
    outputs = [number for number in lead["outputs"] if all(number in report["outputs"] for report in reports)]
    columns = [[*map(report["outputs"].index, outputs), *range(-len(config.state), 0)] for report in reports]
    means, spreads = (
        np.array([np.array(report[name])[own] for report, own in zip(reports, columns, strict=True)])
        for name in ("mean", "spread")
    )
    mean = np.average(means, axis=0, weights=weights)
    pooled = np.sqrt(np.average(spreads**2 + (means - mean) ** 2, axis=0, weights=weights))
    # As for one vehicle: a constant stays one, and nothing but the steering gets a tiny spread.
    is_constant = (spreads == 0).all(axis=0) & (np.ptp(means, axis=0) == 0)
    pooled[1:] = np.maximum(pooled, MIN_RELATIVE_STD * np.abs(mean))[1:]
    spread = np.where(is_constant, 0, pooled).tolist()
    signs = {report["leftwards"] > 0 for report in reports if report["leftwards"]}
    require(len(signs) < 2, "positive steering turns left on some vehicles and right on others; make their logs agree")
    depth, count = None, len(outputs)
    if config.fusion_kind != "none":
        sensor = (lead["sizes"][4], lead["sizes"][5]) if lead["sizes"][4:] else None
        depth = DepthSpec(config.fusion_kind, lead["typical_depth"], Camera(*lead["view"][4:8]), sensor, network)
    return PolicySpec(
        framing_of(lead),
        lead["view"][8],
        [OUTPUTS[number] for number in outputs],
        mean[:count].tolist(),
        spread[:count],
        float(np.median([report["straight"] for report in reports])),
        next(iter(signs), None),
        config.head_kind,
        [],
        lead["interval"],
        dict(zip(config.state, zip(mean[count:].tolist(), spread[count:], strict=True), strict=True)),
        depth,
    )
