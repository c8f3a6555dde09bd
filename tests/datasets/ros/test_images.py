"""The encodings of camera and depth images, and which topics are one camera."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppgeo.core.errors import UserError
from ppgeo.datasets.discover import find_recordings, open_footage
from ppgeo.datasets.footage.ros.images import ImageDecoder
from ppgeo.imaging.images import encode
from tests.datasets.ros.bags import (
    assert_ramp,
    build,
    compressed,
    entry,
    frame,
    frames,
    images_of,
    numbered,
    ramp,
    raw,
    read_drive,
    stamp_fields,
    steering_of,
    typestore,
    write_bag,
)
from tests.helpers import difference

HEIGHT = 16
WIDTH = 32
PICTURE = (np.array([180, 90, 30]) + np.arange(WIDTH)[:, None] + np.arange(HEIGHT)[:, None, None]).astype(np.uint8)
GRAY = PICTURE[..., 0]
DEEP = PICTURE.astype(np.uint16)


def mosaic(pattern):
    channels = np.array(["rgb".index(colour) for colour in pattern]).reshape(2, 2)
    return np.take_along_axis(PICTURE, np.tile(channels, (HEIGHT // 2, WIDTH // 2))[..., None], 2)[..., 0]


def semi_planar(order, padding=0):
    planes = cv2.cvtColor(PICTURE, cv2.COLOR_RGB2YUV_I420)
    colour = planes[HEIGHT:].reshape(2, -1)[order].T.reshape(HEIGHT // 2, WIDTH)
    return np.pad(np.vstack([planes[:HEIGHT], colour]), ((0, 0), (0, padding)))


RAW_IMAGES = [
    ("yuyv", cv2.cvtColor(PICTURE, cv2.COLOR_RGB2YUV_YUY2), {}),
    ("UYVY", cv2.cvtColor(PICTURE, cv2.COLOR_RGB2YUV_UYVY), {}),
    ("nv12", semi_planar([0, 1]), {"height": HEIGHT}),
    ("nv21", semi_planar([1, 0], padding=8), {"height": HEIGHT, "width": WIDTH}),
    ("nv21", semi_planar([1, 0]), {"height": HEIGHT, "step": WIDTH * 3 // 2}),
    ("rgb8", np.pad(PICTURE, ((0, 0), (0, 3), (0, 0))), {"width": WIDTH}),
    ("bgr16", DEEP[..., ::-1] * 257, {}),
    ("rgb16", (DEEP << 4).astype(">u2"), {"is_bigendian": 1}),
    ("bayer_grbg16", mosaic("grbg").astype(np.uint16) << 8, {}),
]


@pytest.mark.parametrize(("encoding", "pixels", "fields"), RAW_IMAGES)
def test_raw_colour(tmp_path, encoding, pixels, fields):
    (image,) = images_of(write_bag(tmp_path / "a.mcap", [raw("/cam", 0, pixels, encoding, **fields)]))
    assert difference(image, PICTURE) < 2


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("as_png", [False, True])
def test_mono16_is_a_gray_camera_whose_dark_frames_stay_dark(tmp_path, bits, as_png):
    entries = []
    for number, gray in enumerate([GRAY, GRAY // 32]):
        pixels = gray.astype(np.uint16) << (bits - 8)
        as_file = compressed("/cam", number, encode(pixels, ".png"), "mono16; png compressed mono16")
        entries.append(as_file if as_png else raw("/cam", number, pixels, "mono16"))
    bright, dark = images_of(write_bag(tmp_path / "a.mcap", entries))
    assert np.array_equal(bright, np.dstack([GRAY] * 3))
    assert np.array_equal(dark, bright // 32)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
@pytest.mark.parametrize("already_colour", [False, True])
def test_compressed_bayer(tmp_path, pattern, already_colour):
    data = encode(PICTURE if already_colour else mosaic(pattern), quality=98)
    message = compressed("/cam", 0, data, f"bayer_{pattern}8; jpeg compressed ")
    (image,) = images_of(write_bag(tmp_path / "a.mcap", [message]))
    assert difference(image, PICTURE) < 3


def test_an_unknown_encoding_is_named(tmp_path):
    with pytest.raises(UserError, match="/cam: its image encoding 64FC1 is not supported"):
        images_of(write_bag(tmp_path / "a.mcap", [raw("/cam", 0, np.zeros((2, 2)), "64FC1")]))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.sampled_from(["rgb8", "mono16", "yuyv", "uyvy", "nv21", "bayer_rggb8"]),
    st.integers(0, 6),
    st.integers(0, 6),
    st.integers(0, 20),
    st.sampled_from([0.5, 1, 1, 1.5]),
)
def test_any_layout_gives_an_image_of_the_stated_size_or_none(encoding, height, width, step, fill):
    data = np.zeros(int(height * step * fill), np.uint8)
    fields = {"encoding": encoding, "height": height, "width": width, "step": step, "data": data}
    image = ImageDecoder("cam").to_rgb(build(typestore(False), "sensor_msgs/msg/Image", fields))
    assert image is None or image.shape == (height, width, 3)


def video_packets(codec, b_frames):
    """The number and the bytes of 24 frames, in the order of sending, with a key frame in every eight."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.height = encoder.width = 64
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, 10)
    parameters = f"keyint=8:min-keyint=8:scenecut=0:bframes={b_frames}:b-adapt=0:open-gop=0:repeat-headers=1:qp=5"
    encoder.options = {f"{codec[3:]}-params": parameters + (":log-level=none" if codec == "libx265" else "")}
    packets = []
    for number in range(24):
        picture = av.VideoFrame.from_ndarray(cv2.resize(numbered(number), (64, 64)), "rgb24")
        picture.pts = number
        packets += encoder.encode(picture)
    return [(packet.pts, bytes(packet)) for packet in [*packets, *encoder.encode()]]


