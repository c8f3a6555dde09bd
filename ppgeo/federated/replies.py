"""Checks what vehicles send to the server, so that one faulty vehicle cannot spoil the fleet's policy.

Each check raises `UserError` with the reason to leave the vehicle out. `merge_specs` explains the keys of a report.
"""

from dataclasses import asdict

from flwr.app import MetricRecord, RecordDict
from torch import Tensor

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.datasets.tables.columns import OUTPUTS
from ppgeo.federated.merge_specs import Report, reported_camera, reported_framing
from ppgeo.federated.weights import decode_weights
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import SIDE_LIMITS, Framing
from ppgeo.imaging.images import MAX_SIDE

MAX_FRAMES = 10**8
"""The most frames that a vehicle may report: over a month of driving at 30 frames a second."""
MAX_VALUE = 1e14
"""The largest value that a vehicle may report. Statistics pooled from such values still fit in a policy's spec."""
MIN_SCALE = 1e-12
"""The smallest value of anything that is later divided by."""
MAX_INTERVAL_SECONDS = 3600
"""The longest time between frames that a vehicle may report."""


def check_report(reply: RecordDict, config: FinetuneConfig) -> None:
    """Check the reply to the `prepare` task: the numbers that describe a vehicle's labels and camera."""
    report = _metrics(reply)
    _check_number(report, "num-examples", 1, MAX_FRAMES, whole=True)
    _check_number(report, "leftwards", -1, 1, whole=True)
    _check_number(report, "straight", -MAX_VALUE, MAX_VALUE)
    _check_number(report, "interval", MIN_SCALE, MAX_INTERVAL_SECONDS)
    min_depth = 0 if config.fusion_kind == "none" else MIN_SCALE
    _check_number(report, "typical_depth", min_depth, MAX_VALUE)
    _check_label_statistics(report, len(config.state))
    _check_camera(report)


def _check_label_statistics(report: Report, state_count: int) -> None:
    _check_list(report, "outputs", range(1, len(OUTPUTS) + 1), 0, len(OUTPUTS) - 1, whole=True)
    outputs = report["outputs"]
    require(outputs[0] == 0 and len(set(outputs)) == len(outputs), "its outputs repeat, or do not start with steering")
    column_count = len(outputs) + state_count
    _check_list(report, "mean", [column_count], -MAX_VALUE, MAX_VALUE)
    _check_list(report, "spread", [column_count], 0, MAX_VALUE)
    # Other outputs may have a standard deviation of zero (a constant), but steering and state are divided by theirs.
    divisors = [report["spread"][0], *report["spread"][len(outputs) :]]
    require(min(divisors) >= MIN_SCALE, f"its spread is impossible ({report['spread']!s:.60})")


def _check_camera(report: Report) -> None:
    _check_list(report, "sizes", [4, 6], 1, MAX_SIDE, whole=True)
    _check_list(report, "view", [9], -MAX_VALUE, MAX_VALUE)
    # Loading applies the same checks as for a stored policy.
    framing = serialization.load(Framing, asdict(reported_framing(report)), "its framing")
    serialization.load(Camera, asdict(reported_camera(report)), "its camera")
    require(all(_is_within(side, *SIDE_LIMITS) for side in framing.size), "its input size is impossible")


def check_scores(reply: RecordDict, report: Report) -> None:
    """Check a vehicle's frame counts and validation metrics. `report` is its earlier reply to `prepare`."""
    metrics = _metrics(reply)
    frames = report["num-examples"]
    require(metrics.get("num-examples") == frames, f"its num-examples is not the {frames} that it reported")
    _check_number(metrics, "validation-examples", 1, MAX_FRAMES, whole=True)
    _check_number(metrics, "loss", 0, MAX_VALUE)
    _check_number(metrics, "steering_rmse", 0, MAX_VALUE)
    _check_number(metrics, "constant_rmse", 0, MAX_VALUE)


def check_weights(reply: RecordDict, tensors: dict[str, Tensor]) -> None:
    """Check the weights in a reply to the `train` task against the `tensors` that were sent."""
    require(set(reply.array_records) == {"weights"}, "it did not send one set of weights")
    decode_weights(reply.array_records["weights"], tensors)


def _metrics(reply: RecordDict) -> Report:
    require(set(reply.metric_records) == {"metrics"}, "it did not send one set of metrics")
    return reply["metrics"]


def _check_number(metrics: MetricRecord, name: str, low: float, high: float, whole: bool = False) -> None:
    """Require a number from `low` to `high`, which must be an integer if `whole` is set."""
    require(name in metrics, f"its {name} is missing")
    require(_is_within(metrics[name], low, high, whole), f"its {name} is impossible ({metrics[name]!s:.60})")


def _check_list(
    metrics: MetricRecord, name: str, lengths: range | list[int], low: float, high: float, whole: bool = False
) -> None:
    """Require a list that has one of `lengths`, and whose values would each pass `_check_number`."""
    require(name in metrics, f"its {name} is missing")
    values = metrics[name]
    is_valid = (
        isinstance(values, list)
        and len(values) in lengths
        and all(_is_within(value, low, high, whole) for value in values)
    )
    require(is_valid, f"its {name} is impossible ({values!s:.60})")


def _is_within(value: object, low: float, high: float, whole: bool = False) -> bool:
    if not isinstance(value, int | float) or (whole and not isinstance(value, int)):
        return False
    return low <= value <= high
