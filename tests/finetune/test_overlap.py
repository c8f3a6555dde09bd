"""Footage is recognised by its frames, whatever file it comes in."""

import json

import cv2
import numpy as np
import pytest

import ppgeo
from ppgeo.datasets.shards.manifest import Manifest
from ppgeo.imaging.images import save
from tests.helpers import encode_video, save_video

STUDY = ("--size", "64x64", "--epochs", 1, "--seeds", 1, "--label-fraction", 1, "--baselines", "random")
SMALL = ("--size", "64x64")


def write_log(path, images, **options):
    encode_video(path, images, **options)
    rows = (f"{number / 10},{np.sin(number / 9)}\n" for number in range(len(images)))
    path.with_suffix(".csv").write_text("time,steering\n" + "".join(rows))
    return path


@pytest.fixture(scope="module")
def other_lap(drive):
    """The same road again, a little to the right and out of step."""
    places = (drive.road.place(time * drive.speed + 0.3, offset=0.15) for time in drive.times)
    return [drive.road.render(*place, drive.camera, drive.size)[0] for place in places]


@pytest.mark.slow
def test_evaluate_knows_copies_of_the_training_log_from_another_lap(tmp_path, policy, pictures, other_lap, command):
    smaller = [cv2.resize(picture, (192, 108), interpolation=cv2.INTER_AREA) for picture in pictures[33:83]]
    logs = {"trimmed": smaller, "grown": other_lap[:20] + pictures, "lap": other_lap}
    seen = {
        name: command("evaluate", policy, write_log(tmp_path / f"{name}.mkv", images))["seen_in_training"]
        for name, images in logs.items()
    }
    assert seen == {"trimmed": True, "grown": True, "lap": False}


def test_compare_refuses_a_test_that_is_a_copy(tmp_path, video, pictures, refusal):
    copy = write_log(tmp_path / "copy.mkv", pictures[50:])
    call = ("compare", video, "--encoder", "random:small_cnn", "--out", tmp_path / "study", *STUDY)
    assert "copy.mkv: its footage is among the training logs" in refusal(*call, "--test", copy)


def test_compare_states_which_encoder_was_pretrained_on_the_test(tmp_path, run, clip, pictures, other_lap, command):
    encoder = tmp_path / "encoder.safetensors"
    ppgeo.export(run, encoder)
    for name, images, expected in (("copy", pictures[20:80], [str(encoder)]), ("lap", other_lap[20:80], [])):
        test = write_log(tmp_path / f"{name}.mkv", images)
        result = command("compare", clip, "--encoder", encoder, "--out", tmp_path / name, "--test", test, *STUDY)
        assert result["pretrained_on_test_footage"] == expected
        assert ("Pretrained on the test footage" in (tmp_path / name / "report.html").read_text()) == bool(expected)


def test_a_copy_among_the_logs_is_trained_on_once(tmp_path, video, pictures, command):
    copy = write_log(tmp_path / "copy.mkv", pictures[100:])
    options = ("--encoder", "random:small_cnn", "--epochs", 1, "--positive", "left", *SMALL)
    alone = command("finetune", video, "--out", tmp_path / "alone", *options)
    both = command("finetune", copy, video, "--out", tmp_path / "both", *options)
    assert both["training_frames"] == alone["training_frames"]


def write_tub(folder, images):
    records = [
        {"_index": number, "_timestamp_ms": 100 * number, "cam/image_array": f"{number}.jpg", "user/angle": number % 3}
        for number in range(len(images))
    ]
    for record, image in zip(records, images, strict=True):
        save(folder / "images" / record["cam/image_array"], image)
    (folder / "catalog_0.catalog").write_text("\n".join(map(json.dumps, records)))
    return folder


@pytest.mark.parametrize("write", [lambda folder, images: save_video(folder / "a.mp4", images), write_tub])
def test_a_source_that_has_grown_replaces_its_earlier_version(tmp_path, pictures, command, write):
    for count in (60, 120):
        result = command("ingest", write(tmp_path / "source", pictures[:count]), "--out", tmp_path / "shards", *SMALL)
    assert result["recordings"] == 1 and 100 < result["frames_kept"] <= 120
    assert len(list(tmp_path.glob("shards/*.tar"))) == len(list(tmp_path.glob("shards/recordings/*"))) == 1


def test_other_footage_under_the_same_name_is_added_and_a_copy_is_not(tmp_path, pictures, other_lap, command):
    for images in (pictures[:60], other_lap[:60]):
        command("ingest", save_video(tmp_path / "card.mp4", images), "--out", tmp_path / "shards", *SMALL)
    before = Manifest.read(tmp_path / "shards")
    result = command(
        "ingest", encode_video(tmp_path / "copy.mkv", pictures[10:50]), "--out", tmp_path / "shards", *SMALL
    )
    assert len(before.recordings) == 2 and Manifest.read(tmp_path / "shards") == before
    assert "copy.mkv: its footage is already there" in result["skipped"][0]


def test_shards_without_signatures_are_compared_by_their_pictures(tmp_path, pictures, command):
    source = save_video(tmp_path / "a.mp4", pictures[:60])
    command("ingest", source, "--out", tmp_path / "shards", *SMALL)
    manifest = json.loads((tmp_path / "shards/manifest.json").read_text())
    del manifest["recordings"][0]["footage_samples"]
    (tmp_path / "shards/manifest.json").write_text(json.dumps(manifest))
    next(tmp_path.glob("shards/recordings/*/signatures.npy")).unlink()
    assert (
        command("ingest", save_video(source, pictures[:120]), "--out", tmp_path / "shards", *SMALL)["recordings"] == 1
    )
