"""Training speed and peak memory on some shards, and on ten times as many."""

import argparse
import json
import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from measure import in_own_process


def make_shards(folder, counts):
    """One generated recording under many names. The copies are hard links, so only the disk cache is flattered."""
    import ppgeo
    from ppgeo.datasets.shards.manifest import Manifest, recording_folder
    from ppgeo.datasets.synthetic.drive import SyntheticDrive

    ppgeo.ingest(SyntheticDrive(60).write(folder / "a.mp4"), folder / "one", ppgeo.IngestConfig(size="64x128"))
    manifest = Manifest.read(folder / "one")
    (original,) = manifest.recordings
    for count in counts:
        copies = [replace(original, id=f"{number:016x}", shards=[f"{number:016x}-0000.tar"]) for number in range(count)]
        for copy in copies:
            places = recording_folder(folder / "one", original.id), recording_folder(folder / str(count), copy.id)
            shutil.copytree(*places, copy_function=os.link)
            os.link(folder / "one" / original.shards[0], folder / str(count) / copy.shards[0])
        replace(manifest, recordings=copies).write(folder / str(count))
    return {"frames": original.frames_kept}


def pretrain(shards, steps):
    import ppgeo
    from ppgeo.datasets.shards.reader import Shards

    started = time.perf_counter()
    Shards(shards)
    opening = time.perf_counter() - started
    config = ppgeo.PretrainConfig(init="random:resnet18", steps=steps, trust_teacher=True)
    result = ppgeo.run_pretraining(shards, shards.with_suffix(".run"), config)
    return {"seconds_to_open": opening} | {
        stage: result[stage]["frames_per_second"] for stage in ("geometry", "motion")
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=300, help="in the smaller set; each is a minute of footage")
    parser.add_argument("--steps", type=int, default=40)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        counts = (options.shards, 10 * options.shards)
        frames = in_own_process(make_shards, Path(scratch), counts)["frames"]
        small, large = (in_own_process(pretrain, Path(scratch) / str(count), options.steps) for count in counts)
    ratios = {f"{name}_ratio": large[name] / small[name] for name in ("geometry", "motion", "peak_mb")}
    print(json.dumps(ratios | {f"{counts[0] * frames}_frames": small, f"{counts[1] * frames}_frames": large}))
