"""WebDataset tars of videos, and other archives."""

import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st

import ppgeo
from ppgeo.core.errors import UserError
from ppgeo.datasets.discover import find_recordings, open_footage
from ppgeo.datasets.footage import archives
from ppgeo.datasets.shards.manifest import Manifest
from ppgeo.datasets.synthetic.drive import SyntheticDrive
from ppgeo.imaging.images import encode, save
from ppgeo.ingestion import folder as folder_module
from ppgeo.ingestion.sources import expand_patterns
from tests.helpers import save_video

THUMBNAIL = encode(np.zeros((8, 8, 3), np.uint8))


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """The bytes of six short videos."""
    path = tmp_path_factory.mktemp("clips") / "a.mp4"
    road = [frame.image for frame in SyntheticDrive(seconds=3.6).frames()]
    return [save_video(path, road[start : start + 6]).read_bytes() for start in range(0, 36, 6)]


def write_tars(folder, clips, per_tar, suffix=".tar"):
    folder.mkdir(exist_ok=True)
    with webdataset.ShardWriter(f"{folder}/clips-%03d{suffix}", maxcount=per_tar, verbose=0) as writer:
        for number, clip in enumerate(clips):
            extras = {"json": {"url": "x"}, "txt": "a road", "jpg": THUMBNAIL, "pyd": b"not a pickle"}
            writer.write({"__key__": f"{number:05}", "mp4": clip, **extras})
    return sorted(folder.iterdir())


def test_a_pattern_of_tars_is_ingested_and_can_be_extended(tmp_path, clips, command):
    tars = write_tars(tmp_path / "data", clips[:4], per_tar=2)
    options = ("--out", tmp_path / "shards", "--size", "64x128")
    assert command("ingest", tars[0], *options)["recordings"] == 2
    result = command("ingest", tmp_path / "data/clips-{000..001}.tar", *options)
    assert (result["recordings"], result["recordings_added"], result["skipped"]) == (4, 2, [])
    names = [recording.name for recording in Manifest.read(tmp_path / "shards").recordings]
    assert names == [f"{tars[number // 2]}/{number:05}.mp4" for number in range(4)]


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_a_folder_of_tars_gives_their_videos_and_no_thumbnails(tmp_path, clips, suffix):
    write_tars(tmp_path, clips, per_tar=6, suffix=suffix)
    assert [footage.path.read_bytes() for footage in find_recordings(tmp_path)] == clips


@pytest.mark.parametrize("kind", ["one dataset", "many datasets", "zips"])
def test_only_the_videos_being_read_are_on_disk(tmp_path, clips, monkeypatch, kind):
    paths = write_tars(tmp_path / "data", clips, per_tar=6 if kind == "one dataset" else 1)
    if kind == "zips":
        for path in paths:
            shutil.unpack_archive(path, path.with_suffix(""))
            next(path.with_suffix("").glob("*.jpg")).unlink()
        paths = [shutil.make_archive(path, "zip", path.with_suffix("")) for path in paths]
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    on_disk = []

    def count_and_fail(footage, *_):
        on_disk.append((footage.path.exists(), len(list(temporary.iterdir()))))
        raise UserError(f"{footage.name}: counted")

    monkeypatch.setattr(folder_module, "ingest_recording", count_and_fail)
    with pytest.raises(UserError, match=r"data/clips-000.*/00000.mp4: counted \(5 more"):
        ppgeo.ingest(paths, tmp_path / "shards", ppgeo.IngestConfig(workers=1))
    assert all(exists and count <= 3 for exists, count in on_disk)
    assert not list(temporary.iterdir())


def test_a_tar_that_is_cut_off_gives_its_whole_videos(tmp_path, clips):
    (tar,) = write_tars(tmp_path, clips[:3], per_tar=3)
    content = tar.read_bytes()
    tar.write_bytes(content[: content.index(clips[2]) + 100])
    first, second, error = find_recordings(tar)
    assert [first.path.read_bytes(), second.path.read_bytes()] == clips[:2]
    assert str(error) == f"{tar}: cannot be unpacked (unexpected end of data)"


def test_a_tar_with_other_footage_too_is_unpacked_whole(tmp_path, clips):
    for number in range(5):
        save(tmp_path / "mixed/frames" / f"{number}.jpg", np.zeros((8, 8, 3), np.uint8))
    (tmp_path / "mixed/a.mp4").write_bytes(clips[0])
    with tarfile.open(tmp_path / "mixed.tar", "w") as tar:
        tar.add(tmp_path / "mixed", ".")
    found = {
        Path(footage.name).name: len(list(footage.frames())) for footage in find_recordings(tmp_path / "mixed.tar")
    }
    assert found == {"a.mp4": 6, "frames": 5}


def test_a_large_video_is_not_held_in_memory(tmp_path, clips, monkeypatch):
    (tar,) = write_tars(tmp_path, clips[:1], per_tar=1)
    monkeypatch.setattr(archives, "MAX_SAMPLE_FILE_BYTES", len(clips[0]) - 1)
    monkeypatch.delattr(webdataset.tariterators, "tar_file_iterator")
    assert next(find_recordings(tar)).path.read_bytes() == clips[0]


def test_a_path_is_only_ever_a_local_file(tmp_path, clips, refusal, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tar,) = write_tars(tmp_path, clips[:1], per_tar=1)
    for source in ("pipe:touch ran.tar", "pipe:touch ran-{0..1}.tar", tar.as_uri()):
        assert "no such file" in refusal("ingest", source, "--out", "shards")
    assert open_footage(tar.rename("pipe:touch ran.tar")).path.read_bytes() == clips[0]
    assert not list(tmp_path.glob("ran*"))


def test_patterns_name_files_that_exist(tmp_path):
    for name in ("a-08.tar", "a-09.tar", "a-10.tar", "{x,y}.tar"):
        (tmp_path / name).touch()
    paths = expand_patterns([f"{tmp_path}/a-{{08..09}}.tar", tmp_path / "{x,y}.tar"])
    assert [path.name for path in paths] == ["a-08.tar", "a-09.tar", "{x,y}.tar"]
    with pytest.raises(UserError, match=r"a-11\.tar: no such file"):
        expand_patterns(tmp_path / "a-{08..12}.tar")
    with pytest.raises(UserError, match="over the limit"):
        expand_patterns(tmp_path / "a-{0..99999999999}.tar")


@given(st.lists(st.sampled_from(["{", "}", "..", ",", "0", "12", "-", "a", "\\", "{1..3}"]), max_size=10))
def test_any_pattern_of_missing_files_is_refused(parts):
    with pytest.raises(UserError, match="missing"):
        expand_patterns(f"missing-{''.join(parts)}.tar")
