import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import webdataset

import ppgeo
from ppgeo.datasets.shards.clips import Clips
from ppgeo.datasets.shards.manifest import Manifest
from ppgeo.datasets.shards.reader import Shards
from ppgeo.datasets.synthetic.drive import SyntheticDrive
from ppgeo.ingestion import folder as folder_module
from tests.helpers import difference, save_video

SMALL = ppgeo.IngestConfig(size="64x128")


def ingested(tmp_path, images, config=SMALL, fps=10):
    ppgeo.ingest(save_video(tmp_path / "a.mp4", images, fps), tmp_path / "shards", config)
    return Shards(tmp_path / "shards")


def index_of(shards):
    return shards.recordings[0].index(Path(shards.name))


def with_noise(images):
    random = np.random.default_rng(0)
    return [np.clip(image + random.normal(0, 4, image.shape), 0, 255).astype(np.uint8) for image in images]


def test_plain_webdataset_reads_what_we_read(shards):
    ours = Shards(shards)
    samples = list(webdataset.WebDataset(list(map(str, shards.glob("*.tar"))), shardshuffle=False).decode("rgb8"))
    assert len(samples) == len(index_of(ours))
    batch = Clips(ours, 2).read([7])
    assert difference(samples[7]["jpg"], batch["frames"][0, 0].numpy()) < 1
    np.testing.assert_array_equal(samples[7]["tracks.npy"], batch["tracks"][0, 0])
    assert samples[7]["json"]["time"] == index_of(ours)["time"][7]


def test_a_clean_drive_is_kept_unmasked_with_its_horizon_found(shards, drive):
    ours = Shards(shards)
    (recording,) = ours.recordings
    assert sum(recording.frames_dropped.values()) < 0.05 * recording.frames_kept
    assert Clips(ours, 2).read([0])["mask"].all()
    assert recording.camera.uncropped(recording.framing.crop).cy == pytest.approx(drive.camera.cy, abs=0.015)


def test_the_solved_yaw_adds_up_to_the_true_turn(tmp_path, drive, pictures):
    height, width = drive.size
    camera = f"{drive.camera.fx * width},{drive.camera.fy * height},{width / 2 - 0.5},{0.45 * height - 0.5}"
    index = index_of(ingested(tmp_path, pictures, ppgeo.IngestConfig(size="64x128", fps=10, camera=camera)))
    heading = np.array([np.arctan2(*drive.world_from_camera(i)[::2, 2]) for i in range(len(pictures))])
    solved = heading[0] - np.cumsum(index["guide"][:-1, 1]) / drive.camera.fx
    assert np.ptp(heading) > np.pi / 2
    assert np.ptp(solved) == pytest.approx(np.ptp(heading), rel=0.05)


def test_validation_lies_behind_a_gap(shards):
    ours = Shards(shards)
    sides = [Clips(ours, 5, side) for side in (False, True)]
    training, validation = (index_of(ours)["time"][clips.read(range(len(clips)))["frame"].numpy()] for clips in sides)
    assert validation.min() - training.max() >= 2


def test_a_splice_keeps_only_the_driving(tmp_path, pictures):
    other = [frame.image for frame in SyntheticDrive(seconds=4, seed=3).frames()]
    wide = cv2.resize(pictures[150], (512, 288))
    sections = [
        (True, pictures[:40]),
        (False, with_noise([pictures[39]] * 30)),
        (True, pictures[40:80]),
        (False, [np.zeros_like(pictures[0])] * 20),
        (True, other),
        (True, pictures[100:140]),
        (False, [wide[60:204, 8 * n : 8 * n + 256] for n in range(30)]),
        (False, [pictures[10]] * 20),
    ]
    good = np.concatenate([[is_good] * len(images) for is_good, images in sections])
    section = np.concatenate([[number] * len(images) for number, (_, images) in enumerate(sections)])
    config = ppgeo.IngestConfig(size="64x128", fps=10)
    ours = ingested(tmp_path, [image for _, images in sections for image in images], config)
    kept = np.round(index_of(ours)["time"] * 10).astype(int)
    assert good[kept].sum() >= 0.9 * good.sum()
    assert (~good[kept]).sum() <= 0.05 * (~good).sum()
    for span in np.unique(index_of(ours)["span"]):
        assert len({number for number in section[kept[index_of(ours)["span"] == span]] if number != 1}) == 1
    assert {"parked", "blank", "panning"} <= ours.recordings[0].frames_dropped.keys()


