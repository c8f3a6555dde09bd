"""The server's checks of what vehicles send. Each raises `UserError` with the reason to leave a vehicle out."""

from dataclasses import asdict

from flwr.app import MetricRecord, RecordDict
from torch import Tensor

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.datasets.tables.columns import OUTPUTS
from ppgeo.federated.merge_specs import Report, framing_of
from ppgeo.federated.weights import read_weights
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import SIDE_LIMITS, Framing
from ppgeo.imaging.images import MAX_SIDE

MAX_FRAMES = 10**8
"""Over a month of driving at 30 frames a second."""
MAX_VALUE = 1e14
"""Statistics that are pooled from values up to this stay within what a policy can store."""
MIN_SCALE = 1e-12
MAX_INTERVAL_SECONDS = 3600


def check_report(reply: RecordDict, config: FinetuneConfig) -> None:
    """Checks the answer to `prepare`: the numbers that describe a vehicle's labels and camera."""
    report = _metrics(reply)
    _check_number(report, "num-examples", 1, MAX_FRAMES, whole=True)
    _check_number(report, "leftwards", -1, 1, whole=True)
    _check_number(report, "straight", -MAX_VALUE, MAX_VALUE)
    _check_number(report, "interval", MIN_SCALE, MAX_INTERVAL_SECONDS)
    _check_number(report, "typical_depth", 0 if config.fusion_kind == "none" else MIN_SCALE, MAX_VALUE)

    _check_list(report, "outputs", range(1, len(OUTPUTS) + 1), 0, len(OUTPUTS) - 1, whole=True)
    outputs = report["outputs"]
    require(outputs[0] == 0 and len(set(outputs)) == len(outputs), "its outputs repeat, or do not start with steering")
    columns = len(outputs) + len(config.state)
    _check_list(report, "mean", [columns], -MAX_VALUE, MAX_VALUE)
    _check_list(report, "spread", [columns], 0, MAX_VALUE)
    # An output with no spread is a constant, but steering and state are divided by theirs.
    divisors = [report["spread"][0], *report["spread"][len(outputs) :]]
    require(min(divisors) >= MIN_SCALE, f"its spread is impossible ({report['spread']!s:.60})")

    _check_list(report, "sizes", [4, 6], 1, MAX_SIDE, whole=True)
    _check_list(report, "view", [9], -MAX_VALUE, MAX_VALUE)
    framing = serialization.load(Framing, asdict(framing_of(report)), "its framing")
    serialization.load(Camera, asdict(Camera(*report["view"][4:8])), "its camera")
    require(all(_is_within(side, *SIDE_LIMITS) for side in framing.size), "its input size is impossible")


def check_scores(reply: RecordDict, report: Report) -> None:
    """Checks a vehicle's counts and validation figures. `report` is what it answered to `prepare`."""
    metrics = _metrics(reply)
    frames = report["num-examples"]
    require(metrics.get("num-examples") == frames, f"its num-examples is not the {frames} that it reported")
    _check_number(metrics, "validation-examples", 1, MAX_FRAMES, whole=True)
    _check_number(metrics, "loss", 0, MAX_VALUE)
    _check_number(metrics, "steering_rmse", 0, MAX_VALUE)
    _check_number(metrics, "constant_rmse", 0, MAX_VALUE)


def check_weights(reply: RecordDict, tensors: dict[str, Tensor]) -> None:
    """Checks the weights in an answer to `train` against the `tensors` that were sent."""
    require(set(reply.array_records) == {"weights"}, "it did not send one set of weights")
    read_weights(reply.array_records["weights"], tensors)


def _metrics(reply: RecordDict) -> Report:
    require(set(reply.metric_records) == {"metrics"}, "it did not send one set of metrics")
    return reply["metrics"]


def _check_number(metrics: MetricRecord, name: str, low: float, high: float, whole: bool = False) -> None:
    require(name in metrics, f"its {name} is missing")
    require(_is_within(metrics[name], low, high, whole), f"its {name} is impossible ({metrics[name]!s:.60})")


def _check_list(
    metrics: MetricRecord, name: str, lengths: range | list[int], low: float, high: float, whole: bool = False
) -> None:
    require(name in metrics, f"its {name} is missing")
    values = metrics[name]
    require(
        isinstance(values, list)
        and len(values) in lengths
        and all(_is_within(value, low, high, whole) for value in values),
        f"its {name} is impossible ({values!s:.60})",
    )


def _is_within(value: object, low: float, high: float, whole: bool = False) -> bool:
    if not isinstance(value, int | float) or (whole and not isinstance(value, int)):
        return False
    return low <= value <= high
