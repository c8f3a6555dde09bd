"""The record of one simulated drive, and the metrics over several."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ppgeo.core.serialization import Json
from ppgeo.imaging.arrays import Array
from ppgeo.trials.lap import Lap, onsets
from ppgeo.trials.metrics import lap_metrics


class Step(NamedTuple):
    """One step of an episode. The fields are columns of the CSV that `drive` writes."""

    time: float
    """Seconds since the episode began."""
    x: float
    """Metres east; NaN if the simulator gives no position."""
    y: float
    """Metres north; NaN likewise."""
    speed: float
    """In m/s."""
    autonomous: int
    """1 while the policy drives, else 0."""
    intervention: int
    """1 while the safety driver drives, else 0."""
    collision: int
    """1 while the vehicle touches something, else 0."""
    lane_offset: float
    """Metres to the right of the lane's centre; NaN if the simulator does not say."""
    steering: float
    """A fraction of full lock, positive to the left."""


@dataclass
class Episode:
    """One drive along one road."""

    steps: list[Step] = field(default_factory=list)
    arrived: bool = False
    """Whether the vehicle reached its goal, with or without help."""

    def column(self, name: str) -> Array:
        """Return one field of `Step` for every step, shape (N,)."""
        return np.array([getattr(step, name) for step in self.steps])

    def to_lap(self) -> Lap:
        """Convert the episode to a lap, so that it gets the same metrics as a trial on a real road."""
        times = self.column("time")
        seconds = np.diff(times, append=times[-1])
        intervening = self.column("intervention") > 0
        return Lap(
            model="",
            seconds=seconds,
            metres=seconds * self.column("speed"),
            positions=np.column_stack([self.column("x"), self.column("y")]),
            origin=None,
            autonomous=self.column("autonomous") > 0,
            intervening=intervening,
            courtesy=np.zeros(len(self.steps), bool),
            events={"interventions": onsets(intervening), "collisions": onsets(self.column("collision") > 0)},
        )

    def metres_before_failure(self) -> float:
        """Return the distance driven before the first intervention or collision."""
        failures_so_far = (self.column("intervention") + self.column("collision")).cumsum()
        return float(self.to_lap().metres[failures_so_far == 0].sum())

    def succeeded(self) -> bool:
        """Return whether the vehicle arrived with no intervention and no collision."""
        return self.arrived and not (self.column("intervention").any() or self.column("collision").any())


def episode_metrics(episodes: list[Episode]) -> Json:
    """Return the metrics of `ppgeo drive` over all `episodes`. docs/simulation.md defines each."""
    totals = lap_metrics([episode.to_lap() for episode in episodes])
    autonomous_offsets = [episode.column("lane_offset")[episode.column("autonomous") > 0] for episode in episodes]
    offsets = np.concatenate(autonomous_offsets)
    return {
        "episodes": len(episodes),
        "success_rate": float(np.mean([episode.succeeded() for episode in episodes])),
        "distance_m": float(np.mean([episode.metres_before_failure() for episode in episodes])),
        "collisions": totals["collisions"],
        "lane_offset_m": float(np.abs(offsets).mean()) if np.isfinite(offsets).any() else None,
        "interventions_per_km": totals["interventions_per_km"],
        "autonomy_share": totals["autonomy_by_time"],
        "mean_speed_mps": totals["mean_speed_mps"],
    }