@pytest.mark.parametrize(("codec", "name"), [("libx264", "h264"), ("libx265", "h265")])
@pytest.mark.parametrize("foxglove", [False, True])
@pytest.mark.parametrize(("b_frames", "stamp_order"), [(0, "shown"), (2, "shown"), (2, "sent")])
def test_video_that_begins_between_key_frames(tmp_path, codec, name, foxglove, b_frames, stamp_order):
    entries = ramp(24)
    for sent, (shown, data) in list(enumerate(video_packets(codec, b_frames)))[3:]:
        stamp = (shown if stamp_order == "shown" else sent) / 10
        if foxglove:
            fields = {"timestamp": stamp_fields(stamp), "format": name, "data": np.frombuffer(data, np.uint8)}
            entries.append(entry("/cam", sent / 10 + 0.3, "foxglove_msgs/msg/CompressedVideo", **fields))
        else:
            entries.append(compressed("/cam", sent / 10 + 0.3, data, name, stamp))
    footage = open_footage(write_bag(tmp_path / "a.mcap", entries))
    decoded = list(footage.frames())
    assert [round(frame.image.mean() / 5) for frame in decoded] == list(range(8, 24))
    np.testing.assert_allclose([frame.time for frame in decoded], np.arange(8, 24) / 10)
    assert footage.damaged == 5
    assert [round(frame.image.mean() / 5) for frame in footage.frames(fps=2.5)] == [8, 12, 16, 20]


def topics_found(path, topic=None):
    return [footage.topic for footage in find_recordings(path, topic)]


def test_a_camera_on_several_topics_counts_once(tmp_path):
    entries = frames(10) + ramp(10)
    entries += [raw("/cam/image_raw", number / 10, numbered(number), "rgb8") for number in range(10)]
    entries += [frame(number, topic="/cam/image_rect_color/compressed") for number in range(10)]
    path = write_bag(tmp_path / "a.bag", entries)
    assert topics_found(path) == ["/cam/image_raw"]
    assert_ramp(steering_of(path), 10)
    assert topics_found(path, "/cam/image_raw/compressed") == ["/cam/image_raw/compressed"]


def test_a_throttled_topic_gives_way_and_other_cameras_stay(tmp_path):
    entries = [*frames(10), raw("/cam/image_raw", 0, numbered(0), "rgb8")]
    entries += [frame(0, topic=topic) for topic in ("/cam/left", "/cam/right", "/rear/image_raw/compressed")]
    found = topics_found(write_bag(tmp_path / "a.bag", entries))
    assert found == ["/cam/image_raw/compressed", "/cam/left", "/cam/right", "/rear/image_raw/compressed"]


def depth_bag(folder, data, image_format):
    sensor = [compressed(f"/depth/image/{way}", 0, data, image_format) for way in ("compressedDepth", "compressed")]
    return read_drive(write_bag(folder / "a.bag", frames(3) + ramp(3) + sensor))


@pytest.mark.parametrize(
    ("image_format", "header", "expected"),
    [
        ("16UC1; compressedDepth png", struct.pack("<iff", 0, 7, 7), [0, 1000, 4000]),
        ("32FC1; compressedDepth", struct.pack("<iff", 0, 10000, -1000), [0, 5, 2]),
        ("16UC1; png compressed", b"", [0, 1000, 4000]),
    ],
)
def test_compressed_depth(tmp_path, image_format, header, expected):
    drive = depth_bag(tmp_path, header + encode(np.array([[0, 1000, 4000]], np.uint16), ".png"), image_format)
    assert drive.follow_depth().at(0).tolist() == [expected]
    assert drive.columns["depth"] == "/depth/image/compressedDepth"


@pytest.mark.parametrize("image_format", ["16UC1; compressedDepth rvl", "16UC1; jpeg compressed"])
def test_depth_that_cannot_be_used_is_named(tmp_path, image_format):
    with pytest.raises(UserError, match=f"'{image_format}' is not supported for depth"):
        depth_bag(tmp_path, encode(GRAY), image_format).follow_depth()
