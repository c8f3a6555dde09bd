"""Every command, through the same mistakes with its output."""

import os
import shutil
import stat
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import ppgeo
from ppgeo.cli import COMMANDS, main

ROAD = "--env-options size=(36,64) length=10"
TUNING = "--size 64x64 --epochs 1 --positive left"


@dataclass
class Case:
    line: str
    """The command, up to the name of its output."""
    out: str
    inputs: list[str] = field(default_factory=list)
    """Outputs that are, hold or belong to one of its inputs."""
    marker: str | None = None
    """For a folder: the file that marks it as ours."""
    failure: str = ""
    """Options with which it fails after it has taken its output."""


CASES = {
    "ingest": Case("ingest log/clip.mp4 --size 64x64 --out", "out", ["log", "."], "manifest.json", "--crop 99,99,0,0"),
    "pretrain": Case(
        "pretrain shards --init random:test_resnet --steps 1 --batch-size 2 --out", "out", ["shards"], "run.json"
    ),
    "finetune": Case(
        f"finetune log/clip.mp4 --encoder policy {TUNING} --out",
        "out",
        ["policy", "policy/policy", "log"],
        "run.json",
        "--crop 99,99,0,0",
    ),
    "compare": Case(
        f"compare log/clip.mp4 --encoder policy {TUNING} --seeds 1 --label-fraction 1 --baselines --out",
        "out",
        ["policy/policy"],
        "study.json",
        "--crop 99,99,0,0",
    ),
    "federate": Case(
        f"federate log/clip.mp4 --encoder random:small_cnn --depth run {TUNING} --out", "out", ["run"], "run.json"
    ),
    "collect": Case(f"collect --episodes 1 {ROAD} --out", "out", [], "collection.json", "--env Missing-v0"),
    "rl": Case(
        f"rl --encoder policy --steps 8 --rollout 8 --batch-size 4 --envs 1 {ROAD} --out",
        "out",
        ["policy"],
        "run.json",
        "--env Missing-v0",
    ),
    "demo": Case("demo --minutes 0.01 --out", "out", [], "demo.json"),
    "export": Case("export run --part depth --out", "out.safetensors", ["run/geometry/best.safetensors"]),
    "depth": Case("depth run log/clip.mp4 --out", "out.mp4", ["log/clip.mp4", "link.mp4"]),
    "odometry": Case("odometry run log/clip.mp4 --out", "out.csv", ["log/clip.csv"]),
    "predict": Case("predict policy log --out", "out.csv", ["log/clip.csv"]),
    "replay": Case("replay policy log/clip.csv --out", "out.mp4", ["log/clip.mp4", "link.mp4"]),
    "evaluate": Case("evaluate policy log/clip.mp4 --plot", "out.png", ["policy/policy/curves.png"]),
    "drive": Case(f"drive straight --episodes 1 {ROAD} --out", "out.csv"),
    "inspect": Case("inspect log/clip.mp4 --out", "out.html"),
    "trial": Case("trial trial.csv --out", "out.html"),
}
SLOW = ("federate", "demo")
"""These take too long to run five times, so they only meet the mistakes that are refused at once."""


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def originals(tmp_path_factory, clip, shards, run):
    folder = tmp_path_factory.mktemp("originals")
    shutil.copytree(clip.parent, folder / "log")
    shutil.copytree(shards, folder / "shards")
    (folder / "trial.csv").write_text("time,mode,speed\n0,auto,1\n1,manual,1\n2,auto,1\n")
    config = ppgeo.FinetuneConfig(size="64x64", epochs=1, positive="left")
    ppgeo.run_finetuning(clip, "random:small_cnn", folder / "policy", config)
    return folder


@pytest.fixture
def workspace(tmp_path, originals, run, monkeypatch):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    shutil.copytree(run, tmp_path / "run", copy_function=os.link)
    (tmp_path / "link.mp4").symlink_to("log/clip.mp4")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def state_of_files():
    """Names, sizes and times of change: the run is too large to compare byte by byte every time."""
    found = {path: path.lstat() for path in Path().rglob("*")}
    return {path: stat.S_ISDIR(about.st_mode) or (about.st_size, about.st_mtime_ns) for path, about in found.items()}


