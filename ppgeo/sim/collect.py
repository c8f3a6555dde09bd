"""An expert's drives, recorded as ordinary logs."""

import math
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ppgeo.core import serialization
from ppgeo.core.errors import require
from ppgeo.core.files import StrPath, write_csv
from ppgeo.core.options import checked
from ppgeo.core.outputs.folder import output_folder
from ppgeo.core.outputs.layouts import Layout
from ppgeo.core.progress import progress
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video
from ppgeo.imaging.images import encode
from ppgeo.sim.config import CollectConfig
from ppgeo.sim.simulator import Simulator, recorded_depth, training_seed

MARKER_NAME = "collection.json"
_HEADER = b"time,steering,speed,positive"
NOISE_SECONDS = 1.0
"""How long a disturbance lasts."""
MAX_DRIFT = 1.1
"""Metres off the lane's centre, beyond which the expert is left in peace."""


@checked
def collect(out: StrPath, config: CollectConfig = CollectConfig(), overwrite: bool = False) -> serialization.Json:
    """Writes a video, a table and depth maps for each episode. Run again, it adds those that are missing."""
    settings = {key: value for key, value in asdict(config).items() if key != "episodes"}
    with output_folder(out, _LAYOUT, [], overwrite, settings) as folder, Simulator(config) as simulator:
        begun = _episodes_begun(folder)
        for episode in range(begun, config.episodes):
            _require_free(folder, episode)
        marker = folder / MARKER_NAME
        if any(_table(folder, episode).exists() for episode in range(begun)):
            serialization.require_same(serialization.read_json(marker, "run"), settings, folder)
        tables = [_table(folder, episode) for episode in range(config.episodes)]
        for episode, table in enumerate(progress(tables, "collect", unit=" drives")):
            if not table.exists():
                serialization.write_json(marker, "run", settings | {"episodes_begun": max(begun, episode + 1)})
                _record(simulator, training_seed(config.seed, episode), config.disturbance, table)
        frames = sum(len(table.read_bytes().splitlines()) - 1 for table in tables)
    return {"out": str(out), "drives": len(tables), "frames": frames, "positive_steering": "left"}


def _table(folder: Path, episode: int) -> Path:
    return folder / f"drive_{episode:03}.csv"


def _episodes_begun(folder: Path) -> int:
    """How many drives in `folder` are ours. A user's own logs may lie beside them, under similar names."""
    marker = folder / MARKER_NAME
    if not marker.exists():
        return 0
    content = serialization.read_json(marker, "run")
    with serialization.reading(marker):
        if "episodes_begun" in content:
            return int(content["episodes_begun"])
    # Format version 2 kept no count, but it wrote its drives in order.
    count = 0
    while _table(folder, count).is_file() and _table(folder, count).read_bytes().startswith(_HEADER):
        count += 1
    return count


def _own_files(folder: Path) -> str:
    names = "|".join(_table(folder, episode).stem for episode in range(_episodes_begun(folder)))
    return rf"({names})\.(mp4|csv)|depth/({names})/\d{{6}}\.png"


_LAYOUT = Layout(MARKER_NAME, "run", _own_files)


def _require_free(folder: Path, episode: int) -> None:
    table = _table(folder, episode)
    for path in (table, table.with_suffix(".mp4"), folder / "depth" / table.stem):
        require(not os.path.lexists(path), f"{path}: is in the way, and ppgeo did not write it; move it elsewhere")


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