def test_bars_are_cut_and_the_bonnet_and_timestamp_masked(tmp_path, pictures):
    def dirty(number, image):
        image = image.copy()
        cv2.ellipse(image, (128, 150), (110, 32), 0, 0, 360, (150, 30, 30), -1)
        cv2.putText(image, f"12:30:{number // 10:02}", (160, 38), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 2)
        return np.pad(image, ((0, 0), (16, 16), (0, 0)))

    ours = ingested(tmp_path, [dirty(*numbered) for numbered in enumerate(pictures)])
    framing = ours.recordings[0].framing
    batch = Clips(ours, 2).read(range(50))
    assert (framing.crop.left, framing.crop.right) == pytest.approx((16 / 288, 272 / 288), abs=0.01)
    mask = framing.restore(batch["mask"][0].float().numpy(), framing.frame_size)
    assert np.nanmax(mask[124:, 90:200]) == 0
    assert np.nanmean(mask[30:38, 176:232]) < 0.05
    assert np.nanmin(mask[50:105]) == 1
    x, y = (batch["tracks"][..., :2].reshape(-1, 2).nan_to_num(0.5) * torch.tensor([128, 64])).long().T
    assert batch["mask"][0, y, x].float().mean() > 0.995


def test_a_slow_vehicle_gets_a_longer_gap(tmp_path, shards):
    slow = ingested(tmp_path, [frame.image for frame in SyntheticDrive(seconds=12, speed=1.5).frames()])
    assert slow.recordings[0].gap >= 2.9 * Shards(shards).recordings[0].gap


def test_repeated_frames_are_dropped(tmp_path, pictures):
    ours = ingested(tmp_path, [image for image in pictures[:60:2] for _ in range(2)])
    assert ours.recordings[0].frames_dropped["duplicate"] >= 28
    assert ours.recordings[0].frames_kept >= 28


def test_a_rear_camera_is_stored_as_driving_forwards(tmp_path, pictures):
    ours = ingested(tmp_path, pictures[60::-1])
    assert ours.recordings[0].backwards and index_of(ours)["time"][0] > index_of(ours)["time"][1]
    assert len(index_of(ours)) > 55


def test_static_footage_is_refused(tmp_path, pictures, refusal):
    path = save_video(tmp_path / "still.mp4", with_noise([pictures[0]] * 30))
    assert "still.mp4: shows no driving" in refusal("ingest", path, "--out", tmp_path / "shards")
    assert not (tmp_path / "shards").exists()


def test_recordings_are_added_and_a_broken_one_is_reported(tmp_path, shards, video, clip, command):
    folder = shutil.copytree(shards, tmp_path / "shards")
    before = {path: path.stat().st_mtime_ns for path in folder.glob("*.tar")}
    broken = tmp_path / "<b>broken.mp4"
    broken.write_text("no video")
    result = command("ingest", video, broken, clip, "--out", folder, "--size", "64x128")
    assert (result["recordings"], result["recordings_added"], len(result["skipped"])) == (2, 1, 1)
    assert all(path.stat().st_mtime_ns == time for path, time in before.items())
    assert Manifest.read(folder).recordings[0] == Manifest.read(shards).recordings[0]
    assert "&lt;b&gt;broken.mp4" in (folder / "report.html").read_text()


def test_an_interrupted_ingest_continues(tmp_path, video, clip, monkeypatch):
    real = folder_module.ingest_recording
    read = []

    def once_interrupted(footage, *arguments):
        read.append(footage.path)
        if len(read) == 2:
            raise KeyboardInterrupt
        return real(footage, *arguments)

    monkeypatch.setattr(folder_module, "ingest_recording", once_interrupted)
    config = ppgeo.IngestConfig(size="64x128", workers=1)
    with pytest.raises(KeyboardInterrupt):
        ppgeo.ingest([clip, video], tmp_path, config)
    assert ppgeo.ingest([clip, video], tmp_path, config)["recordings"] == 2
    assert read == [clip, video, video]


def test_old_shards_outlive_a_failed_replacement(tmp_path, shards, clip, command, refusal):
    folder = shutil.copytree(shards, tmp_path / "shards")
    (tmp_path / "a.mp4").write_text("no video")
    refusal("ingest", tmp_path / "a.mp4", "--out", folder, "--overwrite")
    assert "--size 64x128" in refusal("ingest", clip, "--out", folder)
    assert Shards(folder).fingerprint() == Shards(shards).fingerprint()
    assert command("ingest", clip, "--out", folder, "--overwrite")["recordings"] == 1
    assert Shards(folder).manifest.size == (160, 320) and len(list(folder.glob("*.tar"))) == 1


def test_many_recordings_are_split_whole(tmp_path, pictures):
    for number in range(8):
        save_video(tmp_path / "videos" / f"{number}.mp4", pictures[20 * number : 20 * number + 20])
    ppgeo.ingest(tmp_path / "videos", tmp_path / "shards", SMALL)
    splits = [(r.train_until, r.validate_from) for r in Manifest.read(tmp_path / "shards").recordings]
    assert set(splits) == {(None, None), (0, 0)} and splits.count((0, 0)) <= 2


def test_newer_shards_are_refused(tmp_path, shards, refusal):
    folder = shutil.copytree(shards, tmp_path / "shards")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"version": 99}))
    assert "upgrade ppgeo" in refusal("pretrain", folder, "--out", tmp_path / "run")
