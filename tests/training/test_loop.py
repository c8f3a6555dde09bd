import json
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import ppgeo
from ppgeo.core import serialization
from ppgeo.core.errors import UserError
from ppgeo.training.distributed import synchronise_batchnorm
from ppgeo.training.loop import train
from ppgeo.training.optimizer import AdamW
from ppgeo.training.sampler import SampleOrder, Samples
from ppgeo.training.task import Plan, Task

IMAGES = torch.randn(50, 3, 6, 6, generator=torch.Generator().manual_seed(0))
SAMPLES = Samples(50, lambda indices: {"x": IMAGES[indices]})
PLAN = Plan(batch_size=4, learning_rate=0.01, steps=60, validations=3, checkpoint_every=10)


class Toy(Task):
    def __init__(self, meddle=lambda call, x: x):
        super().__init__()
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout(0.3))
        self.meddle = meddle
        self.calls = 0

    def forward(self, batch):
        self.calls += self.training
        x = self.meddle(self.calls, batch["x"]) if self.training else batch["x"]
        return (self.model(x).float() - 1).square().mean(), {"mean": x.mean()}

    def describe(self):
        return {}


@given(st.integers(1, 60), st.integers(1, 7), st.integers(1, 4), st.integers(0, 99))
def test_ranks_share_out_every_epoch(count, batch_size, ranks, seed):
    order = SampleOrder(count, batch_size, seed, ranks)
    seen = np.concatenate([order.indices(step, rank) for step in range(2 * count) for rank in range(ranks)])
    assert sorted(seen[:count]) == sorted(seen[count : 2 * count]) == list(range(count))


def test_the_order_is_shuffled_anew_each_epoch_and_needs_no_memory():
    first, second = (SampleOrder(1000, 1000, 0).indices(epoch) for epoch in (0, 1))
    assert np.abs(np.corrcoef([np.arange(1000), first, second, np.roll(first, 1)]) - np.eye(4)).max() < 0.1
    assert SampleOrder(10**12, 50, 0).indices(7).std() > 1e11
    assert SampleOrder(1000, 10, 0, ranks=3, start=25).indices(1, rank=2).tolist() == first[75:85].tolist()


def test_our_optimizer_steps_like_pytorchs():
    ours = Toy().model.to(memory_format=torch.channels_last).eval()
    theirs = Toy().model.eval()
    fast = AdamW([{"params": list(ours.parameters())}], 0.1)
    plain = torch.optim.AdamW(theirs.parameters(), weight_decay=0.1)
    for size in (1, 100, 1):
        for model in (ours, theirs):
            model(size * IMAGES).square().mean().backward()
        fast.take_gradients()
        fast.clip_or_skip(has_scaler=False)
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 10)
        for optimizer in (fast, plain):
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("plan", [PLAN, replace(PLAN, accumulate=2, averaged=True)])
@pytest.mark.parametrize("how", ["crash", "signal"])
def test_a_continued_run_equals_an_uninterrupted_one(tmp_path, plan, how):
    def interrupt(call, x):
        if call == 37 and how == "crash":
            raise KeyboardInterrupt
        if call == 37:
            signal.raise_signal(signal.SIGTERM)
        return x

    train(Toy(), SAMPLES, SAMPLES, plan, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(Toy(interrupt), SAMPLES, SAMPLES, plan, tmp_path / "broken")
    again = Toy()
    train(again, SAMPLES, SAMPLES, plan, tmp_path / "broken")
    assert again.calls < 55 * plan.accumulate
    for name in ("best.safetensors", "last.safetensors"):
        torch.testing.assert_close(*(load_file(tmp_path / run / name) for run in ("whole", "broken")), rtol=0, atol=0)


def test_a_bad_step_is_skipped_and_a_streak_stops_the_run(tmp_path):
    state = train(Toy(lambda call, x: x * torch.nan if call == 7 else x), SAMPLES, SAMPLES, PLAN, tmp_path / "one")
    assert state.skipped == 1 and state.best["loss"] < state.history[0]["loss"]
    with pytest.raises(UserError, match="not finite for 20 steps"):
        train(Toy(lambda call, x: x * torch.nan if call > 15 else x), SAMPLES, SAMPLES, PLAN, tmp_path / "many")
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "many/last.safetensors").values())


def test_validation_counts_each_sample_once_and_stops_a_stale_run(tmp_path):
    plan = replace(PLAN, learning_rate=1.0, validations=30, patience=2)
    state = train(Toy(lambda call, x: x + call), SAMPLES, SAMPLES, plan, tmp_path)
    assert state.best["mean"] == pytest.approx(IMAGES.mean().item(), abs=1e-6)
    assert state.step == state.best["step"] + 4 < plan.steps


@pytest.mark.parametrize("freeze", ["frozen", "partial", "unfrozen"])
def test_synchronised_batchnorm_is_the_same_function_and_stays_frozen(freeze):
    encoder = ppgeo.load_encoder("random:test_efficientnet", freeze=freeze)
    images = torch.rand(2, 3, 64, 64)

    def modes():
        return {name: module.training for name, module in encoder.train().named_modules()}

    features = encoder(images)
    parameters = [id(parameter) for parameter in encoder.parameters()]
    modes_before = modes()
    synchronise_batchnorm(encoder)
    assert isinstance(encoder.backbone.bn1, torch.nn.SyncBatchNorm)
    assert modes() == modes_before
    assert [id(parameter) for parameter in encoder.parameters()] == parameters
    torch.testing.assert_close(encoder.eval()(images), features, rtol=1e-5, atol=0)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
def test_a_continued_run_keeps_no_file_mapped(tmp_path):
    """Windows cannot replace a mapped file."""
    mapped = []

    def interrupt(call, x):
        if call == 15:
            signal.raise_signal(signal.SIGTERM)
        return x

    def look(call, x):
        mapped.append(str(tmp_path) in Path("/proc/self/maps").read_text())
        return x

    plan = replace(PLAN, steps=20, averaged=True)
    with pytest.raises(KeyboardInterrupt):
        train(Toy(interrupt), SAMPLES, SAMPLES, plan, tmp_path)
    train(Toy(look), SAMPLES, SAMPLES, plan, tmp_path)
    assert mapped == [False] * 5


def as_version_1(path):
    """Rewrite a checkpoint as format version 1 stored it: without the position in the data."""
    file = serialization.read_tensors(path, "model")
    del file.description["state"]["samples"]
    save_file(file.tensors, path, {serialization.METADATA_KEY: json.dumps(file.description | {"version": 1})})


def test_a_version_1_checkpoint_gets_its_position_in_the_data(tmp_path):
    def interrupt(call, x):
        if call == 15:
            signal.raise_signal(signal.SIGTERM)
        return x

    plan = replace(PLAN, steps=20, accumulate=2)
    whole = train(Toy(), SAMPLES, SAMPLES, plan, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(Toy(interrupt), SAMPLES, SAMPLES, plan, tmp_path / "old")
    last = tmp_path / "old/last.safetensors"
    as_version_1(last)
    assert train(Toy(), SAMPLES, SAMPLES, plan, tmp_path / "old").samples == whole.samples == 160
    torch.testing.assert_close(load_file(last), load_file(tmp_path / "whole/last.safetensors"), rtol=0, atol=0)

    as_version_1(last)  # A finished run reports its frames per second from the position.
    assert train(Toy(), SAMPLES, SAMPLES, plan, tmp_path / "old").samples == 160
