"""Footage that needs more than decoding: zooms, holes, proxies, unknown rates and known cameras."""

import shutil
from dataclasses import astuple, replace

import cv2
import numpy as np
import pytest

from ppgeo.core.errors import UserError
from ppgeo.datasets.analysis.framed_footage import TrainingRecording, frame_footage
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.shards.manifest import Manifest
from ppgeo.datasets.synthetic.drive import SyntheticDrive
from ppgeo.imaging.camera import Camera
from ppgeo.imaging.images import encode, resize, save
from ppgeo.ingestion.sources import collect_sources
from tests.helpers import save_video

STATED = Camera(0.7, 1.2, 0.51, 0.48)


@pytest.fixture(scope="module")
def road():
    return [frame.image for frame in SyntheticDrive(seconds=3).frames()]


@pytest.fixture
def ingest(tmp_path, command):
    def call(*arguments):
        result = command("ingest", *arguments, "--out", tmp_path / "shards", "--size", "64x128")
        return result, Manifest.read(tmp_path / "shards").recordings

    return call


@pytest.mark.parametrize(("factor", "centre"), [(1.02, (128, 72)), (0.98, (90, 60))])
def test_a_zoom_is_not_driving(tmp_path, road, refusal, factor, centre):
    zooms = factor ** np.arange(20)
    matrices = [cv2.getRotationMatrix2D(centre, 0, zoom) for zoom in zooms / zooms.min()]
    path = save_video(tmp_path / "a.mp4", [cv2.warpAffine(road[0], matrix, (256, 144)) for matrix in matrices])
    line = refusal("ingest", path, "--out", tmp_path / "shards")
    assert "shows no driving" in line and "20 zooming" in line


@pytest.mark.parametrize("options", [(), ("--fps", 5)])
def test_no_clip_takes_a_hole_for_one_step(tmp_path, road, ingest, options):
    for number, image in enumerate(road):
        if number != 15:
            save(tmp_path / "frames" / f"{4200 + 5 * number:06}.jpg", image)
    _, (recording,) = ingest(tmp_path / "frames", *options)
    index = recording.index(tmp_path / "shards")
    steps_in_spans = np.diff(index["time"])[np.diff(index["span"]) == 0]
    assert steps_in_spans == pytest.approx(recording.gap)
    assert index["time"].min() < 1 and index["time"].max() > 2.5


def test_an_assumed_rate_is_stated(tmp_path, road, ingest, command):
    path = tmp_path / "drive.mjpeg"
    path.write_bytes(b"".join(map(encode, road[:12])))
    result, _ = ingest(path)
    assert (result["frames_kept"], result["assumed_fps"]) == (12, {str(path): 10})
    assert f"No frame rate is stated by {path}, so 10 fps was assumed." in command.summary


@pytest.mark.parametrize(
    ("proxy", "original"),
    [
        ("GL010042.LRV", "GX010042.MP4"),
        ("gl020042.lrv", "gh020042.mp4"),
        ("GOPR0042.LRV", "GOPR0042.MP4"),
        ("GX010042.THM", "GX010042.MP4"),
        ("DJI_0042.LRF", "DJI_0042.MP4"),
        ("LRV_20240501_120000_01_042.lrv", "VID_20240501_120000_00_042.mp4"),
    ],
)
def test_a_proxy_is_skipped_only_beside_its_video(tmp_path, proxy, original):
    def found(*names):
        for name in names:
            (tmp_path / name).touch()
        return [footage.path.name for footage in collect_sources([tmp_path / name for name in names], None).footage]

    assert found(proxy, original) == [original]
    assert found(proxy, "GX030042.MP4") == [proxy, "GX030042.MP4"]


@pytest.mark.parametrize("proxy", ["GL010042.LRV", "C0042S03.MP4"])
def test_a_video_wins_over_its_small_copy(tmp_path, road, ingest, proxy):
    small = save_video(tmp_path / "small.mp4", [resize(image, (108, 192)) for image in road[:20]])
    original = save_video(tmp_path / "GX010042.MP4", road[:20])
    result, (recording,) = ingest(shutil.move(small, tmp_path / proxy), original)
    assert recording.name == str(original)
    assert result["skipped"] == [f"{tmp_path / proxy}: its footage is already there, in {original}"]


def test_a_camera_for_another_size_is_refused(tmp_path, road, refusal):
    path = save_video(tmp_path / "a.mp4", road[:6])
    line = refusal("ingest", path, "--out", tmp_path / "shards", "--camera", "100,100,64,36")
    assert "--camera" in line and "256x144" in line
    with pytest.raises(UserError, match="256x144"):
        frame_footage(Video(path), (64, 128), [], camera="300,300,192,108")


@pytest.mark.parametrize(
    ("options", "fx", "source"),
    [((), STATED.fx, "from the calibration in the recording"), (("--camera", "128,128,128,72"), 0.5, "from --camera")],
)
def test_ingest_uses_the_stated_camera_unless_one_is_given(tmp_path, road, ingest, monkeypatch, options, fx, source):
    monkeypatch.setattr(Video, "stated_camera", lambda _: STATED)
    _, (recording,) = ingest(save_video(tmp_path / "a.mp4", road[:10]), *options)
    assert recording.camera.uncropped(recording.framing.crop).fx == pytest.approx(fx)
    assert f"({source})" in (tmp_path / "shards/report.html").read_text()


def test_a_stated_camera_yields_only_to_that_of_the_same_recording_in_training(tmp_path, road, monkeypatch):
    video = Video(save_video(tmp_path / "a.mp4", road[:8]))
    view = frame_footage(video, (64, 128), [])
    trained = TrainingRecording(video.fingerprint(), view.framing, view.camera, view.travel, view.gap, False)
    monkeypatch.setattr(Video, "stated_camera", lambda _: STATED)
    other = frame_footage(video, (64, 128), [replace(trained, id="another")])
    assert astuple(other.camera.uncropped(other.framing.crop)) == pytest.approx(astuple(STATED))
    assert astuple(frame_footage(video, (64, 128), [trained]).camera) == pytest.approx(astuple(view.camera))
