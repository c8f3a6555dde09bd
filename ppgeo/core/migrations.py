"""Brings the descriptions of earlier format versions up to date as they are read. The files stay as they are."""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def _run_1(content: Json) -> Json:
    for settings in content.get("settings", {}).values():
        if "without" in settings:
            settings["without"] = [name for name in settings["without"] if name != "turns"]
    if "rmse" in content:  # The result of one run of a comparison.
        content |= {"head": "mlp", "fusion": "none"}
    if "test" in content and content["batch_size"] == 32:  # A comparison. The default now depends on the head.
        content["batch_size"] = None
    return content


def _add_travel_point(recording: Json) -> Json:
    """Before version 3, the camera's centre stood for the point of travel."""
    camera = recording["camera"]
    return recording | {"travel": {"column": camera["cx"], "horizon": camera["cy"]}}


def _add_travel_points(content: Json) -> Json:
    if "recordings" in content:
        content["recordings"] = [_add_travel_point(recording) for recording in content["recordings"]]
    return content


def _shards_2(content: Json) -> Json:
    is_manifest = "recordings" in content  # Otherwise it is the file of one recording.
    return _add_travel_points(content) if is_manifest else _add_travel_point(content)


def _unchanged(content: Json) -> Json:
    return content


STEPS: dict[str, list[Callable[[Json], Json]]] = {
    "shards": [_unchanged, _shards_2],
    "run": [_run_1, _unchanged],
    "model": [_unchanged, _add_travel_points],
}
"""For each kind, from version 1 to 2 and so on."""
