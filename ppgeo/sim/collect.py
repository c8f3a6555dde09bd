"""Records a simulator's expert driver as ordinary labelled logs, to fine-tune a policy on.

A good driver never leaves the lane's centre, so its logs would not teach a policy how to get back there. Noise is
therefore added to the steering that the vehicle receives, while the log keeps the expert's own command. The vehicle
drifts, and the labels show the correction.
"""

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
from ppgeo.imaging.arrays import Array
from ppgeo.imaging.images import encode
from ppgeo.sim.config import CollectConfig
from ppgeo.sim.simulator import Simulator, quantise_depth, training_seed

MARKER_NAME = "collection.json"
"""The file that marks a folder as the output of `collect`, and holds its settings."""
NOISE_SECONDS = 1.0
"""The correlation time of the steering noise: about how long one disturbance lasts."""
MAX_NOISY_OFFSET = 1.1
"""The distance from the lane's centre, in metres, beyond which the noise is switched off."""
_CSV_HEADER = b"time,steering,speed,positive"


@checked
def collect(out: StrPath, config: CollectConfig = CollectConfig(), overwrite: bool = False) -> serialization.Json:
    """Write a video, a CSV of labels and depth maps for each episode. A second call adds the episodes that are missing.

    Args:
        out: The folder for the logs.
        config: The simulator, the number of episodes and the steering noise.
        overwrite: Replace the episodes of an earlier call.

    Returns:
        The folder, the numbers of drives and frames, and the direction of positive steering.
    """
    settings = {key: value for key, value in asdict(config).items() if key != "episodes"}
    with output_folder(out, _LAYOUT, [], overwrite, settings) as folder, Simulator(config) as simulator:
        begun = _episodes_begun(folder)
        for episode in range(begun, config.episodes):
            _require_unused_paths(folder, episode)
        marker = folder / MARKER_NAME
        if any(_csv_path(folder, episode).exists() for episode in range(begun)):
            serialization.require_same(serialization.read_json(marker, "run"), settings, folder)

        csv_paths = [_csv_path(folder, episode) for episode in range(config.episodes)]
        for episode, csv_path in enumerate(progress(csv_paths, "collect", unit=" drives")):
            if not csv_path.exists():
                serialization.write_json(marker, "run", settings | {"episodes_begun": max(begun, episode + 1)})
                _record_episode(simulator, training_seed(config.seed, episode), config.disturbance, csv_path)
        frame_count = sum(len(path.read_bytes().splitlines()) - 1 for path in csv_paths)
    return {"out": str(out), "drives": len(csv_paths), "frames": frame_count, "positive_steering": "left"}


def _csv_path(folder: Path, episode: int) -> Path:
    return folder / f"drive_{episode:03}.csv"


def _episodes_begun(folder: Path) -> int:
    """Count the drives in `folder` that `collect` wrote. A user's own logs may lie beside them, under similar names."""
    marker = folder / MARKER_NAME
    if not marker.exists():
        return 0
    content = serialization.read_json(marker, "run")
    with serialization.reading(marker):
        if "episodes_begun" in content:
            return int(content["episodes_begun"])
    # Format version 2 kept no count, but it wrote its drives in order.
    count = 0
    while _has_collected_header(_csv_path(folder, count)):
        count += 1
    return count


def _has_collected_header(csv_path: Path) -> bool:
    return csv_path.is_file() and csv_path.read_bytes().startswith(_CSV_HEADER)


def _own_files_pattern(folder: Path) -> str:
    """Return a regular expression for the files in `folder` that `collect` wrote, and so may overwrite."""
    names = "|".join(_csv_path(folder, episode).stem for episode in range(_episodes_begun(folder)))
    return rf"({names})\.(mp4|csv)|depth/({names})/\d{{6}}\.png"


_LAYOUT = Layout(MARKER_NAME, "run", _own_files_pattern)


def _require_unused_paths(folder: Path, episode: int) -> None:
    csv_path = _csv_path(folder, episode)
    for path in (csv_path, csv_path.with_suffix(".mp4"), folder / "depth" / csv_path.stem):
        require(not os.path.lexists(path), f"{path}: is in the way, and ppgeo did not write it; move it elsewhere")


def _record_episode(simulator: Simulator, seed: int, noise_std: float, csv_path: Path) -> None:
    """Let the expert drive one road, and write the CSV with its video and depth maps beside it."""
    rows: list[dict[str, object]] = []

    def frames() -> Iterator[Frame]:
        image, info = simulator.reset(seed=seed, options={"depth": True})
        rng = np.random.default_rng(seed)
        noise_decay = math.exp(-1 / (NOISE_SECONDS * simulator.fps))
        noise = 0.0
        done = False
        while not done:
            index = len(rows)
            time = index / simulator.fps
            steering, throttle = simulator.required_info(info, "expert")
            row = {"time": time, "steering": float(steering), "speed": float(info["speed"]), "positive": "left"}
            if "depth" in info:
                row["depth"] = _write_depth(info["depth"], csv_path, index)
            rows.append(row)
            yield Frame(time, image)

            # An Ornstein-Uhlenbeck process: it changes smoothly, and its standard deviation is `noise_std`.
            noise = noise_decay * noise + math.sqrt(1 - noise_decay**2) * rng.normal(0, noise_std)
            is_near_centre = abs(info.get("lane_offset", 0)) < MAX_NOISY_OFFSET
            noise *= is_near_centre
            image, _, terminated, truncated, info = simulator.step(np.array([steering + noise, throttle]))
            done = terminated or truncated

    write_video(csv_path.with_suffix(".mp4"), frames())
    # The CSV comes last, because its presence marks the episode as complete.
    write_csv(csv_path, list(rows[0]), (row.values() for row in rows))


def _write_depth(metres: Array, csv_path: Path, index: int) -> str:
    """Write one frame's depth map as a 16-bit PNG, and return its path relative to the CSV's folder."""
    relative_path = f"depth/{csv_path.stem}/{index:06}.png"
    path = csv_path.parent / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(quantise_depth(metres), ".png"))
    return relative_path
