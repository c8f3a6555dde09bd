"""What release 0.2.0 stored must still open, give the same numbers, and continue.

`version_2.zip` was written by that release in float32, from a generated drive, with the weights of `filled_exactly`.
Its tables and `expected.json` hold what that release computed from those files. Never generate it again.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState

import ppgeo
from ppgeo.datasets.shards.clips import Clips
from ppgeo.datasets.shards.reader import Shards
from tests.stored.outlines import filled_exactly, unpack

PRETRAIN = "pretrain shards --init random:test_resnet --batch-size 2"
FINETUNE = "finetune drive.mp4 --encoder random:small_cnn --size 64x64 --positive left"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack(Path(__file__).with_name("version_2.zip"), tmp_path_factory.mktemp("released"), filled_exactly)


@pytest.fixture(autouse=True)
def expected(released, monkeypatch):
    monkeypatch.chdir(released)
    monkeypatch.setenv("PPGEO_PRECISION", "float32")
    AcceleratorState._reset_state()  # accelerate keeps one precision for the whole process.
    yield json.loads(Path("expected.json").read_text())
    AcceleratorState._reset_state()


def table(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)


@pytest.mark.parametrize("source", ["policy", "policy.safetensors", "policy.onnx"])
def test_a_policy_gives_the_same_commands(tmp_path, source):
    ppgeo.predict(source, "drive.mp4", tmp_path / "commands.csv")
    released = table("onnx_commands.csv" if source.endswith(".onnx") else "commands.csv")
    assert np.ptp(released[:, 1]) > 1e-3
    np.testing.assert_allclose(table(tmp_path / "commands.csv"), released, atol=1e-4)


@pytest.mark.parametrize("source", ["run", "depth.safetensors"])
def test_depth_is_the_same(tmp_path, expected, source):
    ppgeo.predict_depth(source, "drive.mp4", tmp_path / "depth.npz")
    means = np.nanmean(np.load(tmp_path / "depth.npz")["depth"], axis=(1, 2))
    np.testing.assert_allclose(means, expected["depth"], rtol=1e-4)


def test_odometry_is_the_same(tmp_path):
    ppgeo.predict_odometry("run", "drive.mp4", tmp_path / "odometry.csv")
    np.testing.assert_allclose(table(tmp_path / "odometry.csv"), table("odometry.csv"), atol=2e-3)


@pytest.mark.parametrize("source", ["run", "encoder.safetensors"])
@torch.no_grad()
def test_an_encoder_gives_the_same_features(expected, source):
    features = ppgeo.load_encoder(source)(torch.linspace(0, 1, 3 * 64 * 64).view(1, 3, 64, 64))
    np.testing.assert_allclose(features.mean((0, 2, 3)), expected["features"], atol=1e-4)


@pytest.mark.parametrize(
    ("line", "folder", "stage"),
    [
        (f"{PRETRAIN} --steps 4 --stage geometry", "stopped_run", "geometry"),
        (f"{FINETUNE} --epochs 8 --freeze unfrozen", "stopped_policy", "policy"),
    ],
)
def test_an_interrupted_run_continues_as_it_would_have(command, expected, line, folder, stage):
    command(*line.split(), "--out", folder)
    history = [json.loads(row) for row in Path(folder, stage, "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in history] == [row["step"] for row in expected[folder]]
    assert [row["loss"] for row in history] == pytest.approx([row["loss"] for row in expected[folder]], rel=2e-3)


def test_finished_outputs_are_recognised_and_left_alone(command):
    kept = [
        *Path("run").rglob("*.safetensors"),
        *Path("policy").rglob("*.safetensors"),
        Path("collected/drive_000.mp4"),
    ]
    before = [path.stat().st_mtime_ns for path in kept]
    assert command(*PRETRAIN.split(), "--steps", 2, "--out", "run")["motion"]["steps"] == 2
    assert command(*FINETUNE.split(), "--epochs", 2, "--head", "lstm", "--out", "policy")["outputs"] == ["steering"]
    assert command("collect", "--out", "collected", "--episodes", 2, "--env-options", "size=(18,32)", "length=3")
    assert [path.stat().st_mtime_ns for path in kept] == before


def test_shards_are_whole():
    shards = Shards("shards")
    clips = Clips(shards, 2)
    assert len(clips.read(range(len(clips)))["frames"]) > 5 and shards.damaged_frames == 0
