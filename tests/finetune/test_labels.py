"""Labels as vehicles really give them: a trim, a fixed throttle, a turn signal, or nothing to learn."""

import shutil

import numpy as np
import pytest
import torch

import ppgeo
from ppgeo.datasets.logs.find import read_drives
from ppgeo.finetune.data.dataset import choose_framing, prepare
from ppgeo.finetune.training_setup import select_labelled_rows

QUICK = ("--encoder", "random:small_cnn", "--size", "64x64", "--epochs", 3)
LEARNING = ("--encoder", "random:small_cnn", "--size", "64x96", "--freeze", "unfrozen", "--learning-rate", 2e-3)


@pytest.fixture
def log(tmp_path, video, drive):
    """Makes a log of the usual video with other columns."""

    def write(**columns):
        columns = {"time": drive.times, "steering": drive.steering} | columns
        table = np.column_stack(np.broadcast_arrays(*columns.values()))
        np.savetxt(tmp_path / "a.csv", table, delimiter=",", header=",".join(columns), comments="")
        return shutil.copy(video, tmp_path / "a.mp4")

    return write


def prepared(path, config):
    drives = read_drives(path, state=config.state)
    return prepare(drives, choose_framing(drives, ppgeo.load_encoder("random:small_cnn"), config), config)


@pytest.mark.parametrize(("gain", "trim"), [(1, 0), (1, -0.6), (1, 0.15), (-1, -0.1), (-400, 1500)])
def test_straight_is_where_the_picture_does_not_turn(tmp_path, log, drive, command, gain, trim):
    steering = gain * drive.steering + trim
    command("finetune", log(steering=steering), "--out", tmp_path / "p", *QUICK)
    assert ppgeo.load_policy(tmp_path / "p").spec.straight == pytest.approx(trim, abs=0.1 * steering.std())


def test_straight_stays_zero_when_most_of_the_drive_is_one_turn(tmp_path, pictures, command):
    from ppgeo.datasets.synthetic.drive import SyntheticDrive
    from tests.helpers import save_video

    drive = SyntheticDrive(seconds=1)
    turns = np.tile(np.repeat([0.0, 0.3], [8, 12]), 6)
    eye, heading = drive.road.place(5)
    images = []
    for turn in turns:
        images.append(drive.road.render(eye, heading, drive.camera, drive.size)[0])
        heading -= 0.1 * turn
        eye = eye + 0.15 * np.array([np.sin(heading), np.cos(heading)])
    save_video(tmp_path / "a.mp4", images)
    (tmp_path / "a.csv").write_text("time,steering\n" + "".join(f"{n / 10},{turn}\n" for n, turn in enumerate(turns)))
    command("finetune", tmp_path / "a.mp4", "--out", tmp_path / "p", *QUICK)
    assert ppgeo.load_policy(tmp_path / "p").spec.straight == 0


def test_straight_reads_no_label_beyond_the_fraction(tmp_path, log, drive, command):
    config = ppgeo.FinetuneConfig(size="64x64", label_fraction=0.5, positive="left")
    allowed, _ = select_labelled_rows(prepared(log(), config), config)
    steering = drive.steering + 5
    steering[allowed] = drive.steering[allowed] + 0.7
    command(
        "finetune",
        log(steering=steering),
        "--out",
        tmp_path / "p",
        "--label-fraction",
        0.5,
        "--positive",
        "left",
        *QUICK,
    )
    assert ppgeo.load_policy(tmp_path / "p").spec.straight == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize("jitter", [0, 1e-5])
def test_a_column_that_hardly_varies_does_not_swamp_the_loss(tmp_path, log, drive, command, jitter):
    steady = 0.4 + jitter * np.sin(drive.times)
    steady[-3:] = 0.45
    for number, options in enumerate([(), ("--state", "throttle")]):
        result = command("finetune", log(throttle=steady), "--out", tmp_path / str(number), *QUICK, *options)
        assert result["validation"]["loss"] < 3


def test_a_constant_throttle_is_given_as_that_constant(tmp_path, log, pictures, command):
    command("finetune", log(throttle=0.4), "--out", tmp_path / "p", *QUICK)
    command("export", tmp_path / "p", "--out", tmp_path / "p.onnx")
    for source in ("p", "p.onnx"):
        assert ppgeo.load_policy(tmp_path / source).act(pictures[0])["throttle"] == pytest.approx(0.4)


def test_only_a_state_without_sides_is_flipped(log, drive):
    path = log(turn=np.digitize(drive.steering, (-0.05, 0.05)), speed=8 + np.sin(drive.times))
    flips = [prepared(path, ppgeo.FinetuneConfig(state=(name,))).flips for name in ("turn", "speed")]
    assert flips == [False, True]


def test_a_policy_that_loses_to_a_constant_says_so(tmp_path, log, drive, command, caplog):
    steering = np.where(drive.times < 13, drive.steering, -drive.steering)  # The validation labels are mirrored.
    call = ("finetune", log(steering=steering), "--out", tmp_path / "p", *LEARNING, "--epochs", 20)
    for arguments in (call, call, ("export", tmp_path / "p", "--out", tmp_path / "p.safetensors")):
        caplog.clear()
        assert command(*arguments)["beats_constant"] is False
        assert "no better than a constant" in caplog.text


@pytest.mark.parametrize("head", ["mlp", "lstm"])
def test_a_policy_as_the_encoder_continues_from_its_head(tmp_path, log, drive, pictures, command, caplog, head):
    first = command("finetune", log(), "--out", tmp_path / "p", *LEARNING, "--epochs", 20, "--head", head)
    assert first["beats_constant"] and "constant" not in caplog.text
    # Other labels have other statistics, and one more output.
    more = log(steering=1.5 * drive.steering + 0.05, throttle=0.3 + 0.1 * np.sin(drive.times))
    barely = ("--epochs", 1, "--learning-rate", 1e-9)
    command("finetune", more, "--encoder", tmp_path / "p", "--out", tmp_path / "q", *barely)
    before, after = (
        [policy.act(picture)["steering"] for picture in pictures[::8]]
        for policy in map(ppgeo.load_policy, (tmp_path / "p", tmp_path / "q"))
    )
    assert np.ptp(before) > 0.1 and after == pytest.approx(before, abs=0.01)
    result = command("finetune", more, "--encoder", tmp_path / "p", "--out", tmp_path / "r", "--head", "lrc", *barely)
    assert result["head"] == "new" and f"it is a {head} head" in caplog.text
    assert torch.equal(*(ppgeo.load_encoder(tmp_path / name).backbone.stages[0][0].weight for name in "pr"))


def test_a_finished_run_gives_the_same_result_again(tmp_path, clip, command):
    call = ("finetune", clip, "--out", tmp_path, *QUICK)
    assert command(*call) == command(*call)


def test_the_steering_is_plotted(tmp_path, policy, clip, command):
    command("evaluate", policy, clip, "--plot", tmp_path / "e.png")
    assert (tmp_path / "e.png").read_bytes().startswith(b"\x89PNG")
