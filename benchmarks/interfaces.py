"""Times each command and its library call on a small and a large input, beside a plain way where there is one."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import fields, is_dataclass
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import plain
import torch
from ceiling import convolution_ceiling, gigaflops_of

import ppgeo
from ppgeo.core.files import write_csv
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.footage.writer import write_video
from ppgeo.datasets.logs.find import read_drives

GROUPS = ("video", "policies", "acting", "fleet", "simulation")


def seconds(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return round(time.perf_counter() - started, 4)


def command(*arguments):
    subprocess.run([sys.executable, "-m", "ppgeo", *map(str, arguments)], check=True, capture_output=True)


def flags(config):
    """The command line of a config."""
    words = []
    for name, value in ((field.name, getattr(config, field.name)) for field in fields(config)):
        if value != getattr(type(config), name):
            words += ["--" + name.replace("_", "-"), *(value if isinstance(value, tuple) else [value])]
    return words


def excerpt(log, first, count, path):
    (drive,) = read_drives(log)
    frames = list(islice(drive.footage.frames(), first, first + count))
    write_video(path, frames)
    rows = zip(drive.times - frames[0].time, drive.labels["steering"], strict=True)
    write_csv(path.with_suffix(".csv"), ("time", "steering"), rows)
    return path


class Bench:
    def __init__(self, options, count, folder):
        self.run, self.log, self.count, self.folder, self.results = options.run, options.log, count, folder, {}
        self.video, self.commands = excerpt(options.log, 0, count, folder / "drive.mp4"), not options.library_only
        self.policy = folder / "library" / "finetune"
        (folder / "plain").mkdir()

    def time(self, label, call, inputs, words, *config, out=None, baseline=None):
        """`words` are the command's; its output is named `out`, or as the `label`."""
        library, by_command, by_hand = (self.folder / way / (out or label) for way in ("library", "command", "plain"))
        row = self.results[label] = {"library": seconds(call, *inputs, library, *config)}
        if self.commands:
            options = [word for one in config if is_dataclass(one) for word in flags(one)]
            row["command"] = seconds(command, *words, "--out", by_command, *options)
        if baseline:
            row["plain"] = seconds(baseline, *inputs, by_hand)

    def video_group(self):
        run, video, policy = self.run, self.video, self.policy
        self.time("ingest", ppgeo.ingest, [video], ["ingest", video], baseline=plain.ingest)
        self.finetune("finetune")
        self.results["finetune"]["plain"] = ten_epochs = plain.ten_epochs_seconds(run, video, self.count)
        for name, call, source, out in (
            ("depth", ppgeo.predict_depth, run, "a.npz"),
            ("odometry", ppgeo.predict_odometry, run, "a.csv"),
            ("predict", ppgeo.predict, policy, "b.csv"),
            ("replay", ppgeo.replay, policy, "a.mp4"),
        ):
            self.time(name, call, [source, video], [name, source, video], out=out, baseline=getattr(plain, name))
        self.time("export", ppgeo.export, [run], ["export", run], out="a.pt", baseline=plain.export)
        study = ppgeo.CompareConfig(epochs=10, label_fraction=(0.3, 1.0), seeds=2, baselines=())
        self.time("compare", ppgeo.compare, [video, [run]], ["compare", video, "--encoder", run], study)
        self.results["compare"]["plain"] = study.seeds * sum(study.label_fraction) * ten_epochs

    def finetune(self, label, **options):
        words, config = ["finetune", self.video, "--encoder", self.run], ppgeo.FinetuneConfig(epochs=10, **options)
        self.time(label, ppgeo.run_finetuning, [self.video, self.run], words, config)

    def policies_group(self):
        variants = {head: {"head": head} for head in ("lstm", "ltc", "cfc", "lrc")}
        variants |= {fusion: {"fusion": fusion, "depth": str(self.run)} for fusion in ("early", "late", "dcn", "zacn")}
        for name, options in variants.items():
            self.finetune(name, **options)
            self.results[name]["act_ms"] = acting_ms(self.folder / "library" / name, self.video)

    def acting_group(self):
        """A gray ResNet-34 at 180x400, as on the shuttle."""
        policy, onnx = self.folder / "shuttle", self.folder / "shuttle.onnx"
        config = ppgeo.FinetuneConfig(gray=True, size="180x400", epochs=1, positive="left")
        ppgeo.run_finetuning(excerpt(self.log, 0, 30, self.folder / "short.mp4"), "random:resnet34", policy, config)
        row = self.results["acting"] = {"export_seconds": seconds(ppgeo.export, policy, onnx)}
        row |= {"pytorch_ms": acting_ms(policy, self.video), "onnx_ms": acting_ms(onnx, self.video)}
        eager, image = plain.eager_policy(policy)[1], torch.rand(1, 3, 180, 400)
        with torch.no_grad():
            row["plain_ms"] = 1000 * median(seconds(eager, image) for _ in range(30))
            row["ceiling_ms"] = 1000 * gigaflops_of(eager, image) / convolution_ceiling(False)["gigaflops_per_second"]

    def fleet_group(self):
        half = self.count // 2
        logs = [excerpt(self.log, first, half, self.folder / f"{first}.mp4") for first in (0, half)]
        config = ppgeo.FederateConfig(rounds=2, epochs=5, positive="left")
        self.time("federate", ppgeo.federate, [logs, self.run], ["federate", *logs, "--encoder", self.run], config)

    def simulation_group(self):
        """`count` steps each, and a trial of a hundred rows for each."""
        road = {"env_options": (f"length={0.8 * self.count:.0f}",)}
        self.time("collect", ppgeo.collect, [], ["collect"], ppgeo.CollectConfig(episodes=1, **road))
        config = ppgeo.RlConfig(steps=self.count, rollout=self.count, batch_size=50, **road)
        self.time("rl", ppgeo.run_rl, [self.run], ["rl", "--encoder", self.run], config)
        policy, config = self.folder / "library/rl", ppgeo.DriveConfig(episodes=1, **road)
        self.time(
            "drive", lambda out, config: ppgeo.drive(policy, config, out), [], ["drive", policy], config, out="d.csv"
        )
        steps = np.arange(100 * self.count)
        rows = np.column_stack([steps / 10, steps / 1e6, 5 + np.sin(steps / 500) / 1e4, steps % 900 > 50])
        write_csv(log := self.folder / "trial.csv", ("time", "lat", "lon", "mode"), rows.tolist())
        self.time("trial", ppgeo.trial, [log], ["trial", log], out="a.html")


def acting_ms(policy, video):
    act = ppgeo.load_policy(policy).act
    return 1000 * median(seconds(act, frame.image) for frame in list(islice(Video(video).frames(), 30)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished pretraining run")
    parser.add_argument("log", type=Path, help="a video with a steering table")
    parser.add_argument("--frames", type=int, nargs="+", default=(100, 1000), help="in the small and the large input")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--library-only", action="store_true")
    options, results = parser.parse_args(), {"help_seconds": seconds(command, "--help")}
    for count in options.frames:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(options, count, Path(scratch))
            for group in options.groups:
                getattr(bench, f"{group}_group")()
            results[f"seconds_for_{count}_frames"] = bench.results
    print(json.dumps(results))
