"""Bags that are compressed, cut off or never closed, and which files count as the bag."""

import re
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppgeo.core.errors import UserError
from ppgeo.datasets.footage.ros.bag import open_bag
from ppgeo.datasets.logs.find import read_drives
from tests.datasets.ros.bags import assert_ramp, frames, images_of, ramp, serialised, steering_of, write_bag
from tests.helpers import save_video

DRIVE = frames(40) + ramp(40)
FILES = {
    "ros1": ("a.bag", None, True),
    "ros1 lz4": ("a.bag", "LZ4", True),
    "ros1 bz2": ("a.bag", "BZ2", True),
    "mcap": ("a.mcap", None, False),
    "mcap zstd": ("a.mcap", "ZSTD", False),
    "mcap lz4": ("a.mcap", "LZ4", False),
    "ros1 in mcap": ("a.mcap", "ZSTD", True),
}


def write(folder, kind):
    name, compression, is_ros1 = FILES[kind]
    return write_bag(folder / name, DRIVE, compression, is_ros1=is_ros1)


def cut(path, fraction):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction)])


def assert_starts_the_drive(path, min_frames):
    steering = steering_of(path)
    assert min_frames <= len(steering) < 40
    assert_ramp(steering[:-1], len(steering) - 1)


@pytest.mark.parametrize("kind", FILES)
def test_a_file_that_was_cut_off(tmp_path, kind, caplog):
    path = write(tmp_path, kind)
    assert_ramp(steering_of(path), 40)
    assert not caplog.records
    cut(path, 0.6)
    before = path.read_bytes()
    assert_starts_the_drive(path, 12)
    assert caplog.text.count(f"{path}: has no usable index") == 1
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    return {kind: write(tmp_path_factory.mktemp("whole"), kind) for kind in FILES}


@settings(max_examples=50, derandomize=True, deadline=None)
@given(kind=st.sampled_from(list(FILES)), fraction=st.floats(0, 0.999))
def test_a_cut_anywhere_gives_the_first_commands_or_an_error(whole_files, tmp_path_factory, kind, fraction):
    path = tmp_path_factory.mktemp("cut") / whole_files[kind].name
    whole_files[kind].copy(path)
    cut(path, fraction)
    try:
        with open_bag(path) as bag:
            steering = [message.content.angular.z for message in bag.messages("/cmd_vel")]
    except UserError as error:
        assert fraction < 0.5
        assert str(error).startswith(f"{path}: is not a readable bag")
    else:
        assert_ramp(steering, len(steering))


@pytest.mark.parametrize("name", ["a.bag", "a.mcap"])
def test_the_whole_messages_of_half_a_chunk_are_kept(tmp_path, name):
    path = write_bag(tmp_path / name, DRIVE, chunk_bytes=1 << 20)
    frame_25 = list(serialised(frames(26), name == "a.bag"))[-1][-1]
    data = path.read_bytes()
    path.write_bytes(data[: data.index(frame_25) + 20])
    assert_ramp(steering_of(path), 25)


@pytest.mark.parametrize("padding", [b"", bytes(5000)])
def test_a_ros1_bag_that_was_never_closed(tmp_path, padding):
    closed = write_bag(tmp_path / "a.bag", DRIVE, chunk_bytes=1 << 20)
    data = bytearray(closed.read_bytes())
    closed.unlink()
    # The recorder fills in the index's position and the chunk's two sizes only when it closes them.
    struct.pack_into("<Q", data, data.index(b"index_pos=") + 10, 0)
    struct.pack_into("<II", data, re.search(b"\t\0\0\0size=", data).end(), 0, 0)
    frame_25 = list(serialised(frames(26), True))[-1][-1]
    path = tmp_path / "a.bag.active"
    path.write_bytes(data[: data.index(frame_25) + 20] + padding)
    for named in (path, tmp_path):
        assert len(images_of(named)) == 25
        assert_ramp(steering_of(named), 25)


@pytest.mark.parametrize("name", ["sqlite", "mcap"])
def test_file_compression(tmp_path, name):
    folder = write_bag(tmp_path / name, DRIVE, "FILE")
    (file,) = folder.glob("*.zstd")
    for named in (tmp_path, folder, file):
        assert len(images_of(named)) == 40
        assert_ramp(steering_of(named), 40)


def test_a_ros2_folder_whose_file_was_cut_off(tmp_path):
    folder = write_bag(tmp_path / "mcap", DRIVE)
    cut(next(folder.glob("*.mcap")), 0.5)
    assert_starts_the_drive(folder, 12)


@pytest.mark.parametrize("name", ["sqlite", "mcap"])
def test_a_ros2_folder_with_empty_metadata(tmp_path, name):
    folder = write_bag(tmp_path / name, DRIVE)
    (folder / "metadata.yaml").write_text("")
    assert_ramp(steering_of(folder), 40)


@pytest.mark.parametrize("name", ["a.bag", "a.bag.active", "a.mcap", "a.db3", "a.db3.zstd"])
def test_a_file_that_is_no_bag(tmp_path, name):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(500))
    with pytest.raises(UserError, match=f"{name}: is not a readable bag"):
        read_drives(tmp_path / name)


def test_only_the_named_log_is_read(tmp_path):
    write_bag(tmp_path / "x.bag", frames(5) + ramp(5))
    write_bag(tmp_path / "x.mcap", frames(7) + ramp(7))
    write_bag(tmp_path / "y.bag", frames(9) + ramp(9))
    save_video(tmp_path / "y.mp4", [np.zeros((16, 32, 3), np.uint8)] * 3)
    (tmp_path / "y.csv").write_text("time,steering\n0,0\n0.1,1\n0.2,2")
    for name, count in {"x.bag": 5, "x.mcap": 7, "y.csv": 3, "y.bag": 9}.items():
        assert [len(drive.times) for drive in read_drives(tmp_path / name)] == [count]
