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


def _unchanged(content: Json) -> Json:
    return content


STEPS: dict[str, list[Callable[[Json], Json]]] = {"shards": [_unchanged], "run": [_run_1], "model": [_unchanged]}
"""For each kind, from version 1 to 2 and so on."""
