"""Phrases that the commands' summaries share."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping

from ppgeo.core.serialization import Json

_NEAR_TIE = 0.03
"""Errors within this fraction of each other are called the same."""


def next_command(*words: object) -> str:
    """Return a line with a command to type, quoted so that any file name is safe to paste.

    Example:
        >>> next_command("pretrain", "my shards", "--out", "run")
        "Next: ppgeo pretrain 'my shards' --out run"
    """
    return "Next: " + shlex.join(["ppgeo", *map(str, words)])


def count(number: int, noun: str) -> str:
    """Return `number` with `noun` in the singular or the plural.

    Example:
        >>> count(1, "frame"), count(1200, "frame")
        ('1 frame', '1,200 frames')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(counts: Mapping[str, int]) -> str:
    """Return `counts` as a list, the largest first.

    Example:
        >>> tally({"cut": 2, "parked": 30})
        '30 parked, 2 cut'
    """
    ordered = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{number:,} {name}" for name, number in ordered)


def against(error: float, baseline: float) -> str:
    """Return how an error compares with a baseline's, up to the word "than" or "as".

    Example:
        >>> against(0.1, 0.4), against(0.3, 0.2), against(0.2, 0.2)
        ('75% lower than', '50% higher than', 'about the same as')
    """
    if abs(error - baseline) <= _NEAR_TIE * baseline:
        return "about the same as"
    if baseline == 0:
        return "higher than"
    return f"{abs(error / baseline - 1):.0%} {'lower' if error < baseline else 'higher'} than"


def steering_error(error: float, constant_error: float, where: str) -> str:
    """Return a sentence on a policy's RMSE beside that of always steering the same."""
    comparison = against(error, constant_error)
    return f"Its steering error {where} is {error:.3g} (RMSE), {comparison} that of a constant ({constant_error:.3g})."


def label_timing(result: Json) -> Iterator[str]:
    """Yield what the user should know of the check of the labels' timing: nothing, if they all fit the picture."""
    doubtful = [entry for entry in result.get("alignment", []) if entry["status"] not in ("aligned", "given")]
    if len(doubtful) == 1:
        yield f"{doubtful[0]['drive']}: {doubtful[0]['message']}."
    elif doubtful:
        statuses = tally(Counter(entry["status"] for entry in doubtful))
        yield f"The timing of the labels is not confirmed as logged in every drive: {statuses}. See `ppgeo inspect`."


def trained_policy(result: Json) -> Iterator[str]:
    """Yield the verdict on a policy that `finetune` or `federate` has trained, and the next step."""
    yield from label_timing(result)
    validation = result["validation"]
    if "constant_rmse" in validation:  # Fleets of format version 2 did not measure it.
        yield steering_error(validation["steering_rmse"], validation["constant_rmse"], "on held-out frames")
    if result.get("beats_constant") is False:
        yield "It has learnt nothing useful. Check that the labels match the video, or add labels with more turns."
    else:
        yield next_command("export", result["run"], "--out", "policy.onnx")
