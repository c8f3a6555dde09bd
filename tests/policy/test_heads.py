"""Recurrent heads, depth, state and novelty."""

import csv
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import ppgeo
from ppgeo.core import serialization
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.logs.find import read_drives
from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.finetune.data.windows import Windows
from ppgeo.finetune.task import PolicyTask
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Box, Framing
from ppgeo.policy.explain import explain
from ppgeo.policy.fusion import GeometricOffsets
from ppgeo.policy.model import Policy
from ppgeo.runtime.runner import Observation
from ppgeo.runtime.spec import DepthSpec, PolicySpec
from ppgeo.viz.saliency import grad_cam, visual_backprop

VARIANTS = [("mlp", "dcn"), ("lstm", "early"), ("ltc", "late"), ("cfc", "none"), ("lrc", "zacn")]
"""Each head and each fusion once: the two know nothing of each other."""
SMALL = ppgeo.FinetuneConfig(size="64x96", positive="left", crop="0,0,0,0")
CAMERA = Camera(0.7, 1.05, 0.5, 0.4)


@pytest.fixture(scope="module")
def log(tmp_path_factory, video, drive):
    """With a depth sensor, a speed, and a column that gives the steering away."""
    folder = tmp_path_factory.mktemp("sensors")
    (folder / "range").mkdir()
    rows = ["time,steering,speed,Yaw Rate,depth"]
    for number, (time, steering) in enumerate(zip(drive.times, drive.steering, strict=True)):
        if number % 8 == 0:
            depth = cv2.resize(drive.render(number)[1], (64, 36))
        cv2.imwrite(str(folder / f"range/{number}.png"), np.where(depth < 60, 1000 * depth, 0).astype(np.uint16))
        rows.append(f"{time},{steering},{8 + np.sin(time)},{3 * steering},range/{number}.png")
    (folder / "a.csv").write_text("\n".join(rows))
    return shutil.copy(video, folder / "a.mp4")


def random_policy(head, fusion, path):
    torch.manual_seed(0)
    depth = DepthSpec(fusion, 9000.0, CAMERA, (30, 40), None) if fusion != "none" else None
    framing = Framing((72, 128), Box(0.1, 0.9), (64, 96))
    spec = PolicySpec(
        framing, 0.4, ["steering", "speed"], [0, 5], [1.0, 2], 0, True, head, [], 0.1, {"v": (3, 2)}, depth
    )
    policy = Policy(ppgeo.load_encoder("random:small_cnn"), spec)
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter += 0.05 * torch.randn_like(parameter) * parameter.requires_grad
    policy.fit_novelty(torch.rand(40, 96), torch.rand(9, 96), -torch.rand(49))
    serialization.write_tensors(path, "model", policy.describe(), policy.state_dict())
    return path


