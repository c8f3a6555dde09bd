"""A calibrated camera that looks 10 degrees down and 5 to the side: its centre is not the point of travel."""

import json
import shutil
from dataclasses import astuple, replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ppgeo
from ppgeo.core import serialization
from ppgeo.datasets.analysis.framed_footage import TrainingRecording, frame_footage
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.shards.clips import Clips
from ppgeo.datasets.shards.manifest import Manifest
from ppgeo.datasets.shards.reader import Shards
from ppgeo.datasets.synthetic.drive import SyntheticDrive
from ppgeo.depth.network import MAX_DEPTH, MIN_DEPTH
from ppgeo.depth.predict import DepthPredictor
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.framing import Box
from ppgeo.imaging.travel_point import TravelPoint
from ppgeo.ingestion.report import _sheet
from ppgeo.pretrain.initialise import Initialiser
from ppgeo.pretrain.losses.ground import GroundPrior
from ppgeo.pretrain.recipes import GUIDED
from ppgeo.pretrain.tasks.flips import random_flip
from tests.helpers import save_video

WIDTH = 256
HEIGHT = 144
LENS = np.array([[180, 0, 127.5], [0, 180, 71.5], [0, 0, 1]])
CALIBRATION = "180,180,127.5,71.5"
LEVEL_FROM_TILTED = cv2.Rodrigues(np.radians([0, 5.0, 0]))[0] @ cv2.Rodrigues(np.radians([-10.0, 0, 0]))[0]
FORWARDS = LEVEL_FROM_TILTED[2] / LEVEL_FROM_TILTED[2, 2]
TRAVEL = ((LENS @ FORWARDS)[:2] + 0.5) / (WIDTH, HEIGHT)


@pytest.fixture(scope="module")
def level():
    """A wider view with the same lens, from which the tilted one is cut."""
    return SyntheticDrive(seconds=8, size=(240, 340), focal=180 / 340)


def tilted(level, index):
    """RGB (H, W, 3), and depth in metres (H, W)."""
    image, depth = level.render(index)
    level_lens = np.array([[180, 0, level.camera.cx * 340 - 0.5], [0, 180, level.camera.cy * 240 - 0.5], [0, 0, 1]])
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    points = np.dstack([columns, rows, np.ones_like(rows)]) @ (level_lens @ LEVEL_FROM_TILTED @ np.linalg.inv(LENS)).T
    source = (points[..., :2] / points[..., 2:]).astype("f4")
    inverse_depth = cv2.remap(1 / depth, source, None, cv2.INTER_LINEAR) * points[..., 2]
    return cv2.remap(image, source, None, cv2.INTER_LINEAR), (1 / inverse_depth).astype("f4")


@pytest.fixture(scope="module")
def folder(level, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tilted")
    video = save_video(folder / "a.mp4", [tilted(level, index)[0] for index in range(len(level.times))])
    ppgeo.ingest(video, folder / "shards", ppgeo.IngestConfig(size="64x128", fps=10, camera=CALIBRATION))
    return folder


@pytest.fixture(scope="module")
def recording(folder):
    return Manifest.read(folder / "shards").recordings[0]


def disparity_of(depth):
    return (7 / torch.tensor(depth)[None, None] - 1 / MAX_DEPTH) / (1 / MIN_DEPTH - 1 / MAX_DEPTH)


def test_ingest_keeps_the_horizon_apart_from_the_centre(folder, recording):
    crop = recording.framing.crop
    assert astuple(recording.camera.uncropped(crop))[2:] == pytest.approx((0.5, 0.5))
    assert astuple(recording.travel.uncropped(crop)) == pytest.approx(TRAVEL, abs=0.015)
    top_frames = np.vsplit(_sheet(recording, folder / "shards"), 2)[0]
    yellow_row = (top_frames == (255, 220, 0)).all(2).sum(1).argmax()
    assert yellow_row / len(top_frames) == pytest.approx(TRAVEL[1], abs=0.02)


def true_motions(level):
    """Axis-angle rotations (N, 3) and translations (N, 3) of the tilted camera, as `current_from_next`."""
    mount = np.eye(4)
    mount[:3, :3] = LEVEL_FROM_TILTED
    poses = np.array([level.world_from_camera(index) @ mount for index in range(len(level.times))])
    steps = np.linalg.inv(poses[:-1]) @ poses[1:]
    return np.array([cv2.Rodrigues(step[:3, :3])[0][:, 0] for step in steps]), steps[:, :3, 3]


def test_all_frames_are_kept_and_their_motion_is_solved(level, folder, recording):
    assert recording.frames_kept == len(level.times)
    track_motion = recording.index(folder / "shards")["guide"][:-1]
    focal = recording.camera.fx
    rotations, _ = true_motions(level)
    assert np.abs(track_motion[:, :3] / (focal, focal, 1) + rotations).mean() < 1e-3
    assert np.median(track_motion[:, 3:], axis=0) / focal == pytest.approx(FORWARDS[:2], abs=0.02)


def test_odometry_travels_along_the_road(tmp_path, level, folder, run):
    ppgeo.predict_odometry(run, folder / "a.mp4", tmp_path / "a.csv", camera=CALIBRATION)
    motions = np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1)[:, 1:]
    assert np.abs(motions[:, :3] - true_motions(level)[0]).mean() < 1e-3
    assert np.median(motions[:, 3:5] / motions[:, 5:], axis=0) == pytest.approx(FORWARDS[:2], abs=0.02)


