"""Target frames trained on per second: the real `pretrain` loop, in turn with the PPGeo reference code.

Both get the same footage, 160x320, ResNet-18 and ResNet-34, the same batch size, and their own loaders.
"""

import argparse
import json
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import mean, median

from measure import in_own_process

WARM_UP_STEPS = 3
CACHE_EPOCHS = 20
FOOTAGE_FRAMES = 60


def clock():
    from ceiling import clock

    return clock()


def ceiling():
    from ceiling import convolution_ceiling

    from ppgeo.core.hardware import reuse_freed_memory

    reuse_freed_memory()
    return convolution_ceiling()


def compile_seconds():
    from torch._dynamo.utils import calculate_time_spent

    return calculate_time_spent()["total_wall_time"]


def gpu_memory():
    import torch

    return {"peak_gpu_mb": torch.cuda.max_memory_allocated() / 2**20} if torch.cuda.is_available() else {}


def make_footage(folder):
    import numpy as np

    import ppgeo
    from ppgeo.datasets.synthetic.drive import SyntheticDrive
    from ppgeo.imaging.images import save

    names = [f"{number}.jpg" for number in range(FOOTAGE_FRAMES)]
    for name, frame in zip(names, SyntheticDrive(FOOTAGE_FRAMES / 10, size=(180, 320)).frames(), strict=True):
        save(folder / "frames" / name, frame.image)
    triplets = {"prev_path": names[:-2], "cur_path": names[1:-1], "next_path": names[2:], "video_idx": names[2:]}
    np.save(folder / "meta.npy", triplets)
    ppgeo.ingest(folder / "frames", folder / "shards", ppgeo.IngestConfig(fps=10))


def ours(stage, folder, batch_size, steps):
    started = time.perf_counter()
    from ceiling import gigaflops_of

    import ppgeo
    from ppgeo.pretrain.tasks.teacher import Teacher
    from ppgeo.training import loop

    ends, teaching, step, compute = [], [], loop._Loop._step, Teacher._compute

    def timed_step(self, *arguments):
        if len(ends) == 1:
            work.append(gigaflops_of(step, self, *arguments) - sum(taught))
        else:
            step(self, *arguments)
        ends.append(clock())

    def timed_compute(self, batch, rows):
        before, entries = clock(), []
        if len(ends) == 1:
            taught.append(gigaflops_of(lambda: entries.append(compute(self, batch, rows))))
        else:
            entries.append(compute(self, batch, rows))
            teaching.append((len(ends), clock() - before, len(rows)))
        return entries[0]

    work, taught = [], []  # GFLOP of the second step, which is not timed, and the teacher's part in it.
    loop._Loop._step, Teacher._compute = timed_step, timed_compute
    config = ppgeo.PretrainConfig(
        stage, init="random:resnet34", steps=WARM_UP_STEPS + steps, batch_size=batch_size, trust_teacher=True
    )
    ppgeo.run_pretraining(folder / "shards", folder / "run", config, overwrite=True)
    durations = [
        end - start - sum(took for at, took, _ in teaching if at == n + 1)
        for n, (start, end) in enumerate(pairwise(ends))
    ]
    per_frame = mean(durations[WARM_UP_STEPS - 1 :]) / batch_size
    cache = median(took / count for _, took, count in teaching) if teaching else 0
    figures = {"frames_per_second": 1 / (per_frame + cache / CACHE_EPOCHS), "start_up_seconds": ends[0] - started}
    figures |= {"gigaflops_per_second": work[0] / batch_size / per_frame, "compile_seconds": compile_seconds()}
    return figures | ({"teacher_frames_per_second": 1 / cache} if cache else {}) | gpu_memory()


def theirs(stage, folder, batch_size, steps, checkout):
    import torch
    from reference import import_reference

    code, device = import_reference(checkout, "model", "data_ytb"), "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    data = code.data_ytb.YTB_Data(folder / "frames", folder / "meta.npy", is_train=True)
    order = torch.utils.data.RandomSampler(data, num_samples=batch_size * (WARM_UP_STEPS + steps))
    loader = torch.utils.data.DataLoader(data, batch_size, sampler=order, num_workers=8 * (device == "cuda"))
    model = code.model.Monodepth(1 if stage == "geometry" else 2, batch_size).to(device)
    student = None if stage == "geometry" else code.model.MotionNet().to(device)
    model.train(student is None).requires_grad_(student is None)
    optimizer, ends = torch.optim.AdamW((student or model).parameters(), 1e-4, weight_decay=1e-4), []
    for batch in loader:
        batch = {key: value.to(device) for key, value in batch.items()}
        model(batch, *(student(batch) if student else ()))[1]["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(clock())
    return {"frames_per_second": batch_size * steps / (ends[-1] - ends[WARM_UP_STEPS - 1])} | gpu_memory()


def loaders(folder, checkout):
    import cv2
    import torch
    from reference import import_reference

    from ppgeo.datasets.shards.clips import Clips
    from ppgeo.datasets.shards.reader import Shards

    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    clips = Clips(Shards(folder / "shards"), 3)
    data = import_reference(checkout, "data_ytb").data_ytb.YTB_Data(folder / "frames", folder / "meta.npy", True)
    rates = {}
    for name, read in (
        ("ppgeo", lambda: clips.read(range(48))),
        ("reference", lambda: [data[i] for i in range(48)]),
    ):
        read()
        started = time.perf_counter()
        read()
        rates[name] = 48 / (time.perf_counter() - started)
    return rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", type=Path, required=True, help="a checkout of OpenDriveLab/PPGeo")
    parser.add_argument("--batch-size", type=int, default=12)
    parser.add_argument(
        "--steps", type=int, default=8, help="timed steps of the reference; ours takes three times as many"
    )
    parser.add_argument("--json", action="store_true")
    options, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        in_own_process(make_footage, folder)
        results["ceiling_gigaflops_per_second"] = best = in_own_process(ceiling)["gigaflops_per_second"]
        for name, stage in (("stage1", "geometry"), ("stage2", "motion")):
            fast = in_own_process(ours, stage, folder, options.batch_size, 3 * options.steps)
            slow = in_own_process(theirs, stage, folder, options.batch_size, options.steps, options.reference)
            memory = "peak_gpu_mb" if "peak_gpu_mb" in fast else "peak_mb"
            results[f"{name}_ratio"] = fast["frames_per_second"] / slow["frames_per_second"]
            results[f"{name}_memory_ratio"] = fast[memory] / slow[memory]
            results[f"{name}_ceiling_share"] = fast["gigaflops_per_second"] / best
            results[name] = {"ppgeo": fast, "reference": slow}
        rates = in_own_process(loaders, folder, options.reference)
        results["loader_ratio"] = rates["ppgeo"] / rates["reference"]
        results["loader_samples_per_second"] = {name: rates[name] for name in ("ppgeo", "reference")}
    print(json.dumps(results) if options.json else "\n".join(f"{name}: {value}" for name, value in results.items()))
