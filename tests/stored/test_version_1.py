"""What release 0.1.0 stored must still open.

`version_1.zip` was written by that release, from a generated drive. To keep it small, each model file is an outline:
its metadata and its tensors' shapes. The tables in it are what that release predicted with the tensors of `filled`.
`version_1_onnx.zip` holds its export of that policy, and what it predicted from the export.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import ppgeo
from ppgeo.datasets.shards.clips import Clips
from ppgeo.datasets.shards.reader import Shards
from tests.stored.outlines import unpack


def filled(name, shape, dtype):
    wave = torch.sin(torch.arange(int(np.prod(shape)), dtype=torch.float64) ** 2 % 1009 + len(name)).view(shape)
    is_scale = name.endswith("running_var") or (len(shape) == 1 and name.endswith("weight"))
    return (1 + 0.2 * wave if is_scale else wave * 2 / max(np.prod(shape[1:]), 100) ** 0.5).to(getattr(torch, dtype))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack(Path(__file__).with_name("version_1.zip"), tmp_path_factory.mktemp("released"), filled)


@pytest.fixture(autouse=True)
def inside(released, monkeypatch):
    monkeypatch.chdir(released)


def table(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)


def test_models_predict_what_they_did(tmp_path, monkeypatch):
    monkeypatch.setenv("PPGEO_PRECISION", "float32")
    ppgeo.predict("policy", "drive.mp4", tmp_path / "commands.csv")
    ppgeo.predict_odometry("run", "drive.mp4", tmp_path / "odometry.csv")
    assert np.ptp(table("commands.csv")[:, 1]) > 1e-3
    np.testing.assert_allclose(table(tmp_path / "commands.csv"), table("commands.csv"), atol=1e-4)
    np.testing.assert_allclose(table(tmp_path / "odometry.csv"), table("odometry.csv"), atol=2e-3)
    assert ppgeo.load_encoder("encoder.safetensors").spec == ppgeo.load_encoder("run").spec


def test_an_onnx_policy_gives_the_same_commands(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("version_1_onnx.zip"), tmp_path)
    ppgeo.predict(tmp_path / "policy.onnx", "drive.mp4", tmp_path / "commands.csv")
    np.testing.assert_allclose(table(tmp_path / "commands.csv"), table(tmp_path / "onnx_commands.csv"), atol=1e-4)


def test_shards_are_whole_and_can_be_added_to(tmp_path, clip):
    before = Clips(Shards("shards"), 2)
    ppgeo.ingest(clip, shutil.copytree("shards", tmp_path / "more"), ppgeo.IngestConfig(size="64x64", fps=5))
    after = Clips(shards := Shards(tmp_path / "more"), 2)
    frames = after.read(range(len(after)))["frames"]
    assert len(after) > len(before) > 5 and shards.damaged_frames == 0
    assert torch.equal(frames[: len(before)], before.read(range(len(before)))["frames"])


def test_runs_and_studies_are_recognised_by_their_commands(command):
    assert (
        command("pretrain", "shards", "--out", "run", "--init", "random:test_resnet", "--steps", 2, "--batch-size", 2)[
            "motion"
        ]["steps"]
        == 2
    )
    assert command("finetune", "drive.mp4", "--encoder", "encoder.safetensors", "--out", "new", "--epochs", 1)["steps"]
    options = (
        "--epochs",
        1,
        "--seeds",
        1,
        "--label-fraction",
        1,
        "--baselines",
        "--size",
        "64x64",
        "--positive",
        "left",
    )
    (row,) = command("compare", "drive.mp4", "--encoder", "random:test_resnet", "--out", "study", *options)["table"]
    (result,) = Path("study").glob("runs/*/result.json")
    assert (row["head"], row["rmse"]) == ("mlp", json.loads(result.read_text())["rmse"])
    assert json.loads(result.read_text())["version"] == 1
