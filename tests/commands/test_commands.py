import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from safetensors import safe_open

from ppgeo.datasets.footage.video import Video
from ppgeo.imaging.images import save
from tests.helpers import save_video


def test_help_and_ingest_do_without_torch(tmp_path, clip):
    script = f"""
import contextlib, sys
from ppgeo.cli import COMMANDS, main
for name in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
assert main(["--help"]) == main(["ingest", {str(clip)!r}, "--out", {str(tmp_path)!r}]) == 0
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "--label-fraction" in done.stdout, done.stderr


@pytest.mark.parametrize("name", ["pretrain", "export_encoder", "preview_depth"])
def test_scripts_are_the_commands(name):
    script = Path(__file__).parents[2] / "scripts" / f"{name}.py"
    done = subprocess.run([sys.executable, script, "missing"], capture_output=True, text=True)
    assert done.returncode == 2 and "--out" in done.stderr and done.stderr.count("\n") == 1


def test_bad_footage_gets_one_line(tmp_path, pictures, refusal):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.mp4").write_text("no video")
    save_video(tmp_path / "short.mp4", pictures[:3])
    causes = {
        "gone.mp4": "no such file",
        "empty": "holds no videos",
        "text.mp4": "is not a readable",
        "short.mp4": "is too short",
    }
    for name, cause in causes.items():
        assert f"{name}: {cause}" in refusal("ingest", tmp_path / name, "--out", tmp_path / "shards")


def test_earlier_output_is_kept(tmp_path, run, clip, shards, policy, command, refusal):
    calls = {
        "a.pt": ("export", run),
        "a.png": ("depth", run, clip),
        "a.csv": ("odometry", run, clip),
        "b.csv": ("predict", policy, clip),
        "a.mp4": ("replay", policy, clip),
    }
    for name, call in calls.items():
        (tmp_path / name).write_text("mine")
        assert "--overwrite" in refusal(*call, "--out", tmp_path / name)
    folders = [("ingest", clip), ("pretrain", shards), ("demo",)]
    for call in [*folders, ("finetune", clip, "--encoder", run), ("compare", clip, "--encoder", run)]:
        assert "other files" in refusal(*call, "--out", tmp_path, "--overwrite")
    assert {path.read_text() for path in tmp_path.iterdir()} == {"mine"}
    command("export", run, "--out", tmp_path / "a.pt", "--overwrite")
    assert (tmp_path / "a.pt").stat().st_size > 1e6


def test_options_come_from_a_file(tmp_path, shards, command, refusal):
    config = tmp_path / "a.toml"
    call = ("pretrain", shards, "--out", tmp_path / "run", "--config", config)
    for text, cause in (("stepz = 1", "'stepz'"), ('steps = "many"', "--steps"), ("steps =", "TOML")):
        config.write_text(text)
        assert cause in (line := refusal(*call)) and "a.toml" in line
    config.write_text('stage = "geometry"\nsteps = 5\nbatch_size = 2\ninit = "random:resnet18"')
    result = command(*call, "--steps", 1)
    assert result["geometry"]["steps"] == 1 and "motion" not in result


@pytest.mark.parametrize("size", [(180, 400), (720, 1280), (333, 251)])
def test_depth_comes_at_the_inputs_size(tmp_path, run, pictures, command, size):
    save(tmp_path / "a.jpg", cv2.resize(pictures[0], size[::-1]))
    assert command("depth", run, tmp_path / "a.jpg", "--out", tmp_path / "a.npz")["unit"] == "relative"
    (depth,) = np.load(tmp_path / "a.npz")["depth"]
    assert depth.shape == size
    assert np.isfinite(depth).all(axis=1).sum() == pytest.approx(min(size[0], size[1] / 2), abs=0.02 * size[0])


def test_the_depth_movie_keeps_the_times(tmp_path, run, clip, command):
    command("depth", run, clip, "--out", tmp_path / "a.mp4")
    assert [frame.time for frame in Video(tmp_path / "a.mp4").frames()] == pytest.approx(np.arange(20) / 10)


def test_odometry_follows_the_conventions(tmp_path, run, drive, pictures, command):
    path = save_video(tmp_path / "a.mp4", pictures[:40] + [pictures[39]] * 15 + pictures[38:18:-1])
    command("odometry", run, path, "--out", tmp_path / "a.csv")
    table = np.genfromtxt(tmp_path / "a.csv", delimiter=",", names=True)
    assert table.dtype.names == ("time", "rx", "ry", "rz", "tx", "ty", "tz") and len(table) == 74
    assert np.corrcoef(table["ry"][:36], drive.steering[:36])[0, 1] < -0.95  # Positive ry turns right.
    assert (table["tz"][:36] > 0).all() and (table["tz"][42:50] == 0).all() and (table["tz"][58:] < 0).all()


def test_geometry_is_scored_against_the_truth(tmp_path, run, drive, command):
    for number in range(15):
        image, depth = drive.render(number)
        save(tmp_path / "images" / f"{number}.png", image)
        save(tmp_path / "truth" / "depth" / f"{number}.png", np.where(depth < 200, depth * 256, 0).astype(np.uint16))
    np.savetxt(tmp_path / "poses.txt", [drive.world_from_camera(number)[:3].ravel() for number in range(15)])
    result = command("evaluate", run, tmp_path, "--plot", tmp_path / "route.png")
    assert result["images"] == 15 and result["flat_road"]["abs_rel"] < result["constant"]["abs_rel"]
    assert result["odometry"]["rotation_error_degrees"] < 0.3 * result["straight_ahead"]["rotation_error_degrees"]
    assert (tmp_path / "route.png").exists()


def test_an_export_carries_its_preprocessing(tmp_path, run, command):
    command("export", run, "--out", tmp_path / "a.safetensors", "--gray")
    with safe_open(tmp_path / "a.safetensors", "pt") as file:
        about = json.loads(file.metadata()["ppgeo"])
        assert file.get_tensor("conv1.weight").shape[1] == 1
    assert about["version"] == 3 and about["recordings"][0]["framing"]["frame_size"] == [144, 256]
    assert [about["encoder"][key] for key in ("mean", "std", "size")] == [[0.45], [0.225], [64, 128]]


@pytest.mark.parametrize("part", ["encoder", "depth"])
def test_networks_export_to_onnx(tmp_path, run, command, part):
    assert command("export", run, "--part", part, "--out", tmp_path / "a.onnx")["difference"] < 1e-4


@pytest.mark.slow
def test_the_demo_makes_what_it_lists(tmp_path, command, refusal):
    files = command("demo", "--out", tmp_path, "--minutes", 0.03)["files"]
    assert len(files) == 7 and all(Path(path).exists() for path in files.values())
    assert "--overwrite" in refusal("demo", "--out", tmp_path)