@pytest.mark.parametrize(("head", "fusion"), VARIANTS)
def test_a_window_single_steps_and_onnx_agree_over_100_steps(tmp_path, pictures, head, fusion):
    path = random_policy(head, fusion, tmp_path / "a.safetensors")
    random = np.random.default_rng(0)
    ground = (4e5 / np.arange(1, 31).clip(8)[:, None] + random.uniform(0, 3000, (100, 30, 40))).astype(np.uint16)
    observations = [
        Observation(cv2.resize(p, (128, 72)), random.random(1, "f4"), d) for p, d in zip(pictures, ground, strict=False)
    ]
    whole = ppgeo.load_policy(path).run(observations)
    ppgeo.export(path, tmp_path / "a.onnx")
    for runner in map(ppgeo.load_policy, (path, tmp_path / "a.onnx")):
        for count in (100, 3):
            runner.reset()
            steps = [list(runner.act(m.image, {"v": m.state[0]}, m.depth).values()) for m in observations[:count]]
            np.testing.assert_allclose(steps, whole[:count], rtol=1e-3, atol=2e-4)
        with pytest.raises(ppgeo.UserError, match="a number for each of v"):
            runner.act(observations[0].image, depth=ground[0])

    def last_steering(some):
        runner.reset()
        return runner.run(some)[-1, 0]

    assert (abs(last_steering(observations[99:]) - whole[99, 0]) > 1e-3) == (head != "mlp")
    other_depth = last_steering([observations[0]._replace(depth=ground[0][::-1] // 2)])
    assert (other_depth != last_steering(observations[:1])) == (fusion != "none")


def test_what_onnx_cannot_express_is_refused_before_a_file_is_written(tmp_path, monkeypatch):
    path = random_policy("mlp", "zacn", tmp_path / "a.safetensors")
    real = GeometricOffsets.forward
    monkeypatch.setattr(GeometricOffsets, "forward", lambda self, x: real(self, x) * torch.linalg.svdvals(x).max())
    with pytest.raises(ppgeo.UserError, match=r"a\.onnx: not written, as ONNX cannot express"):
        ppgeo.export(path, tmp_path / "a.onnx")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("head", "fusion"), VARIANTS)
def test_each_variant_learns_and_continues_exactly(tmp_path, log, monkeypatch, head, fusion):
    config = replace(SMALL, head=head, fusion=fusion, depth="sensor", state=("yaw_rate",), checkpoint_every=4)
    config = replace(config, epochs=16, batch_size=64, learning_rate=2e-3)
    result = ppgeo.run_finetuning(log, "random:small_cnn", tmp_path / "whole", config)["validation"]
    assert result["steering_rmse"] < 0.8 * result["constant_rmse"]
    forward = PolicyTask.forward
    calls = iter(range(16))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(PolicyTask, "forward", lambda *arguments: (next(calls), forward(*arguments))[1])
        ppgeo.run_finetuning(log, "random:small_cnn", tmp_path / "broken", config)
    assert (tmp_path / "broken/policy/last.safetensors").exists()
    ppgeo.run_finetuning(log, "random:small_cnn", tmp_path / "broken", config)
    weights = (load_file(tmp_path / name / "policy/best.safetensors") for name in ("whole", "broken"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_state_and_sensor_reach_every_command(tmp_path, log, video, command, refusal):
    options = ("--encoder", "random:small_cnn", "--size", "64x96", "--depth", "sensor", "--epochs", 2)
    assert command("finetune", log, "--out", tmp_path / "p", "--state", "speed", "--head", "lstm", *options)[
        "outputs"
    ] == ["steering"]
    command("predict", tmp_path / "p", log, "--out", tmp_path / "a.csv")
    table = np.genfromtxt(tmp_path / "a.csv", delimiter=",", names=True)
    scores = command("evaluate", tmp_path / "p", log)
    true = read_drives(log)[0].labels["steering"]
    assert scores["steering"]["rmse"] == pytest.approx(np.sqrt(np.mean((table["steering"] - true) ** 2)), rel=1e-3)
    assert scores["novelty"]["novel_share"] == pytest.approx(np.mean(table["novelty"] > 1))
    assert len({scores["steering"]["rmse"], *scores["rmse_with_dropped_frames"].values()}) == 3
    assert 1 > scores["attention_ssim_under_noise"]["0.1"] > scores["attention_ssim_under_noise"]["0.3"]
    assert "no numbers in a column 'speed'" in refusal("predict", tmp_path / "p", video, "--out", tmp_path / "b.csv")
    assert "no depth sensor" in refusal("finetune", video, "--out", tmp_path / "q", *options)
    assert "cannot read it" in refusal("finetune", log, "--out", tmp_path / "q", "--state", "Steering Angle", *options)


def test_a_plain_camera_gets_depth_from_the_run_and_carries_it_along(tmp_path, clip, run, command):
    study = ("--encoder", run, "--depth", run, "--out", tmp_path, "--baselines", "--seeds", 1, "--label-fraction", 1)
    command("compare", clip, *study, "--head", "mlp", "cfc", "--epochs", 2, "--positive", "left")
    with (tmp_path / "results.csv").open() as file:
        assert [row["head"] + row["fusion"] for row in csv.DictReader(file)] == [
            "cfcnone",
            "cfczacn",
            "mlpnone",
            "mlpzacn",
        ]
    (policy,) = tmp_path.glob("runs/*-cfc-zacn-*")
    assert command("export", policy, "--out", tmp_path / "a.onnx")["inputs"].keys() == {"frame", "memory"}
    for saliency in ("grad-cam", "visual-backprop"):
        command("replay", policy, clip, "--out", tmp_path / "a.mp4", "--saliency", saliency, "--overwrite")
        assert len(list(Video(tmp_path / "a.mp4").frames())) == 20


def test_novelty_flags_a_covered_lens_and_few_familiar_frames(policy, pictures):
    act = ppgeo.load_policy(policy).act
    assert np.mean([act(picture)["novelty"] > 1 for picture in pictures[::4]]) < 0.1
    assert min(act(np.full_like(pictures[0], level))["novelty"] for level in (0, 120, 255)) > 1
    assert act(pictures[0] // 3)["novelty"] > 1


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.sampled_from(["time", "drive", "label"]))
def test_windows_never_cross_a_gap(lengths, gap):
    part = np.repeat(range(len(lengths)), np.add(lengths, 3))
    rows = np.arange(len(part)) + part * (gap == "label")
    every = np.arange(rows[-1] + 1)
    owner = part[np.searchsorted(rows, every)]
    frames = LabelledFrames(
        None, None, every / 10 + owner * (gap == "time"), owner * (gap == "drive"), 0 * every, None, {}
    )
    windows = Windows(frames, rows, 16, stride=16)
    picked, counted = windows.rows(np.arange(len(windows)))
    assert picked[counted].tolist() == rows.tolist() and (np.ptp(owner[picked], axis=1) == 0).all()


@given(st.floats(0.5, 2))
def test_the_geometric_grid_shrinks_with_distance(depth):
    offsets = GeometricOffsets(CAMERA)(torch.full((1, 1, 6, 9), 1 / (1 + depth)))[0, :, 3, 4].view(3, 3, 2)
    taps = torch.cartesian_prod(*[torch.arange(-1.0, 2)] * 2).view(3, 3, 2)
    torch.testing.assert_close(offsets + taps, taps / depth, atol=1e-3, rtol=0)


def test_the_geometric_grid_lies_flat_on_a_road():
    inverse = (((torch.arange(40) + 0.5) / 40 - CAMERA.cy) * 3).clamp(min=0.05)[:, None].expand(1, 1, 40, 60)
    offsets = GeometricOffsets(CAMERA)(inverse / (1 + inverse))[0, :, 30, 30].view(3, 3, 2)
    down, across = (offsets + torch.cartesian_prod(*[torch.arange(-1.0, 2)] * 2).view(3, 3, 2)).unbind(-1)
    assert 0 < down[2, 1] - down[0, 1] < 0.5 * (across[1, 2] - across[1, 0])
    assert across[0, 2] - across[0, 0] < across[2, 2] - across[2, 0]


def test_grad_cam_follows_the_output_and_visual_backprop_the_activation(tmp_path):
    maps = torch.rand(1, 4, 3, 6) * 0.1
    gradient = torch.zeros(1, 4, 3, 6)
    maps[0, 0, 1, 1] = 1
    maps[0, 1, 2, 4] = 1
    gradient[0, 1] = 1
    assert grad_cam(maps, gradient).argmax() == 16
    fine = torch.zeros(1, 2, 6, 12)
    fine[..., 2, 2] = 1
    fine[..., 0, 11] = 1
    assert visual_backprop([fine, maps]).argmax() == 26
    policy = ppgeo.load_policy(random_policy("lstm", "none", tmp_path / "a.safetensors")).policy
    inputs = (torch.rand(2, 3, 64, 96), torch.ones(2, 1), None)
    steering, speed = (explain(policy, inputs, method="grad-cam", output=output)[2] for output in (0, 1))
    assert np.abs(steering - speed).max() > 0.1
