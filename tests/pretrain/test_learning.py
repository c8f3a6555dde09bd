"""Short runs on the generated drive, from random weights, that fail if a stage stops learning."""

import shutil

import numpy as np
import pytest
import torch

import ppgeo
from ppgeo.core import serialization
from ppgeo.core.hardware import to_float
from ppgeo.datasets.shards.manifest import Manifest
from ppgeo.datasets.synthetic.drive import SyntheticDrive
from ppgeo.encoders.weights import read_model
from ppgeo.pretrain.health import find_teacher_faults

SMALL_ENCODER = "random:test_resnet"
LABEL_STRIDE = 8
RIDGE_PENALTY = 10


@pytest.fixture(scope="module")
def stage_1(shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stage_1")
    config = ppgeo.PretrainConfig("geometry", init="random:resnet18", steps=60, batch_size=4)
    ppgeo.run_pretraining(shards, folder, config)
    return folder


@pytest.fixture(scope="module")
def stage_2(stage_1, shards, tmp_path_factory):
    folder = shutil.copytree(stage_1, tmp_path_factory.mktemp("stage_2") / "run")
    config = ppgeo.PretrainConfig("motion", init=SMALL_ENCODER, steps=120, batch_size=8, learning_rate=3e-3)
    ppgeo.run_pretraining(shards, folder, config)
    return folder


def test_stage_1_learns_the_road(stage_1):
    best = read_model(stage_1, "geometry").description["validation"]
    assert best["photometric_ratio"] < 0.6
    assert not find_teacher_faults(best)


def test_a_teacher_that_follows_its_tracks_is_not_refused_for_its_pose_network(tmp_path, stage_1, shards):
    model = read_model(stage_1, "geometry")
    blind = model.tensors | {"pose.head.layers.6.weight": torch.zeros(6, 256, 1, 1)}
    serialization.write_tensors(tmp_path / "a.safetensors", "model", model.description | {"earlier_steps": 5000}, blind)
    config = ppgeo.PretrainConfig("motion", encoder="small_cnn", init=str(tmp_path / "a.safetensors"), steps=1)
    assert ppgeo.run_pretraining(shards, tmp_path / "run", config)["motion"]["steps"] == 1


def test_stage_2_learns_to_foresee_turns(stage_2):
    best = read_model(stage_2, "motion").description["validation"]
    assert best["yaw_correlation"] > 0.8
    assert 0.5 < best["yaw_slope"] < 1.5
    assert best["photometric_ratio"] < 0.6


def test_pretraining_beats_a_random_encoder_on_an_unseen_road(stage_2, shards, drive, pictures):
    framing = Manifest.read(shards).recordings[0].framing
    unseen = SyntheticDrive(seconds=8, seed=1)
    unseen_pictures = [frame.image for frame in unseen.frames()]
    labels = drive.steering[::LABEL_STRIDE]

    def features(encoder, images):
        inputs = to_float(torch.from_numpy(np.stack([framing.apply(image) for image in images])))
        with torch.no_grad():
            return encoder(inputs).mean((2, 3)).double().numpy()

    def steering_rmse(encoder):
        """Of a ridge regression from 20 labelled frames."""
        known = features(encoder, pictures[::LABEL_STRIDE])
        mean = known.mean(axis=0)
        scale = known.std(axis=0).mean()
        known = (known - mean) / scale
        weights = np.linalg.solve(known.T @ known + RIDGE_PENALTY * np.eye(encoder.width), known.T @ labels)
        predicted = (features(encoder, unseen_pictures) - mean) / scale @ weights + labels.mean()
        return np.sqrt(np.mean((predicted - unseen.steering) ** 2))

    torch.manual_seed(0)
    random_rmse = np.mean([steering_rmse(ppgeo.load_encoder(SMALL_ENCODER)) for _ in range(5)])
    assert steering_rmse(ppgeo.load_encoder(stage_2)) < 0.7 * min(random_rmse, unseen.steering.std())
