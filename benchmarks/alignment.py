"""Fine-tunes on a drive whose labels are put on other clocks, and reports each test error against the clean one's.

A table that is as long as its video is put right by its reader. With --trim it is not, so only the picture can tell.
It also reports what the check of the labels' timing adds to the time of a frozen fine-tuning.
"""

import argparse
import csv
import json
import tempfile
import time
from pathlib import Path
from statistics import mean

import ppgeo
from ppgeo.finetune.data import frames

CLOCKS = {"clean": (1, 0), "-3 s": (1, -3), "+1 s": (1, 1), "+7 s": (1, 7), "2% fast": (1.02, 0)}
"""The factor on each label's time, and the seconds that are then added."""


def write_log(video, folder, factor, seconds, trim):
    folder.mkdir()
    with video.with_suffix(".csv").open() as source, (folder / "drive.csv").open("w", newline="") as target:
        rows = list(csv.DictReader(source))
        rows = rows[: round((1 - trim) * len(rows))]
        writer = csv.DictWriter(target, rows[0])
        writer.writeheader()
        writer.writerows(row | {"time": float(row["time"]) * factor + seconds} for row in rows)
    log = folder / f"drive{video.suffix}"
    log.symlink_to(video.resolve())
    return log


def time_the_check():
    """Return a list that gains the duration of each later call that belongs to the check."""
    durations = []

    def timed(function):
        def call(*arguments):
            started = time.perf_counter()
            result = function(*arguments)
            durations.append(time.perf_counter() - started)
            return result

        return call

    for owner, name in (
        (frames.MotionSampler, "add"),
        (frames.MotionSampler, "finish"),
        (frames, "align_drive"),
        (frames, "stands_or_reverses"),
    ):
        setattr(owner, name, timed(getattr(owner, name)))
    return durations


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder")
    parser.add_argument("train", type=Path, help="a video, with a table that has a column `time` beside it")
    parser.add_argument("test", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--trim", type=float, default=0, help="the fraction of the rows to cut from the end")
    options = parser.parse_args()
    check_durations = time_the_check()
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for number, (name, clock) in enumerate(CLOCKS.items()):
            log = write_log(options.train, Path(scratch, f"log{number}"), *clock, options.trim)
            errors = []
            for seed in range(options.seeds):
                policy = Path(scratch, f"policy{number}-{seed}")
                check_durations.clear()
                started = time.perf_counter()
                summary = ppgeo.run_finetuning(log, options.encoder, policy, ppgeo.FinetuneConfig(seed=seed))
                seconds = time.perf_counter() - started
                check_seconds = sum(check_durations)
                errors.append(ppgeo.evaluate(policy, options.test)["steering"]["rmse"])
            (alignment,) = summary["alignment"]
            results[name] = {key: alignment[key] for key in ("status", "offset", "scale")} | {
                "rmse": mean(errors),
                "time_added": check_seconds / (seconds - check_seconds),
                "seconds": seconds,
            }
            results[name]["rmse_ratio"] = results[name]["rmse"] / results["clean"]["rmse"]
    print(json.dumps(results, indent=1))
