import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppgeo.core.errors import UserError
from ppgeo.datasets.analysis.epipolar import rotation_matrices, solve_motion
from ppgeo.imaging.camera import Camera, parse_camera
from ppgeo.imaging.framing import Box, Framing, parse_crop, parse_size

margins = st.integers(0, 40)


@given(margins, margins, margins, margins, st.integers(64, 300), st.integers(64, 300))
def test_a_point_projects_to_the_same_place_after_crop_and_resize(top, bottom, left, right, height, width):
    image = np.zeros((200, 300), np.float32)
    image[90:100, 170:180] = 1
    camera = Camera(0.8, 1.2, 0.48, 0.52)
    framing = Framing((200, 300), parse_crop(f"{top},{bottom},{left},{right}", (200, 300), "a"), (height, width))
    framed = framing.apply(image)
    rows, columns = np.mgrid[:height, :width] + 0.5
    centre = np.array([(framed * columns).sum() / width, (framed * rows).sum() / height]) / framed.sum()
    expected = camera.rays(np.array([175 / 300, 95 / 200]))
    assert camera.cropped(framing.crop).rays(centre) == pytest.approx(expected, abs=2e-3)


@given(st.text("0123456789x,.-einfa ", max_size=20))
def test_options_parse_or_are_refused(text):
    for parse in (parse_size, lambda t: parse_crop(t, (100, 200), "a"), lambda t: parse_camera(t, (100, 200), "a")):
        try:
            assert isinstance(parse(text), tuple | Box | Camera)
        except UserError as error:
            assert text.lower() in str(error).lower()


@pytest.mark.parametrize("camera", ["0.58,1.92,0.5,0.5", "700,700,5000,90", "90000,90000,300,90"])
def test_an_impossible_camera_is_refused(camera):
    with pytest.raises(UserError, match="impossible"):
        parse_camera(camera, (188, 620), "a")


@given(st.floats(-0.02, 0.02), st.floats(-0.08, 0.08), st.floats(-0.02, 0.02))
def test_rotation_is_solved_despite_other_traffic(pitch, yaw, roll):
    random = np.random.default_rng(0)
    camera = Camera(0.8, 1.6, 0.5, 0.4)
    first = random.uniform(0.05, 0.95, (100, 2))
    points = np.column_stack([camera.rays(first), np.ones(100)]) * random.uniform(8, 60, (100, 1))
    moved = points @ rotation_matrices(np.array([[pitch, yaw, roll]]))[0].T - (yaw / 2, -pitch / 2, 1)
    second = moved[:, :2] / moved[:, 2:] * (camera.fx, camera.fy) + (camera.cx, camera.cy)
    second[:20] += random.normal(0, 0.03, (20, 2))
    motion = solve_motion(np.hstack([first, second])[None], camera, (160, 320))
    assert motion.rotation[0] == pytest.approx((pitch, yaw, roll), abs=1.5e-3)
