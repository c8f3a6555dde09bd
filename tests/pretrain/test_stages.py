import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import ppgeo
from ppgeo.core import serialization
from ppgeo.datasets.shards.clips import Clips
from ppgeo.datasets.shards.reader import Shards
from ppgeo.encoders.weights import read_model
from ppgeo.pose.network import MotionNet
from ppgeo.pose.projection import view_units
from ppgeo.pretrain.health import (
    find_encoder_faults,
    find_geometry_faults,
    find_teacher_faults,
    health_metrics,
    summarise_health,
)
from ppgeo.pretrain.initialise import Initialiser, stored_geometry
from ppgeo.pretrain.recipes import GUIDED
from ppgeo.pretrain.tasks.augment import bend_road
from ppgeo.pretrain.tasks.geometry import GeometryTask
from ppgeo.pretrain.tasks.motion import MotionTask
from ppgeo.pretrain.tasks.teacher import Teacher

TINY = ("--init", "random:resnet10t", "--batch-size", 3)


@pytest.mark.parametrize("recipe", ["guided", "paper"])
def test_both_recipes_train_and_report(tmp_path, shards, command, recipe):
    result = command("pretrain", shards, "--out", tmp_path, "--recipe", recipe, "--steps", 2, *TINY)
    assert result["geometry"]["health"] == "too short to judge"
    for stage in ("geometry", "motion"):
        rows = [json.loads(line) for line in (tmp_path / stage / "metrics.jsonl").read_text().splitlines()]
        assert [(row["split"], row["step"]) for row in rows] == [("train", 2), ("validation", 2)]
        assert rows[1]["photometric_ratio"] == pytest.approx(rows[1]["photometric"] / rows[1]["no_motion"])
        assert rows[1]["track_error_px"] > 0
        assert (tmp_path / stage / "curves.png").exists() and any((tmp_path / stage / "tensorboard").iterdir())
    assert (tmp_path / "geometry/depth.png").exists()


def test_a_finished_run_is_left_alone(run, shards, command, refusal):
    before = {path: path.stat().st_mtime_ns for path in run.glob("*/*.safetensors")}
    same = ("pretrain", shards, "--out", run, "--encoder", "resnet18", "--init", "random:resnet18", "--batch-size", 3)
    assert command(*same, "--steps", 2)["motion"]["steps"] == 2
    assert "steps was 2, now 3" in refusal(*same, "--steps", 3)
    assert {path: path.stat().st_mtime_ns for path in before} == before


def test_stage_2_needs_a_healthy_teacher(tmp_path, run, shards, refusal):
    stage_2 = ("pretrain", shards, "--out", tmp_path / "run", "--stage", "motion", "--steps", 1)
    assert "no geometry stage" in refusal(*stage_2)
    model = read_model(run, "geometry")
    flat = model.tensors | {"depth.decoder.heads.0.weight": torch.zeros(1, 16, 3, 3)}
    serialization.write_tensors(
        tmp_path / "flat.safetensors", "model", model.description | {"earlier_steps": 5000}, flat
    )
    assert "collapsed" in refusal(*stage_2, "--init", tmp_path / "flat.safetensors")


def test_each_health_check_can_fail(shards):
    batch = Clips(Shards(shards), 3).read(range(0, 100, 10))
    road = torch.linspace(0.01, 0.3, 64).view(64, 1).expand(10, 1, 64, 128)
    yaw = batch["guide"][..., 1]

    def faults(disparity=road, camera=batch["camera"], yaw=yaw):
        metrics = health_metrics(disparity, camera, batch, yaw, uses_tracks=True)
        return " ".join(find_geometry_faults(summarise_health({name: float(value) for name, value in metrics.items()})))

    assert faults() == ""
    assert "collapsed" in faults(disparity=road * 0 + 0.1)
    assert "farther" in faults(disparity=road.flip(2))
    assert "no rotation" in faults(yaw=yaw * 0.03)
    assert "implausible" in faults(camera=batch["camera"] * torch.tensor([20, 20, 1, 1]))


def test_an_encoder_that_predicts_no_turns_is_reported():
    assert find_encoder_faults({"yaw_correlation": 0.3, "yaw_slope": 0.006})
    assert not find_encoder_faults({"yaw_correlation": 0.9, "yaw_slope": 0.8})


def test_a_warm_start_fits_what_is_missing_and_never_gets_worse(tmp_path, run, shards):
    model = read_model(run, "geometry")
    headless = {name: tensor for name, tensor in model.tensors.items() if not name.startswith("pose.head.")}
    serialization.write_tensors(tmp_path / "a.safetensors", "model", model.description, headless)
    config = ppgeo.PretrainConfig("geometry", init=str(tmp_path / "a.safetensors"), steps=4, batch_size=2)
    result = ppgeo.run_pretraining(shards, tmp_path / "run", replace(config, learning_rate=0.02))
    fitted = load_file(tmp_path / "run/geometry/fitting/last.safetensors")
    assert all(torch.equal(fitted[name], tensor) for name, tensor in headless.items() if "cameras" not in name)
    assert fitted["pose.head.layers.6.weight"].abs().max() > 0
    start = json.loads((tmp_path / "run/geometry/fitting/metrics.jsonl").read_text().splitlines()[0])
    assert start["step"] == 0 and result["geometry"]["best"]["score"] <= start["score"]