def test_no_command_is_left_out():
    assert set(COMMANDS) - set(CASES) <= {"fleet-keys"}  # That one never replaces a file.


@pytest.mark.parametrize("name", CASES)
def test_no_mistake_loses_data(name, workspace, command, refusal, monkeypatch):
    case = CASES[name]
    call = case.line.split()
    out = Path(case.out)

    def assert_refused(cause, *arguments):
        before = state_of_files()
        assert cause in refusal(*arguments)
        assert state_of_files() == before

    for harmful in case.inputs:
        assert_refused(f"{harmful}: ", *call, harmful)
        assert_refused(f"{harmful}: ", *call, harmful, "--overwrite")

    if case.marker:  # Someone else's folder, which happens to have a file of our marker's name.
        Path("mine/runs").mkdir(parents=True)
        Path("mine/runs/drive_000.mp4").write_text("mine")
        assert_refused("other files", *call, "mine", "--overwrite")
        Path("mine", case.marker).write_text('{"project": "mine"}')
        assert_refused(case.marker, *call, "mine")
        assert_refused(case.marker, *call, "mine", "--overwrite")

    lock = out / ".lock" if case.marker else f".lock-{out}"
    Path(lock).parent.mkdir(exist_ok=True)
    with FileLock(lock):
        assert "another process" in refusal(*call, out)
    if name in SLOW:
        return

    command(*call, out)
    if not case.marker:
        assert_refused("--overwrite", *call, out)
    if case.failure:
        assert_refused("", *call, out, "--overwrite", *case.failure.split())

    # A full disk, just before the end.
    real_fsync = os.fsync
    written = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: (written.append(descriptor), real_fsync(descriptor)))
        command(*call, out, "--overwrite")
        earlier = contents(out) if case.marker else {out: out.read_bytes()}
        room = iter(range(len(written) - 1))

        def fsync_until_full(descriptor):
            if next(room, None) is None:
                raise OSError(28, "No space left on device")

        patch.setattr(os, "fsync", fsync_until_full)
        assert main([*call, str(out), "--overwrite"]) == 2
    assert {path: path.read_bytes() for path in earlier} == earlier

    # The user's own files among ours, and what a killed process left.
    folders = [out, *(path for path in out.rglob("*") if path.is_dir() and "/." not in str(path))] * bool(case.marker)
    theirs = [folder / file for folder in folders for file in ("notes.txt", "mine.safetensors", "drive_2024.mp4")]
    for path in theirs:
        path.write_text("mine")
    half_written = (folders[-1] if case.marker else Path()) / f".partial-{out}"
    half_written.mkdir()
    (half_written / ".tmpA1b2C3").write_text("half")
    command(*call, out, "--overwrite")
    assert {path.read_text() for path in theirs} <= {"mine"}
    assert not [path for path in Path().rglob(".*") if "run" not in path.parts]


def test_footage_inside_the_shards_folder_is_not_lost(workspace, refusal):
    source = shutil.copy("log/clip.mp4", "shards/recordings/new.mp4")
    assert "holds the input" in refusal("ingest", source, "--out", "shards", "--overwrite")
    assert Path(source).exists()


def test_harmless_neighbours_of_an_input_are_allowed(workspace, command):
    for _ in range(2):
        command("export", "policy", "--out", "policy/policy.safetensors", "--overwrite")
        command("ingest", "log", "--out", "log/shards", "--size", "64x64", "--overwrite")
        command("trial", ".", "--out", "trial.html", "--overwrite")


