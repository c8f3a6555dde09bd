import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import ppgeo
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.logs.find import read_drives
from ppgeo.sim.envs.road import SyntheticRoad
from ppgeo.sim.rl import ppo
from ppgeo.sim.rl.vec_env import EncodedSimulators

SHORT = ("--env-options", "size=(72,128)", "length=100")


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collected")
    ppgeo.collect(folder, ppgeo.CollectConfig(episodes=5, env_options=SHORT[1:]))
    return folder


@pytest.mark.filterwarnings("ignore:.*render modes")
def test_the_road_is_a_gymnasium_environment_whose_left_is_left():
    road = SyntheticRoad((36, 64), length=30)
    check_env(road)
    offsets = []
    for steering in (0.5, -0.5):
        road.reset(seed=3)
        offsets.append([road.step(np.array([steering, 0]))[4]["lane_offset"] for _ in range(4)][-1])
    assert offsets[0] < offsets[1]


def test_collected_drives_are_ordinary_logs_with_true_depth(tmp_path, logs, command, refusal):
    drives = read_drives(logs)
    assert all(drive.positive_left for drive in drives)
    assert len(drives) == 5 and command("ingest", logs, "--out", tmp_path, "--size", "64x128")["recordings"] == 5
    assert drives[0].follow_depth().at(1.0)[-1, 64] / 256 == pytest.approx(
        1.5 * 0.7 * 128 / (71.5 - 0.45 * 72), rel=0.01
    )
    before = (logs / "drive_000.mp4").stat().st_mtime_ns
    assert command("collect", "--out", logs, "--episodes", 5, *SHORT)["frames"] == sum(len(d.times) for d in drives)
    assert "seed was 0" in refusal("collect", "--out", logs, "--seed", 1, *SHORT)
    assert (logs / "drive_000.mp4").stat().st_mtime_ns == before


@pytest.mark.slow
def test_a_learnt_policy_drives_where_straight_ahead_does_not(tmp_path, logs, command):
    options = ("--encoder", "random:small_cnn", "--size", "64x128", "--freeze", "unfrozen", "--learning-rate", 2e-3)
    assert command("finetune", logs, "--out", tmp_path / "p", *options)["positive_steering"] == "left"
    learnt, straight = (command("drive", pilot, "--episodes", 3, *SHORT) for pilot in (tmp_path / "p", "straight"))
    assert straight["success_rate"] == 0 and straight["interventions_per_km"] > 10 and straight["autonomy_share"] < 0.9
    assert learnt["success_rate"] > 0.6 and learnt["distance_m"] > 3 * straight["distance_m"]


def test_a_drive_can_be_filmed_and_read_as_a_trial(tmp_path, command):
    files = ("--out", tmp_path / "a.csv", "--video", tmp_path / "a.mp4")
    driven = command(
        "drive", "straight", "--episodes", 2, "--speed-multiplier", 1.25, "--smoothing", 0.5, *files, *SHORT
    )
    (row,) = command("trial", tmp_path / "a.csv", "--out", tmp_path / "a.html")["table"]
    assert "smoothing 0.5, speed_multiplier 1.25" in row["model"] and row["laps"] == 2 and row["mean_speed_mps"] > 8.2
    assert (row["interventions_per_km"], row["autonomy_by_time"]) == pytest.approx(
        (driven["interventions_per_km"], driven["autonomy_share"])
    )
    assert len(list(Video(tmp_path / "a.mp4").frames())) == len((tmp_path / "a.csv").read_text().splitlines()) - 1


def test_the_expert_keeps_clear_of_traffic_that_others_hit(command):
    expert, straight = (
        command("drive", pilot, "--episodes", 2, *SHORT, "traffic=1") for pilot in ("expert", "straight")
    )
    assert (expert["success_rate"], expert["collisions"]) == (1, 0) and straight["collisions"] > 0


def test_another_simulator_plugs_in_by_its_id(command, refusal):
    class Bare(SyntheticRoad):
        def _observe(self):
            image, info = super()._observe()
            return image, {name: info[name] for name in ("speed", "success")}

    gymnasium.register("Bare-v0", lambda: Bare((36, 64), length=5))
    result = command("drive", "straight", "--env", "Bare-v0", "--episodes", 1)
    assert (result["success_rate"], result["lane_offset_m"]) == (1, None)
    assert "camera cannot be moved" in refusal("drive", "straight", "--env", "Bare-v0", "--camera-shift", 1)
    assert "no 'expert'" in refusal("drive", "expert", "--env", "Bare-v0")
    assert "RGB images" in refusal("drive", "straight", "--env", "Pendulum-v1")
    assert "cannot be opened" in refusal("drive", "straight", "--env", "Missing-v0")


def test_ppo_encodes_each_frame_once_continues_and_gives_an_ordinary_policy(tmp_path, monkeypatch, command):
    config = ppgeo.RlConfig(
        env_options=SHORT[1:], steps=192, rollout=96, batch_size=32, learning_rate=0.01, size="64x64"
    )
    encode = EncodedSimulators._features
    save = ppo._PpoTrainer._save
    encoded = []
    trainings = []

    def encode_and_record(simulators, frames):
        encoded.extend(frames)
        return encode(simulators, frames)

    def stopped_once(training):
        save(training)
        trainings.append(training)
        if len(trainings) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(ppo._PpoTrainer, "_save", stopped_once)
    with pytest.raises(KeyboardInterrupt):
        ppgeo.run_rl("random:small_cnn", tmp_path, config)
    monkeypatch.setattr(EncodedSimulators, "_features", encode_and_record)
    assert ppgeo.run_rl("random:small_cnn", tmp_path, config)["steps"] == 192 and 96 < len(encoded) < 115
    assert [json.loads(line)["step"] for line in (tmp_path / "policy/metrics.jsonl").read_text().splitlines()] == [
        96,
        192,
    ]
    with pytest.raises(ppgeo.UserError, match="steps was 192"):
        ppgeo.run_rl("random:small_cnn", tmp_path, replace(config, steps=500))
    agent = trainings[-1].ppo
    frames = encoded[:6]
    stack = torch.as_tensor(agent.env.venv._observe(frames[-4:])).flatten()
    command("export", tmp_path, "--out", tmp_path / "a.onnx")
    for runner in map(ppgeo.load_policy, (tmp_path, tmp_path / "a.onnx")):
        commands = [list(runner.act(frame).values()) for frame in frames][-1]
        np.testing.assert_allclose(commands, agent.predict(stack.numpy(), deterministic=True)[0], atol=0.02)
    # The simulator's steering is the policy's own, on the frame that it showed.
    command("drive", tmp_path / "a.onnx", "--episodes", 1, "--out", tmp_path / "a.csv", *SHORT)
    steering = np.genfromtxt(tmp_path / "a.csv", delimiter=",", skip_header=1, invalid_raise=False)[0, -1]
    runner.reset()
    first_frame, _ = SyntheticRoad((72, 128), length=100).reset(seed=1)
    assert steering != 0 and steering == pytest.approx(runner.act(first_frame)["steering"], rel=1e-5)