def test_the_true_depth_stands_on_the_road(level, folder, recording):
    batch = Clips(Shards(folder / "shards"), 2).read([0])
    batch["disparity"] = disparity_of(recording.framing.apply(tilted(level, 0)[1]))
    plain, flipped = (GroundPrior(each["disparity"], each) for each in (batch, random_flip(batch, 1.0)))
    assert plain.standing_loss() < 2e-3
    assert plain.road_log_inverse_depth() - plain.horizon_log_inverse_depth() > 1.5
    assert torch.equal(flipped.ahead, plain.ahead.flip(-1))


def test_a_model_knows_the_horizon_of_a_still_frame(tmp_path, level, recording):
    geometry, _ = Initialiser(ppgeo.PretrainConfig(init="random:resnet18"), [recording]).geometry(GUIDED)
    image, depth = tilted(level, 0)
    still = Video(save_video(tmp_path / "still.mp4", [image]))
    view = frame_footage(
        still,
        (64, 128),
        serialization.load(list[TrainingRecording], geometry.describe([recording])["recordings"], "model"),
    )
    assert astuple(view.travel.uncropped(view.framing.crop)) == pytest.approx(TRAVEL, abs=0.015)

    true = view.framing.apply(depth)
    oracle = torch.nn.Module()
    oracle.forward = lambda images: [disparity_of(true)]
    exact = replace(view, travel=TravelPoint(*TRAVEL).cropped(view.framing.crop))
    metres = DepthPredictor(oracle, exact, camera_height=1.5)(view.framing.apply(image)[None])[0]
    assert np.median(metres / true) == pytest.approx(1, abs=0.007)


def test_another_drive_is_recognised_by_its_point_of_travel(folder, recording):
    geometry, _ = Initialiser(ppgeo.PretrainConfig(init="random:resnet18"), [recording]).geometry(GUIDED)
    (known,) = geometry.describe([recording])["recordings"]
    view = frame_footage(
        Video(folder / "a.mp4"), (64, 128), [serialization.load(TrainingRecording, known | {"id": "another"}, "model")]
    )
    assert astuple(view.camera) == pytest.approx(astuple(recording.camera))


def test_an_interrupted_ingest_of_version_2_continues(tmp_path, folder, recording):
    shards = shutil.copytree(folder / "shards", tmp_path / "shards")
    (shards / "manifest.json").write_text(
        json.dumps({"format": "ppgeo-shards", "version": 2, "size": [64, 128], "fps": 10, "recordings": []})
    )
    record = recording.file(shards, "recording.json")
    content = json.loads(record.read_text())
    del content["travel"]
    record.write_text(json.dumps(content | {"version": 2}))
    ppgeo.ingest(folder / "a.mp4", shards, ppgeo.IngestConfig(size="64x128", fps=10, camera=CALIBRATION))
    assert Manifest.read(shards).recordings[0].travel == TravelPoint.at_centre(recording.camera)


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 0.4), st.floats(0, 0.4))
def test_a_crop_leaves_the_direction_of_travel_as_it_is(column, horizon, top, left):
    point = TravelPoint(column, horizon)
    camera = Camera(0.7, 1.2, 0.5, 0.45)
    box = Box(top, 0.9, left, 0.8)
    assert point.cropped(box).heading(camera.cropped(box)) == pytest.approx(point.heading(camera), abs=1e-9)
    assert astuple(point.cropped(box).uncropped(box)) == pytest.approx((column, horizon), abs=1e-9)
