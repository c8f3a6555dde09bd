"""A bag's `CameraInfo` gives the lens of the camera that it belongs to. The frames are 32x16."""

import pytest

from ppgeo.datasets.discover import find_recordings, open_footage
from ppgeo.imaging.camera import Camera
from tests.datasets.ros.bags import entry, frame, write_bag

LENS = Camera(0.5, 1.0, 0.5, 0.5)
COEFFICIENTS = (-0.25, 0.1, 0.0, 0.0, 0.0)


def info(topic="/cam/camera_info", scale=1, focal=16, **fields):
    matrix = [focal * scale, 0, 16 * scale - 0.5, 0, focal * scale, 8 * scale - 0.5, 0, 0, 1]
    projection = [8 * scale, 0, 16 * scale - 0.5, 0, 0, 8 * scale, 8 * scale - 0.5, 0, 0, 0, 1, 0]
    usual = {"height": 16 * scale, "width": 32 * scale, "k": matrix, "p": projection, "d": COEFFICIENTS}
    return entry(topic, 0, "sensor_msgs/msg/CameraInfo", distortion_model="plumb_bob", **usual | fields)


@pytest.mark.parametrize("name", ["a.bag", "a.mcap"])
@pytest.mark.parametrize("scale", [1, 4])
def test_the_lens_at_any_resolution(tmp_path, name, scale):
    footage = open_footage(write_bag(tmp_path / name, [frame(0), info(scale=scale)]))
    assert footage.stated_camera() == LENS
    assert footage.lens.distortion == ("plumb_bob", COEFFICIENTS)


def test_rectified_images_have_the_projection_and_no_distortion(tmp_path):
    footage = open_footage(write_bag(tmp_path / "a.bag", [frame(0, topic="/cam/image_rect_color"), info()]))
    assert footage.lens == (Camera(0.25, 0.5, 0.5, 0.5), None)


def test_a_region_of_interest(tmp_path):
    region = {"x_offset": 8, "y_offset": 8, "height": 16, "width": 32}
    footage = open_footage(write_bag(tmp_path / "a.bag", [frame(0), info(scale=2, roi=region)]))
    assert footage.stated_camera() == Camera(1.0, 2.0, 0.75, 0.5)


def test_each_camera_gets_its_own(tmp_path):
    entries = [frame(0, topic=f"/{name}/image_raw") for name in ("a", "b", "c")]
    entries += [info("/a/camera_info"), info("/b/camera_info", focal=32)]
    entries += [frame(0, topic="/d", header={"frame_id": "d"}), info("/lens_of_d", focal=8, header={"frame_id": "d"})]
    cameras = [footage.stated_camera() for footage in find_recordings(write_bag(tmp_path / "a.bag", entries))]
    assert [camera and camera.fx for camera in cameras] == [0.5, 1.0, None, 0.25]


@pytest.mark.parametrize(
    ("message", "warning"),
    [
        (info(k=[0] * 9, p=[0] * 12), None),
        (info("/depth/camera_info"), None),
        (info(height=24), "of another shape"),
        (info(focal=1), "is impossible"),
    ],
)
def test_a_calibration_that_does_not_fit_is_ignored(tmp_path, caplog, message, warning):
    assert open_footage(write_bag(tmp_path / "a.bag", [frame(0), message])).stated_camera() is None
    assert warning in caplog.text if warning else not caplog.records
