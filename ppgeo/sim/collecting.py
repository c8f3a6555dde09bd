"""An expert's drives, recorded as ordinary logs."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ppgeo import stored
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video
from ppgeo.datasets.images import encode
from ppgeo.files import StrPath, locked, require_ours_or_empty, write_csv
from ppgeo.progress import progress
from ppgeo.sim.config import CollectConfig
from ppgeo.sim.simulator import Simulator, recorded_depth, training_seed

MARKER_NAME = "collection.json"
NOISE_SECONDS = 1.0
"""How long a disturbance lasts."""
MAX_DRIFT = 1.1
"""Metres off the lane's centre, beyond which the expert is left in peace."""


def collect(out: StrPath, config: CollectConfig = CollectConfig(), overwrite: bool = False) -> stored.Json:
    """Writes a video, a table and depth maps for each episode. Run again, it adds those that are missing."""
    folder = Path(out)
    require_ours_or_empty(folder, MARKER_NAME)
    with Simulator(config) as simulator, locked(folder):
        if overwrite:
            for path in [*folder.glob("drive_[0-9]*.mp4"), *folder.glob("drive_[0-9]*.csv")]:
                path.unlink()
            for path in folder.glob("depth/drive_[0-9]*"):
                shutil.rmtree(path)
        settings = {key: value for key, value in asdict(config).items() if key != "episodes"}
        stored.pin_settings(folder / MARKER_NAME, settings, replace=not any(folder.glob("drive_[0-9]*.csv")))
        tables = [folder / f"drive_{episode:03}.csv" for episode in range(config.episodes)]
        for episode, table in enumerate(progress(tables, "collect", unit=" drives")):
            if not table.exists():
                _record(simulator, training_seed(config.seed, episode), config.disturbance, table)
    frames = sum(len(table.read_bytes().splitlines()) - 1 for table in tables)
    return {"out": str(folder), "drives": len(tables), "frames": frames, "positive_steering": "left"}


def _record(simulator: Simulator, seed: int, disturbance: float, table: Path) -> None:
    rows: list[dict[str, object]] = []

    def frames() -> Iterator[Frame]:
        image, info = simulator.reset(seed=seed, options={"depth": True})
        random, noise, done = np.random.default_rng(seed), 0.0, False
        kept = math.exp(-1 / (NOISE_SECONDS * simulator.fps))
        while not done:
            time, (steering, throttle) = len(rows) / simulator.fps, simulator.need(info, "expert")
            rows.append({"time": time, "steering": float(steering), "speed": float(info["speed"]), "positive": "left"})
            if "depth" in info:
                rows[-1]["depth"] = name = f"depth/{table.stem}/{len(rows) - 1:06}.png"
                (table.parent / name).parent.mkdir(parents=True, exist_ok=True)
                (table.parent / name).write_bytes(encode(recorded_depth(info["depth"]), ".png"))
            yield Frame(time, image)
            # The vehicle drifts, and the label shows the way back: a good driver never gives that lesson.
            noise = kept * noise + math.sqrt(1 - kept**2) * random.normal(0, disturbance)
            noise *= abs(info.get("lane_offset", 0)) < MAX_DRIFT
            image, _, ended, cut, info = simulator.step(np.array([steering + noise, throttle]))
            done = ended or cut

    write_video(table.with_suffix(".mp4"), frames())
    write_csv(table, list(rows[0]), (row.values() for row in rows))  # Last: it marks the drive as whole.