def test_the_teacher_is_asked_once_and_the_gap_is_not_guessed(tmp_path, run, shards):
    data = Shards(shards)
    geometry = stored_geometry(read_model(run, "geometry"), data.recordings)
    calls = []
    geometry.register_forward_hook(lambda *_: calls.append(1))
    teacher = Teacher(geometry, (64, 128), 2, 1, tmp_path)
    batch = Clips(data, 2).read([5, 9])
    task = MotionTask(MotionNet(ppgeo.load_encoder("random:resnet10t"), True), teacher, GUIDED, 0.1, 0).eval()
    twice_as_long = task(batch | {"seconds": 2 * batch["seconds"]})[0]
    task.gap /= 2
    assert task(batch)[0] == twice_as_long != task(batch | {"seconds": 2 * batch["seconds"]})[0]
    assert len(calls) == 1


def test_an_exported_encoder_in_the_working_folder_starts_stage_2(tmp_path, run, shards, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ppgeo.export(run, "encoder.safetensors")
    recordings = Shards(shards).recordings
    initialiser = Initialiser(ppgeo.PretrainConfig(init="encoder.safetensors"), recordings)
    assert initialiser.geometry_file is None and initialiser.encoder().spec.name == "resnet18"
    assert Initialiser(ppgeo.PretrainConfig(init=str(run)), recordings).geometry_file.description["kind"] == "geometry"


def test_mixed_precision_agrees_with_float32(run, shards):
    data = Shards(shards)
    task = GeometryTask(
        stored_geometry(read_model(run, "geometry"), data.recordings), GUIDED, data.recordings, 0
    ).eval()
    batch = Clips(data, 3).read(range(0, 60, 10))
    results = []
    for mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, mixed):
            loss, _ = task(batch)
        gradients = torch.autograd.grad(loss, [p for p in task.parameters() if p.requires_grad], materialize_grads=True)
        results.append((loss.item(), torch.cat([gradient.flatten() for gradient in gradients])))
    (exact, direction), (fast, found) = results
    assert fast == pytest.approx(exact, rel=0.01) and 0 < (found - direction).norm() < 0.1 * direction.norm()


def test_a_bent_road_leads_where_the_added_yaw_turns():
    batch = {
        "motion": torch.full((8, 1, 6), -0.1),
        "disparity": torch.linspace(0, 0.2, 32).view(32, 1).expand(8, 1, 32, 64),
    }
    line = torch.zeros(8, 3, 64, 128)
    line[..., 64] = 1
    torch.manual_seed(0)
    bent, motion = bend_road(line, batch)
    far, near = (64 - bent[:, 0, row].argmax(1) for row in (4, 63))
    # A positive yaw of `next_from_current` is a left turn.
    assert np.corrcoef(far, motion[:, 0, 1])[0, 1] > 0.98 and far.abs().sum() > 2 * near.abs().sum()


def test_a_bend_is_taken_back_in_the_unit_that_the_network_predicts(tmp_path, run, shards, monkeypatch):
    data = Shards(shards)
    teacher = Teacher(stored_geometry(read_model(run, "geometry"), data.recordings), (64, 128), 2, 1, tmp_path)
    batch = teacher.annotate(Clips(data, 2).read([5, 9]))
    units = view_units(batch["camera"], (64, 128))

    def loss(prior, yaw):
        """Of a network that sees a bend of `yaw` view units exactly."""
        bend = torch.tensor([0, yaw, 0, 0, 0, 0]).expand(2, 1, 6)
        monkeypatch.setattr("ppgeo.pretrain.tasks.motion.bend_road", lambda images, batch: (images, bend))
        network = torch.nn.Module()
        network.forward = lambda images: (batch["motion"][:, 0] * units + bend[:, 0]) / (1 if prior else units)
        task = MotionTask(network, teacher, replace(GUIDED, prior=prior, flips=False), data.recordings[0].gap, 0)
        return task(batch)[0].item()

    assert [loss(True, 0.1), loss(False, 0.1), loss(False, 0.0)] == pytest.approx([loss(True, 0.0)] * 3, rel=1e-3)


def test_an_all_zero_pose_network_fails_the_rotation_check(run, shards):
    data = Shards(shards)
    geometry = stored_geometry(read_model(run, "geometry"), data.recordings)
    for parameter in geometry.pose.parameters():
        torch.nn.init.zeros_(parameter)
    task = GeometryTask(geometry, GUIDED, data.recordings, 0).eval()
    batch = Clips(data, 3).read(range(0, 100, 10))

    def summary(confidence):
        loss, metrics = task(batch | {"confidence": confidence})
        return task.summarise({name: value.item() for name, value in (metrics | {"loss": loss}).items()})

    tracked = summary(batch["confidence"])
    assert "no rotation" in " ".join(find_geometry_faults(tracked))
    # Stage 2 is only misled where the teacher has to ask that network.
    assert "no rotation" not in " ".join(find_teacher_faults(tracked))
    assert "no rotation" in " ".join(find_teacher_faults(summary(batch["confidence"] * 0.1)))
    geometry.uses_tracks = False
    assert "no rotation" in " ".join(find_teacher_faults(summary(batch["confidence"])))
