import numpy as np
import pytest

import ppgeo
from ppgeo.datasets.discover import open_footage


def test_an_array_gets_the_depth_that_the_command_writes(run, video, tmp_path):
    ppgeo.predict_depth(run, video, tmp_path / "depth.npz")
    written = np.load(tmp_path / "depth.npz")["depth"][0]
    depth = ppgeo.load_depth(run)(next(open_footage(video).frames()).image)
    assert (depth.shape, depth.dtype) == (written.shape, np.float32)
    scene = np.isfinite(written)
    assert scene.mean() > 0.5
    np.testing.assert_allclose(depth[scene], written[scene], rtol=0.02)


def test_each_frame_s_depth_is_its_own_and_scales_with_the_camera_s_height(run, pictures):
    frames = np.stack(pictures[:120:3])
    estimate = ppgeo.load_depth(run, camera_height=1.5)
    depths = estimate(frames)
    assert depths.shape == frames.shape[:3]
    np.testing.assert_allclose(estimate(frames[-1]), depths[-1], rtol=0.02)
    np.testing.assert_allclose(ppgeo.load_depth(run, camera_height=3)(frames[-1]), 2 * depths[-1], rtol=0.02)


def test_gray_frames_and_other_sizes_are_taken(run, pictures):
    estimate = ppgeo.load_depth(run)
    for frame in (pictures[0][..., 0], pictures[0][:, :100], pictures[0][::2, ::2]):
        depth = estimate(frame)
        assert depth.shape == frame.shape[:2]
        assert np.nanmin(depth) > 0


@pytest.mark.parametrize("shape, dtype", [((64, 64, 3), float), ((3, 64, 64), "u1"), ((0, 64, 64, 3), "u1")])
def test_other_arrays_are_refused(run, shape, dtype):
    with pytest.raises(ppgeo.UserError, match="must be uint8"):
        ppgeo.load_depth(run)(np.zeros(shape, dtype))