def test_a_named_encoder_is_not_taken_for_a_path(tmp_path, clip, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("finetune", clip, "--encoder", "random:small_cnn", "--out", ".", *TUNING.split())["steps"]


def test_outputs_follow_the_umask(workspace, command):
    umask = os.umask(0o022)
    try:
        command(*CASES["finetune"].line.split(), "out")
        command("export", "out", "--out", "out.safetensors")
    finally:
        os.umask(umask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [*contents("out"), Path("out.safetensors")]} == {0o644}


def test_weights_that_cannot_be_fetched_stop_pretraining_before_it_starts(workspace, refusal, monkeypatch):
    import timm

    create = timm.create_model

    def offline(name, pretrained=False, **options):
        if pretrained and name.startswith("resnet50"):
            raise OSError("no network")
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    before = state_of_files()
    call = ("pretrain", "shards", "--out", "run", "--overwrite", "--encoder", "resnet50", "--steps", 1)
    assert "could not be downloaded" in refusal(*call)
    assert state_of_files() == before


def test_replacing_stage_2_keeps_stage_1_and_replacing_stage_1_drops_stage_2(workspace, command):
    call = (*CASES["pretrain"].line.split(), "out")
    command(*call)
    geometry = contents("out/geometry")
    motion = contents("out/motion")
    command(*call, "--stage", "motion", "--seed", 1, "--overwrite")
    assert contents("out/geometry") == geometry and contents("out/motion") != motion
    command(*call, "--stage", "geometry", "--seed", 1, "--overwrite")
    assert contents("out/geometry") != geometry and not Path("out/motion").exists()


def test_an_interrupted_replacement_is_continued(workspace, command, monkeypatch):
    from ppgeo.pretrain.tasks.geometry import GeometryTask
    from ppgeo.pretrain.tasks.motion import MotionTask

    def interrupt(*_):
        raise KeyboardInterrupt

    call = [*CASES["pretrain"].line.split(), "out", "--overwrite"]
    command(*call)
    earlier = contents("out")
    with monkeypatch.context() as patch:
        patch.setattr(MotionTask, "forward", interrupt)
        assert main([*call, "--seed", "1"]) == 130
    assert {path: path.read_bytes() for path in earlier} == earlier
    monkeypatch.setattr(GeometryTask, "forward", interrupt)
    command(*call, "--seed", 1)
    assert Path("out/geometry/best.safetensors").read_bytes() != earlier[Path("out/geometry/best.safetensors")]


def test_a_swap_that_was_cut_short_is_finished_by_the_next_run(workspace, command, monkeypatch):
    call = CASES["finetune"].line.split()
    command(*call, "out")
    expected = command(*call, "whole", "--seed", 1)
    replace = Path.replace

    def die_halfway(source, target):
        if str(target) == "out/policy/last.safetensors":
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", die_halfway)
        assert main([*call, "out", "--seed", "1", "--overwrite"]) == 130
    assert command(*call, "out", "--seed", 1) == expected | {"run": "out"}
    frame = np.zeros((144, 256, 3), np.uint8)
    assert ppgeo.load_policy("out").act(frame) == ppgeo.load_policy("whole").act(frame)


def test_temporary_files_of_a_killed_save_are_removed(workspace, command):
    call = (*CASES["finetune"].line.split(), "out")
    command(*call)
    Path("out/policy/.tmpA1b2C3").write_text("half")
    command(*call)
    assert not list(Path("out").rglob(".*"))


def test_shards_outlive_a_source_that_has_become_unreadable(workspace, video, command, refusal):
    shutil.copy(video, "log/long.mp4")
    call = ("ingest", "log", "--out", "out", "--size", "64x64")
    assert command(*call)["recordings"] == 2
    before = contents("out")
    Path("log/long.mp4").write_text("no video")
    assert "long.mp4: is not a readable video" in refusal(*call, "--overwrite")
    assert contents("out") == before
    Path("log/long.mp4").unlink()
    assert command(*call, "--overwrite")["recordings"] == 1


def test_collect_does_not_write_over_a_users_own_drive(workspace, command, refusal):
    command(*CASES["collect"].line.split(), "out")
    Path("out/drive_001.mp4").write_text("mine")
    for more in ([], ["--overwrite"]):
        assert "drive_001.mp4: is in the way" in refusal(
            "collect", "--episodes", 2, *ROAD.split(), "--out", "out", *more
        )
    assert Path("out/drive_001.mp4").read_text() == "mine"
