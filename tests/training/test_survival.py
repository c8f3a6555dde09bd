"""Real runs that are killed. PPGEO_TEST_KILLS=20 gives the long form."""

import multiprocessing
import os
import random
import resource
import signal
import time
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

import ppgeo
from ppgeo.training.checkpoint import read_state

KILLS = int(os.environ.get("PPGEO_TEST_KILLS", 4))


def start(work):
    """Run `work` in a process that has already done its imports, so that a kill lands in the run."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ppgeo.pretrain.run", "ppgeo.finetune.run", "torch.utils.tensorboard"])
    process = context.Process(target=work)
    process.start()
    return process


def is_saving(folder):
    return any(name.startswith(".") and name != ".lock" for _, _, names in os.walk(folder) for name in names)


def saved_at(folder):
    return [path.stat().st_mtime_ns for path in folder.glob("*/last.safetensors")]


@pytest.mark.parametrize("kind", [pytest.param("pretrain", marks=pytest.mark.slow), "finetune"])
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bits(tmp_path, shards, video, kind):
    if kind == "pretrain":
        config = ppgeo.PretrainConfig(init="random:test_resnet", steps=3 * KILLS, batch_size=2, checkpoint_every=2)
        work = partial(ppgeo.run_pretraining, shards, config=config)
    else:
        options = {"freeze": "partial", "head": "lstm", "size": "64x64", "batch_size": 32, "positive": "left"}
        config = ppgeo.FinetuneConfig(epochs=4 * KILLS, checkpoint_every=2, learning_rate=1e-5, **options)
        work = partial(ppgeo.run_finetuning, video, "random:test_resnet", config=config)
    start(partial(work, out=tmp_path / "whole")).join()
    folder = tmp_path / "killed"
    rng = random.Random(0)
    during_saves = 0
    for kill in range(KILLS):
        before = saved_at(folder)
        process = start(partial(work, out=folder))
        while kill % 4 != 3 and process.is_alive() and saved_at(folder) == before:  # Every fourth dies starting up.
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.02 if kind == "finetune" else 0.2))
        while kill % 2 == 0 and process.is_alive() and not is_saving(folder):
            time.sleep(0.0002)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        during_saves += is_saving(folder)
    start(partial(work, out=folder)).join()
    models = [path.relative_to(folder) for path in folder.glob("*/*.safetensors")]
    assert during_saves and len(models) == (4 if kind == "pretrain" else 2) and not is_saving(folder)
    for name in models:
        torch.testing.assert_close(load_file(folder / name), load_file(tmp_path / "whole" / name), rtol=0, atol=0)


def test_a_full_disk_leaves_the_last_checkpoint_usable(tmp_path, clip, command, refusal, monkeypatch):
    from ppgeo.training import checkpoint

    save = checkpoint.save
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)

    def with_no_room_after_the_first(path, *arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limit[1]) if path.exists() else limit)
        try:
            save(path, *arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limit)

    call = ("finetune", clip, "--encoder", "random:test_resnet", "--out", tmp_path, "--positive", "left")
    call += ("--size", "64x64", "--epochs", 12, "--checkpoint-every", 2)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "save", with_no_room_after_the_first)
        assert "last.safetensors: " in refusal(*call)
    assert read_state(tmp_path / "policy").step == 2 and not is_saving(tmp_path)
    assert command(*call)["steps"] > 2
