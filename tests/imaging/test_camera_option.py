"""A `--camera` that was calibrated on frames of another size."""

import pytest

from ppgeo.core.errors import UserError
from ppgeo.imaging.camera import parse_camera


@pytest.mark.parametrize(("width", "height"), [(1920, 1080), (1600, 900), (960, 540), (640, 360), (640, 480)])
def test_a_camera_for_another_size_is_refused(width, height):
    with pytest.raises(UserError, match=f"a.mp4: --camera .* of {width}x{height} frames, but these are 1280x720"):
        parse_camera(f"{width},{width},{width / 2},{height / 2}", (720, 1280), "a.mp4")


@pytest.mark.parametrize(
    ("camera", "is_warned_of"),
    [("1156,1151,672,389", False), ("1000,1000,590,335", False), ("1000,1000,640,180", True)],
)
def test_a_camera_that_may_be_right_is_accepted(caplog, camera, is_warned_of):
    assert parse_camera(camera, (720, 1280), "a.mp4").fx > 0.7
    assert ("1280x720" in caplog.text) == is_warned_of
