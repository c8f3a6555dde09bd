"""An image's size is checked before its pixels are decoded."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from rosbags import rosbag1
from rosbags.typesys import Stores, get_typestore

from ppgeo.core.errors import UserError
from ppgeo.datasets.discover import find_recordings, open_footage
from ppgeo.datasets.footage.sequence import IMAGE_SUFFIXES, read_image
from ppgeo.datasets.ground_truth import find_depth_maps
from ppgeo.datasets.logs.find import read_drives
from ppgeo.imaging.images import encode, save

FRAME = np.full((16, 32, 3), 90, np.uint8)
TOO_LARGE = "is 20000x20000 pixels; the limit is 8192"


def huge_png():
    """A 16-bit PNG that claims 20000x20000 pixels. Decoded, it would only be found damaged."""
    data = bytearray(encode(np.zeros((4, 4), np.uint16), ".png"))
    data[16:24] = struct.pack(">II", 20000, 20000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize("suffix", sorted(IMAGE_SUFFIXES))
def test_every_format_is_read_or_refused_by_its_header(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"a{suffix}"
    pixels = FRAME[..., 0] if suffix == ".pgm" else FRAME
    save(path, pixels)
    assert read_image(path).shape == FRAME.shape
    save(path, np.repeat(pixels, 300, axis=1))
    monkeypatch.setattr(cv2, "imdecode", lambda *_: pytest.fail("it was decoded"))
    with pytest.raises(UserError, match=f"a{suffix}: is 9600x16 pixels"):
        read_image(path)


def test_a_later_frame(tmp_path):
    save(tmp_path / "0.png", FRAME)
    (tmp_path / "1.png").write_bytes(huge_png())
    with pytest.raises(UserError, match=f"1.png: {TOO_LARGE}"):
        list(open_footage(tmp_path).frames())


def test_depth_maps_of_a_log_and_of_ground_truth(tmp_path):
    save(tmp_path / "images/0.jpg", FRAME)
    (tmp_path / "depth").mkdir()
    (tmp_path / "depth/0.png").write_bytes(huge_png())
    (tmp_path / "a.csv").write_text("time,image,depth,steering\n0,images/0.jpg,depth/0.png,0.5")
    assert len(list(find_recordings(tmp_path))) == 1
    with pytest.raises(UserError, match=f"0.png: {TOO_LARGE}"):
        read_drives(tmp_path, for_training=False)[0].follow_depth()
    (truth,) = find_depth_maps(tmp_path)
    with pytest.raises(UserError, match=f"0.png: {TOO_LARGE}"):
        truth.read(truth.pairs[0][1])


def test_a_bag(tmp_path):
    store = get_typestore(Stores.ROS1_NOETIC)
    header = store.types["std_msgs/msg/Header"](0, store.types["builtin_interfaces/msg/Time"](0, 0), "")
    image = store.types["sensor_msgs/msg/CompressedImage"](header, "png", np.frombuffer(huge_png(), np.uint8))
    with rosbag1.Writer(tmp_path / "a.bag") as writer:
        camera = writer.add_connection("/cam", image.__msgtype__, typestore=store)
        writer.write(camera, 10**9, store.serialize_ros1(image, image.__msgtype__))
    with pytest.raises(UserError, match=f"a.bag:/cam: {TOO_LARGE}"):
        list(open_footage(tmp_path / "a.bag").frames())
