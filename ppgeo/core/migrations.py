"""Upgrading the JSON of earlier format versions as it is read. The files on disk stay as they are.

To change a stored format, append a function to its list in `STEPS`. That also raises the version of new files.
"""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def _upgrade_run_from_1(content: Json) -> Json:
    """Drop an option that no longer exists, and fill in those that version 2 added."""
    for settings in content.get("settings", {}).values():
        if "without" in settings:
            settings["without"] = [name for name in settings["without"] if name != "turns"]
    is_comparison_result = "rmse" in content  # The result of one run of a comparison.
    if is_comparison_result:
        content |= {"head": "mlp", "fusion": "none"}
    is_comparison = "test" in content
    if is_comparison and content["batch_size"] == 32:  # The old default. It now depends on the head.
        content["batch_size"] = None
    return content


def _add_travel_point(recording: Json) -> Json:
    """Give a recording its point of travel. Before version 3, the camera's principal point stood for it."""
    camera = recording["camera"]
    return recording | {"travel": {"column": camera["cx"], "horizon": camera["cy"]}}


def _add_travel_points(content: Json) -> Json:
    if "recordings" in content:
        content["recordings"] = [_add_travel_point(recording) for recording in content["recordings"]]
    return content


def _upgrade_shards_from_2(content: Json) -> Json:
    is_manifest = "recordings" in content  # Otherwise it is the file of one recording.
    return _add_travel_points(content) if is_manifest else _add_travel_point(content)


def _unchanged(content: Json) -> Json:
    return content


STEPS: dict[str, list[Callable[[Json], Json]]] = {
    "shards": [_unchanged, _upgrade_shards_from_2],
    "run": [_upgrade_run_from_1, _unchanged],
    "model": [_unchanged, _add_travel_points],
}
"""For each kind of file, the functions that upgrade it from version 1 to 2, from 2 to 3, and so on."""


def add_sample_position(state: Json, samples_per_step: int) -> Json:
    """Give the training state of a version 1 checkpoint its position in the data, which that version did not store.

    This is not among `STEPS`, because the file does not say how many samples a step took. Only the command that
    continues the run knows.

    Example:
        >>> add_sample_position({"step": 10}, samples_per_step=32)
        {'samples': 320, 'step': 10}
    """
    return {"samples": state["step"] * samples_per_step} | state
