"""Predicted over true depth on a lead car and on oncoming cars, with and without the `ground` ingredient.

Stage 1 trains on a generated drive with such traffic, and is scored on another road. 1 is right; above 1 is too far.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

import ppgeo
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.writer import write_video
from ppgeo.datasets.synthetic.drive import SyntheticDrive

FARTHEST_METRES = 25


def with_traffic(drive, index):
    return drive.render(index, drive.lead_car(index), drive.oncoming_car(index))


def film(drive, path):
    write_video(path, (Frame(time, with_traffic(drive, index)[0]) for index, time in enumerate(drive.times)))
    return path


def depth_ratios(drive, predicted):
    ratios = {"lead": [], "oncoming": []}
    for index, depth in enumerate(predicted):
        true, empty = with_traffic(drive, index)[1], drive.render(index)[1]
        near = np.isfinite(depth) & (true < FARTHEST_METRES)
        scale = np.median((true / depth)[near & (true == empty)])
        for name, car in (("lead", drive.lead_car(index)), ("oncoming", drive.oncoming_car(index))):
            on_car = near & (true < 0.9 * empty) & (drive.render(index, car)[1] == true)
            if on_car.sum() > 50:
                ratios[name].append(scale * np.median((depth / true)[on_car]))
    return {name: float(np.median(values)) for name, values in ratios.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    options, unseen, results = parser.parse_args(), SyntheticDrive(15, seed=1), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        ppgeo.ingest(film(SyntheticDrive(60), folder / "a.mp4"), folder / "shards", ppgeo.IngestConfig(size="64x128"))
        video = film(unseen, folder / "unseen.mp4")
        for name, without in (("guided", ()), ("without_ground", ("ground",))):
            config = ppgeo.PretrainConfig("geometry", steps=options.steps, without=without)
            ppgeo.run_pretraining(folder / "shards", folder / name, config)
            ppgeo.predict_depth(folder / name, video, folder / f"{name}.npz")
            results[name] = depth_ratios(unseen, np.load(folder / f"{name}.npz")["depth"])
    print(json.dumps(results))
