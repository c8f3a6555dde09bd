"""The check of the labels' timing, and stops, as the commands meet them."""

import shutil

import numpy as np
import pytest
import torch

import ppgeo
from ppgeo.core.files import write_csv
from ppgeo.datasets.logs.find import read_drives
from ppgeo.datasets.synthetic.drive import SyntheticDrive
from ppgeo.finetune.data.batches import BatchReader
from ppgeo.finetune.data.dataset import choose_framing, prepare
from ppgeo.finetune.task import PolicyTask

QUICK = ("--encoder", "random:small_cnn", "--size", "64x128", "--epochs", 1)


@pytest.fixture
def relabelled(video, tmp_path):
    def write(name="drive", rows=slice(None), **columns):
        rows = np.column_stack(list(columns.values()))[rows]
        write_csv(tmp_path / f"{name}.csv", list(columns), rows.tolist())
        return shutil.copy(video, tmp_path / f"{name}.mp4")

    return write


def prepared(log, **options):
    config = ppgeo.FinetuneConfig(size="64x128", **options)
    drives = read_drives(log)
    return prepare(drives, choose_framing(drives, ppgeo.load_encoder("random:small_cnn"), config), config)


def test_early_labels_are_moved_back_and_the_user_is_told(drive, relabelled, command, tmp_path):
    log = relabelled(rows=slice(140), time=drive.times - 3, steering=drive.steering)
    result = command("finetune", log, *QUICK, "--out", tmp_path / "policy")
    (alignment,) = result["alignment"]
    assert alignment["offset"] == pytest.approx(3, abs=0.2)
    assert any("its labels were moved by +2." in line for line in command.summary)
    assert result["skipped"].get("frame without a label", 0) <= 22
    assert command("evaluate", tmp_path / "policy", log)["frames"] >= 138


def test_a_given_offset_is_used_and_belongs_to_the_run(drive, relabelled, command, refusal, tmp_path):
    log = relabelled(time=drive.times - 3, steering=drive.steering)
    np.testing.assert_allclose(prepared(log, time_offset=3).frames.labels[:, 0], drive.steering, atol=1e-5)
    arguments = ("finetune", log, *QUICK, "--out", tmp_path / "policy")
    assert command(*arguments, "--time-offset", 0)["skipped"] == {"frame without a label": 30}
    assert "time_offset was 0" in refusal(*arguments)


def test_a_clock_that_jumps_is_refused_but_can_be_inspected(command, refusal, tmp_path):
    drive = SyntheticDrive(seconds=60, size=(72, 128), fps=5)
    log = drive.write(tmp_path / "drive.mp4")
    rows = np.column_stack([drive.times + 3 * (drive.times > 30), drive.steering])[:-30]
    write_csv(tmp_path / "drive.csv", ["time", "steering"], rows.tolist())
    assert f"{log}: its log and its camera have different clocks" in refusal(
        "finetune", log, *QUICK, "--out", tmp_path / "policy"
    )
    (recording,) = command("inspect", log)["recordings"]
    assert recording["labels"]["alignment"]["status"] == "refused"


def test_inspect_shows_what_was_read_and_keeps_names_as_text(drive, relabelled, command, tmp_path):
    steering = np.where(np.arange(len(drive.times)) == 5, np.nan, drive.steering)
    log = relabelled("<i>a", **{"time": drive.times, "Steering (deg)": steering})
    (recording,) = command("inspect", log, "--out", tmp_path / "report.html")["recordings"]
    labels = recording["labels"]
    assert (recording["frames"], recording["fps"]) == (len(drive.times), pytest.approx(10))
    assert labels["skipped"] == {"unreadable label": 1}
    assert (labels["columns"], labels["steering_unit"]) == ({"time": "time", "steering": "Steering (deg)"}, "deg")
    assert labels["alignment"]["status"] == "aligned"
    page = (tmp_path / "report.html").read_text()
    assert "&lt;i&gt;a.mp4" in page
    assert page.count("data:image/png") == 2


def test_inspect_takes_a_video_without_labels(clip, command, refusal, tmp_path):
    result = command("inspect", shutil.copy(clip, tmp_path), "--out", tmp_path / "report.html")
    assert [(recording["frames"], recording["labels"]) for recording in result["recordings"]] == [(20, None)]
    assert "has no table" in result["problems"][0]
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    assert "notes.csv: has no steering column" in refusal("inspect", tmp_path / "notes.csv")


def test_a_stop_teaches_the_speed_but_not_the_steering(drive, relabelled, command, tmp_path):
    stands = (drive.times >= 4) & (drive.times < 6) | (drive.times >= 14)
    log = relabelled(time=drive.times, steering=np.where(stands, 1.0, drive.steering), speed=5.0 * ~stands)
    data = prepared(log, time_offset=0)
    assert stands[data.training].sum() == 20
    assert not stands[data.validation].any()
    assert len(data.validation) >= 15

    command("finetune", log, *QUICK, "--time-offset", 0, "--out", tmp_path / "policy")
    policy = ppgeo.load_policy(tmp_path / "policy").policy
    assert policy.spec.mean[0] == pytest.approx(drive.steering[data.training[~stands[data.training]]].mean(), abs=1e-5)
    samples = BatchReader(data.frames, 1, False, None).for_validation(np.flatnonzero(stands))
    batch = samples.read(np.arange(8))
    task = PolicyTask(policy, squared_loss=True).eval()

    def loss_with(change):
        return task(batch | {"labels": batch["labels"] + torch.tensor(change)})[0].item()

    assert loss_with([9.0, 0.0]) == loss_with([0.0, 0.0]) != loss_with([0.0, 9.0])


def test_excluded_frames_are_neither_trained_on_nor_scored(video, command, tmp_path):
    whole = command("finetune", video, *QUICK, "--out", tmp_path / "whole")
    result = command("finetune", video, *QUICK, "--exclude", "2s-3.9s", "--out", tmp_path / "policy")
    assert result["skipped"] == {"excluded": 20}
    assert whole["training_frames"] - result["training_frames"] >= 15
    assert command("evaluate", tmp_path / "policy", video, "--exclude", "0-9")["frames"] == 150


def test_a_policy_is_scored_in_the_unit_that_it_was_trained_in(drive, relabelled, command, refusal, tmp_path):
    def log(name, unit, factor):
        return relabelled(name, **{"time": drive.times, f"steering ({unit})": factor * drive.steering})

    policy = tmp_path / "policy"
    command("finetune", log("a", "rad", 1), *QUICK, "--out", policy)
    radians = command("evaluate", policy, tmp_path / "a.mp4")["steering"]["rmse"]
    assert command("evaluate", policy, log("b", "deg", 180 / np.pi))["steering"]["rmse"] == pytest.approx(radians, 1e-3)
    assert "a yaw rate in rad/s" in refusal("evaluate", policy, log("c", "rad/s", 1))
