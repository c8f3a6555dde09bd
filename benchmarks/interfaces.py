"""Times each command and its library call on a small and a large input, some beside a plain PyTorch way."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import av
import torch
from torch.nn import functional

import ppgeo
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.footage.writer import write_video
from ppgeo.datasets.logs.find import read_drives
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.models import read_model
from ppgeo.files import write_csv

PLAIN_EPOCH_FRAMES = 320
"""The plain fine-tuning loop is timed on this many frames and scaled up to ten epochs."""


def seconds(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def command(*arguments):
    subprocess.run([sys.executable, "-m", "ppgeo", *map(str, arguments)], check=True, capture_output=True)


def excerpt(log, count, path):
    (drive,) = read_drives(log)
    write_video(path, islice(drive.footage.frames(), count))
    write_csv(path.with_suffix(".csv"), ("time", "steering"), zip(drive.times, drive.labels["steering"], strict=True))
    return path


def plain_frames(video, size):
    with av.open(str(video)) as container:
        for frame in container.decode(video=0):
            image = torch.from_numpy(frame.to_ndarray(format="rgb24")).permute(2, 0, 1)[None] / 255
            yield functional.interpolate(image, size, mode="bilinear", antialias=True), image.shape[2:]


@torch.no_grad()
def plain_depth(run, video, out):
    network = DepthNet.from_model(read_model(run, "geometry"))
    frames = plain_frames(video, network.encoder.spec.size)
    torch.save(
        torch.cat([functional.interpolate(network(image)[0], size, mode="bilinear") for image, size in frames]), out
    )


def plain_finetuning_seconds(run, video, count):
    encoder = ppgeo.load_encoder(run, freeze="frozen")
    images = torch.cat([image for image, _ in islice(plain_frames(video, encoder.spec.size), PLAIN_EPOCH_FRAMES)])
    head = torch.nn.Linear(encoder.width, 1)
    optimizer, started = torch.optim.AdamW(head.parameters()), time.perf_counter()
    for batch in images.split(32):
        head(encoder(batch).mean((2, 3))).abs().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return (time.perf_counter() - started) * 10 * count / len(images)


def time_all(run, video, count, folder):
    policy, ten_epochs = folder / "policy", ppgeo.FinetuneConfig(epochs=10)
    cases = {
        "ingest": (ppgeo.ingest, [video], "shards"),
        "depth": (ppgeo.predict_depth, [run, video], "depth.npz"),
        "odometry": (ppgeo.predict_odometry, [run, video], "odometry.csv"),
        "predict": (ppgeo.predict, [policy, video], "predict.csv"),
        "replay": (ppgeo.replay, [policy, video], "replay.mp4"),
    }
    results = {
        "finetune": {
            "library": seconds(ppgeo.run_finetuning, video, run, policy, ten_epochs),
            "command": seconds(command, "finetune", video, "--encoder", run, "--out", folder / "again", "--epochs", 10),
            "plain": plain_finetuning_seconds(run, video, count),
        }
    }
    for name, (call, inputs, out) in cases.items():
        results[name] = {
            "library": seconds(call, *inputs, folder / "library" / out),
            "command": seconds(command, name, *inputs, "--out", folder / "command" / out),
        }
    results["depth"]["plain"] = seconds(plain_depth, run, video, folder / "plain.pt")
    return results


def time_acting(policy, video, folder):
    frames, results = [frame.image for frame in islice(Video(video).frames(), 100)], {}
    results["export_onnx_seconds"] = seconds(ppgeo.export, policy, folder / "policy.onnx")
    for name, source in (("pytorch", policy), ("onnx", folder / "policy.onnx")):
        act = ppgeo.load_policy(source).act
        results[f"act_{name}_ms"] = 1000 * sorted(seconds(act, frame) for frame in frames)[len(frames) // 2]
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished pretraining run")
    parser.add_argument("log", type=Path, help="a video with a steering table")
    parser.add_argument("--frames", type=int, nargs=2, default=(100, 1000), help="in the small and the large input")
    options, results = parser.parse_args(), {"help_seconds": seconds(command, "--help")}
    with tempfile.TemporaryDirectory() as scratch:
        for count in options.frames:
            folder = Path(scratch) / str(count)
            video = excerpt(options.log, count, folder / "drive.mp4")
            results[f"seconds_for_{count}_frames"] = time_all(options.run, video, count, folder)
        results |= time_acting(folder / "policy", video, folder)
    print(json.dumps(results, indent=1))
