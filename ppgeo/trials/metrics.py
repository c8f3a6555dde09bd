"""Autonomy, events and speed over laps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppgeo.core.serialization import Json
from ppgeo.trials.lap import Lap, onsets


def without_courtesy(lap: Lap) -> Lap:
    """A takeover lasts until the model drives again, and is a courtesy if any of its rows says so."""
    taken = ~lap.autonomous | lap.intervening | lap.courtesy
    takeover = onsets(taken).cumsum()
    kept = ~(taken & np.isin(takeover, takeover[lap.courtesy]))
    events = {name: began * kept for name, began in lap.events.items()}
    return replace(lap, seconds=lap.seconds * kept, metres=lap.metres * kept, events=events)


def lap_metrics(laps: Sequence[Lap]) -> Json:
    """Sums over all `laps` come first, so a long lap weighs more. An event is None if no lap logs it."""
    seconds, metres, autonomous = (
        np.concatenate([getattr(lap, name) for lap in laps]) for name in ("seconds", "metres", "autonomous")
    )
    figures: Json = {
        "laps": len(laps),
        "distance_km": float(metres.sum() / 1000),
        "minutes": float(seconds.sum() / 60),
        "autonomy_by_time": _ratio(seconds[autonomous].sum(), seconds.sum()),
        "autonomy_by_distance": _ratio(metres[autonomous].sum(), metres.sum()),
        "mean_speed_mps": _ratio(metres.sum(), seconds.sum()),
    }
    counts, watched = Counter[str](), dict[str, float]()
    for lap in laps:
        for name, began in lap.events.items():
            counts[name] += int(began.sum())
            watched[name] = watched.get(name, 0) + lap.metres.sum() / 1000
    for name in ("interventions", "emergency_stops", "slow_downs", "collisions"):
        figures[name] = counts.get(name)
        figures[f"{name}_per_km"] = _ratio(counts[name], watched.get(name, 0))
    return figures


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
