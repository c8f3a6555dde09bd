"""The metrics of a road trial: how much of it was autonomous, how often events occurred, and the speed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppgeo.core.serialization import Json
from ppgeo.trials.lap import Lap, onsets


def without_courtesy(lap: Lap) -> Lap:
    """Return `lap` with the time, distance and events of its courtesy takeovers set to zero.

    A takeover lasts until the model drives again. It is a courtesy if any of its rows is marked as one.
    """
    is_takeover = ~lap.autonomous | lap.intervening | lap.courtesy
    takeover_number = onsets(is_takeover).cumsum()
    is_courtesy = is_takeover & np.isin(takeover_number, takeover_number[lap.courtesy])
    is_kept = ~is_courtesy
    events = {name: counts * is_kept for name, counts in lap.events.items()}
    return replace(lap, seconds=lap.seconds * is_kept, metres=lap.metres * is_kept, events=events)


def lap_metrics(laps: Sequence[Lap]) -> Json:
    """Return the distance, time, autonomy, speed and event counts over all `laps`.

    Ratios are taken of the totals, so a long lap weighs more than a short one. An event's rate per km is over the laps
    that log that kind of event, and its metrics are None if no lap does.
    """
    seconds = np.concatenate([lap.seconds for lap in laps])
    metres = np.concatenate([lap.metres for lap in laps])
    autonomous = np.concatenate([lap.autonomous for lap in laps])
    metrics: Json = {
        "laps": len(laps),
        "distance_km": float(metres.sum() / 1000),
        "minutes": float(seconds.sum() / 60),
        "autonomy_by_time": _ratio(seconds[autonomous].sum(), seconds.sum()),
        "autonomy_by_distance": _ratio(metres[autonomous].sum(), metres.sum()),
        "mean_speed_mps": _ratio(metres.sum(), seconds.sum()),
    }

    event_totals: Counter[str] = Counter()
    logged_km: dict[str, float] = {}
    for lap in laps:
        for name, counts in lap.events.items():
            event_totals[name] += int(counts.sum())
            logged_km[name] = logged_km.get(name, 0) + lap.metres.sum() / 1000
    for name in ("interventions", "emergency_stops", "slow_downs", "collisions"):
        metrics[name] = event_totals.get(name)
        metrics[f"{name}_per_km"] = _ratio(event_totals[name], logged_km.get(name, 0))
    return metrics


def _ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None
