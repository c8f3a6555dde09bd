"""Fine-tuning from end to end: splits, augmentation, freezing, exports and comparisons."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ppgeo
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.logs.find import read_drives
from ppgeo.encoders.weights import read_model
from ppgeo.evaluation.comparison import run as comparison
from ppgeo.exporting.policy_graph import PolicyGraph
from ppgeo.finetune.data.augment import correct_labels, move_camera
from ppgeo.finetune.data.dataset import choose_framing, prepare
from ppgeo.finetune.data.frames import LabelledFrames
from ppgeo.finetune.data.splits import hold_out, take_blocks
from ppgeo.imaging.framing import Box, Framing
from ppgeo.viz.saliency import eigen_cam


def relabelled(video, drive, folder, steering):
    rows = "".join(f"{time},{value}\n" for time, value in zip(drive.times, steering, strict=True))
    (folder / "a.csv").write_text("time,steering\n" + rows)
    return shutil.copy(video, folder / "a.mp4")


def timeline(*lengths):
    times = np.concatenate([np.arange(n) / 10 for n in lengths])
    drive = np.repeat(range(len(lengths)), lengths)
    return LabelledFrames(
        None, None, times, drive, np.zeros(len(times), int), np.zeros(len(times), bool), {}
    ), np.arange(len(times))


@given(st.lists(st.integers(120, 900), min_size=1, max_size=8))
def test_held_out_frames_are_never_neighbours_of_training_frames(lengths):
    frames, rows = timeline(*lengths)
    training, held = hold_out(frames, rows)
    assert len(held) > 0.07 * len(rows) and len(training) > 0.5 * len(rows)
    for number in set(frames.drive[training]) & set(frames.drive[held]):
        ours, theirs = (frames.times[part[frames.drive[part] == number]] for part in (training, held))
        assert theirs.min() - ours.max() >= 1.999


@given(st.floats(0.05, 0.9), st.integers(0, 9))
def test_a_label_fraction_comes_in_blocks(fraction, seed):
    frames, rows = timeline(3000)
    taken = take_blocks(frames, rows, fraction, seed)
    assert len(set(taken)) == pytest.approx(fraction * 3000, rel=0.03)
    assert len(taken) / (1 + (np.diff(taken) > 1).sum()) >= 35


@pytest.mark.parametrize("sign", [1, -1])
def test_the_steering_sign_is_measured(tmp_path, video, drive, run, sign):
    drives = read_drives(relabelled(video, drive, tmp_path, sign * drive.steering))
    config = ppgeo.FinetuneConfig()
    assert prepare(drives, choose_framing(drives, ppgeo.load_encoder(run), config), config).positive_left == (sign > 0)


def test_a_camera_moved_right_sees_the_road_move_left_and_steers_left():
    image = torch.zeros(1, 3, 40, 100)
    image[..., 50] = 1
    moved = move_camera(image, torch.tensor([0.1]), horizon=0.5)[0, 0].argmax(1)
    assert (moved[0], moved[-1]) == (50, 40)
    labels = torch.tensor([[1500.0, 7], [1500, 7], [1600, 7]])
    shift = torch.tensor([0.1, 0.1, 0])
    found = correct_labels(labels, shift, torch.tensor([False, True, True]), straight=1500, left_turn=-100)
    assert found.tolist() == [[1475, 7], [1525, 7], [1400, 7]]


@pytest.mark.parametrize("freeze", ["frozen", "partial", "unfrozen"])
def test_training_changes_exactly_what_the_mode_says(tmp_path, clip, run, command, freeze):
    command("finetune", clip, "--encoder", run, "--out", tmp_path, "--freeze", freeze, "--epochs", 4, "--gray")
    before = ppgeo.load_encoder(run, gray=True).state_dict()
    after = ppgeo.load_encoder(tmp_path).state_dict()
    changed = {name.split(".")[1] for name in before if not torch.equal(before[name], after[name])}
    early = {"conv1", "bn1", "layer1"}
    assert changed == {"frozen": set(), "partial": early, "unfrozen": early | {"layer2", "layer3", "layer4"}}[freeze]


def test_a_policy_learns_to_steer_in_the_logs_own_units(tmp_path, video, drive, command):
    log = relabelled(video, drive, tmp_path, -500 * drive.steering)
    command("finetune", log, "--encoder", "random:resnet10t", "--size", "64x128", "--out", tmp_path / "policy")
    scores = command("evaluate", tmp_path / "policy", log)
    assert scores["seen_in_training"] and scores["steering"]["rmse"] < 0.7 * scores["constant"]["rmse"]
    assert scores["constant"]["rmse"] == pytest.approx(500 * drive.steering.std(), rel=0.15)
    assert scores["rmse_when_disturbed"]["heavy_noise"] > scores["rmse_when_disturbed"]["undisturbed"]


def test_every_form_of_a_policy_gives_the_same_commands(tmp_path, policy, clip, command):
    command("predict", policy, clip, "--out", tmp_path / "a.csv")
    table = np.genfromtxt(tmp_path / "a.csv", delimiter=",", names=True)
    assert table.dtype.names == ("time", "steering", "novelty") and np.ptp(table["steering"]) > 1e-3
    for name in ("a.onnx", "a.safetensors"):
        command("export", policy, "--out", tmp_path / "files" / name)
    assert len(list((tmp_path / "files").iterdir())) == 2
    for source in (policy, *(tmp_path / "files").iterdir()):
        runner = ppgeo.load_policy(source)
        runner.reset()
        steering = [runner.act(frame.image)["steering"] for frame in Video(clip).frames()]
        assert steering == pytest.approx(table["steering"], abs=2e-4)
        with pytest.raises(ppgeo.UserError, match="256x144"):
            runner.act(np.zeros((200, 200), np.uint8))


@given(st.integers(40, 300), st.integers(40, 300))
def test_the_exported_resize_is_opencvs(policy, height, width):
    model = ppgeo.load_policy(policy).policy
    model.spec = replace(model.spec, framing=Framing((height, width), Box(0.2, 0.9, 0.1, 1.0), (64, 96)))
    frame = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    assert (
        np.abs(PolicyGraph(model).resize(torch.from_numpy(frame)).numpy() - model.spec.framing.apply(frame)).max()
        < 0.51
    )


def test_replay_shows_every_frame(tmp_path, policy, run, clip, command):
    command("replay", policy, clip, "--out", tmp_path / "a.mp4", "--depth", run)
    assert [frame.image.shape for frame in Video(tmp_path / "a.mp4").frames()] == [(360, 1280, 3)] * 20


def test_eigen_cam_points_at_the_activation_whatever_its_sign():
    maps = torch.rand(1, 16, 4, 6) * 0.1
    maps[:, :, 1, 2] = 3
    assert eigen_cam(maps).argmax() == 8
    np.testing.assert_allclose(eigen_cam(-maps), eigen_cam(maps), atol=1e-5)


def test_a_comparison_can_be_stopped_and_continued(tmp_path, video, run, monkeypatch, command, refusal):
    monkeypatch.chdir(tmp_path)
    ppgeo.export(run, "=<i>$_$.safetensors")
    options = ("--encoder", "=<i>$_$.safetensors", "--out", "study", "--baselines", "random", "--epochs", 2)
    study = ("compare", video, *options, "--seeds", 2, "--label-fraction", 0.5)
    real = comparison.fit_policy
    fits = []

    def once_interrupted(*arguments):
        fits.append(arguments[3])
        if len(fits) == 3:
            raise ppgeo.UserError("stopped")
        return real(*arguments)

    monkeypatch.setattr(comparison, "fit_policy", once_interrupted)
    assert "stopped" in refusal(*study)
    table = command(*study)["table"]
    assert len(fits) == 5 and [row["seeds"] for row in table] == [2, 2]
    with (tmp_path / "study/results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["encoder"].startswith("'=")
    assert np.mean([float(row["rmse"]) for row in rows[:2]]) == pytest.approx(table[0]["rmse"])
    page = (tmp_path / "study/report.html").read_text()
    assert "<i>" not in page and page.count('src="data:') == page.count("src=") == 5
    assert read_model(fits[0].parent).description["kind"] == "policy"
    assert "loss was l1" in refusal(*study, "--loss", "l2")
    assert "among the training logs" in refusal(*study, "--test", video)
