import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ppgeo.pose.metrics import odometry_metrics, positions, to_steps
from ppgeo.pose.projection import mirror_camera, reproject
from ppgeo.pose.rigid import invert, mirror, to_matrix

CAMERA = torch.tensor([0.8, 1.6, 0.45, 0.4], dtype=torch.float64)
motions = st.lists(st.floats(-0.3, 0.3), min_size=6, max_size=6).map(lambda v: torch.tensor(v, dtype=torch.float64))
fractions = st.floats(0.1, 0.9).map(lambda value: torch.tensor([[value]], dtype=torch.float64))


@given(motions)
def test_a_motion_and_its_inverse_cancel(motion):
    there = to_matrix(motion)
    back = to_matrix(invert(motion))
    torch.testing.assert_close(back[:, :3] @ there[:, :3], torch.eye(3).double(), atol=1e-5, rtol=0)
    assert (back[:, :3] @ there[:, 3] + back[:, 3]).abs().max() < 1e-5


@given(motions, fractions, fractions, fractions)
def test_a_flipped_point_projects_to_the_flipped_place(motion, x, y, inverse_depth):
    there_x, there_y = reproject(x, y, inverse_depth, motion, CAMERA)
    flipped = reproject(1 - x, y, inverse_depth, mirror(motion), mirror_camera(CAMERA))
    torch.testing.assert_close(flipped, (1 - there_x, there_y))


def test_halving_the_distance_doubles_the_offset():
    x, y = reproject(*torch.tensor([0.55, 0.5, 0.1]).view(3, 1, 1), torch.tensor([0, 0, 0, 0, 0, -5.0]), CAMERA.float())
    assert (x.item(), y.item()) == pytest.approx((0.65, 0.6))


def test_gradients_are_right_at_rest():
    point = torch.full((1, 1), 0.7).double()
    rest = torch.zeros(6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda motion: reproject(point, point, point, invert(motion), CAMERA), rest)


@given(st.floats(0.01, 100))
def test_odometry_metrics_ignore_scale_but_not_shrunken_turns(scale):
    true = np.zeros((40, 6))
    true[:, 1] = np.linspace(0, np.pi / 40, 40)
    true[:, 5] = 1
    same = odometry_metrics(to_steps(true * [1, 1, 1, scale, scale, scale]), to_steps(true))
    assert list(same.values()) == pytest.approx([0, 0, 0, 1, 1], abs=1e-5)
    timid = odometry_metrics(to_steps(true * [1, 0.5, 1, 1, 1, 1]), to_steps(true))
    assert timid["yaw_slope"] == pytest.approx(0.5) and timid["ate"] > 0.5
    assert timid["rotation_error_degrees"] == pytest.approx(45 / 40)
    assert np.diff(positions(to_steps(true)), axis=0)[-1] == pytest.approx([1, 0, 0], abs=0.1)
