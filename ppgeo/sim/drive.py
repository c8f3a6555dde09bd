"""A policy at the wheel of a simulator, with a safety driver beside it."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path

import cv2
import numpy as np

from ppgeo.core.files import StrPath, write_csv
from ppgeo.core.options import checked
from ppgeo.core.outputs.file import output_file
from ppgeo.core.progress import progress
from ppgeo.core.serialization import Json
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import resize
from ppgeo.sim.config import DriveConfig
from ppgeo.sim.pilots import Pilot
from ppgeo.sim.simulator import Simulator, unseen_seed
from ppgeo.trials.lap import Lap, onsets
from ppgeo.trials.metrics import lap_metrics
from ppgeo.viz.arrows import draw_command

HAND_BACK_OFFSET, MIN_TAKEOVER_SECONDS = 0.3, 2.0
VIDEO_WIDTH = 512
_COLUMNS = ("time", "x", "y", "speed", "autonomous", "intervention", "collision", "lane_offset", "steering")


@dataclass
class _Episode:
    rows: list[tuple[float, ...]] = field(default_factory=list)
    arrived: bool = False

    def column(self, name: str) -> Array:
        return np.array([row[_COLUMNS.index(name)] for row in self.rows])

    def lap(self) -> Lap:
        times, never = self.column("time"), np.zeros(len(self.rows), bool)
        autonomous, intervention = (self.column(name) > 0 for name in ("autonomous", "intervention"))
        seconds, places = np.diff(times, append=times[-1]), np.column_stack([self.column("x"), self.column("y")])
        events = {"interventions": onsets(intervention), "collisions": onsets(self.column("collision") > 0)}
        return Lap("", seconds, seconds * self.column("speed"), places, None, autonomous, intervention, never, events)

    def clean_metres(self) -> float:
        """Before anything went wrong."""
        return float(self.lap().metres[(self.column("intervention") + self.column("collision")).cumsum() == 0].sum())

    def succeeded(self) -> bool:
        return self.arrived and not (self.column("intervention").any() or self.column("collision").any())


@checked
def drive(
    policy: StrPath,
    config: DriveConfig = DriveConfig(),
    out: StrPath | None = None,
    video: StrPath | None = None,
    overwrite: bool = False,
) -> Json:
    """Scores `policy`, or the baseline `straight` or `expert`. `out` is a CSV for `trial`, and `video` an MP4."""
    with ExitStack() as stack:
        table = stack.enter_context(output_file(out, (".csv",), [policy], overwrite)) if out else None
        film = stack.enter_context(output_file(video, (".mp4",), [policy], overwrite)) if video else None
        return _drive(policy, config, table, film)


def _drive(policy: StrPath, config: DriveConfig, table: Path | None, film: Path | None) -> Json:
    pilot, episodes = Pilot(policy, config), [_Episode() for _ in range(config.episodes)]
    with Simulator(config) as simulator:
        if pilot.runner:
            pilot.runner.check_shape(simulator.size, f"--env {config.env}: its camera")
        pictures = (
            frame
            for number, episode in enumerate(progress(episodes, "drive", unit=" roads"))
            for frame in _run(simulator, pilot, config, unseen_seed(config.seed, number), episode, bool(film))
        )
        if film:
            write_video(film, (Frame(n / simulator.fps, picture) for n, picture in enumerate(pictures)))
        else:
            deque(pictures, maxlen=0)  # Drives to the end.
    changed = [
        f"{key} {value}"
        for key, value in asdict(config).items()
        if value != getattr(DriveConfig, key) and key not in ("episodes", "seed")
    ]
    if table:
        model = ", ".join([str(policy), *changed])
        rows = ((model, lap, *row) for lap, episode in enumerate(episodes, 1) for row in episode.rows)
        write_csv(table, ("model", "lap", *_COLUMNS), rows)
    return {"policy": str(policy), **_figures(episodes), "settings": asdict(config)}


def _run(
    simulator: Simulator, pilot: Pilot, config: DriveConfig, seed: int, episode: _Episode, filmed: bool
) -> Iterator[Image]:
    """Fills `episode`, and gives its pictures if they are `filmed`."""
    wants_depth = bool(pilot.runner and pilot.runner.spec.sensor_size)
    options = {"camera_shift": config.camera_shift, "camera_tilt": config.camera_tilt, "depth": wants_depth}
    (image, info), done, taken_at = simulator.reset(seed=seed, options=options), False, None
    pilot.reset()
    while True:
        time, offset = len(episode.rows) / simulator.fps, info.get("lane_offset", np.nan)
        if taken_at is None and info.get("off_lane"):
            taken_at = time
        elif taken_at is not None and time - taken_at >= MIN_TAKEOVER_SECONDS and not abs(offset) > HAND_BACK_OFFSET:
            taken_at = None
        image = image if config.brightness == 1 else cv2.convertScaleAbs(image, alpha=config.brightness)
        action, manual = pilot.action(simulator, image, info), taken_at is not None
        action = info.get("expert", action) if manual else action
        flags = map(int, (not manual, manual, bool(info.get("collision"))))
        place = map(float, info.get("position", (np.nan, np.nan)))
        episode.rows.append((time, *place, float(info["speed"]), *flags, float(offset), float(action[0])))
        if filmed:
            picture = np.array(resize(image, (round(VIDEO_WIDTH * image.shape[0] / image.shape[1]), VIDEO_WIDTH)))
            who, colour = ("SAFETY DRIVER", (255, 70, 70)) if manual else ("policy", (255, 110, 255))
            draw_command(picture, 2 * action[0], info["speed"] / 12, colour, f"{who}  {info['speed']:.1f} m/s", 0)
            yield picture
        if done or (manual and "expert" not in info):
            episode.arrived = bool(info.get("success"))
            return
        image, _, ended, cut, info = simulator.step(action)
        done = ended or cut


def _figures(episodes: list[_Episode]) -> Json:
    laps = lap_metrics([episode.lap() for episode in episodes])
    offsets = np.concatenate([e.column("lane_offset")[e.column("autonomous") > 0] for e in episodes])
    return {
        "episodes": len(episodes),
        "success_rate": float(np.mean([episode.succeeded() for episode in episodes])),
        "distance_m": float(np.mean([episode.clean_metres() for episode in episodes])),
        "collisions": laps["collisions"],
        "lane_offset_m": float(np.abs(offsets).mean()) if np.isfinite(offsets).any() else None,
        "interventions_per_km": laps["interventions_per_km"],
        "autonomy_share": laps["autonomy_by_time"],
        "mean_speed_mps": laps["mean_speed_mps"],
    }
