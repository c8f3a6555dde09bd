import numpy as np
import pytest
import torch

from ppgeo.datasets.analysis.framed_footage import FramedFootage
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.ground_truth import read_kitti_split
from ppgeo.depth.metrics import depth_metrics, scored_pixels
from ppgeo.depth.network import MAX_DEPTH, MIN_DEPTH, elu
from ppgeo.depth.predict import DepthPredictor
from ppgeo.imaging.framing import Box, Framing
from ppgeo.imaging.images import save
from ppgeo.imaging.travel_point import TravelPoint


def test_our_elu_is_pytorchs():
    inputs = torch.linspace(-30, 5, 200, requires_grad=True)
    ours = elu(inputs)
    theirs = torch.nn.functional.elu(inputs)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(outputs.sum(), inputs) for outputs in (ours, theirs)))


def test_metrics_of_a_known_error():
    metrics = depth_metrics(np.array([1.0, 2.0, 6.0]), np.array([10.0, 20.0, 40.0]))
    expected = [0.5 / 3, 10 / 3, 20 / 3**0.5, np.log(1.5) / 3**0.5, 2 / 3, 1, 1]
    assert list(metrics.values()) == pytest.approx(expected)
    assert scored_pixels(np.full((375, 1242), 5.0)).sum() == (371 - 153) * (1197 - 44)
    assert not scored_pixels(np.full((375, 1242), 90.0)).any()


def test_the_camera_height_gives_metres(drive, video):
    image, depth = drive.render(0)

    class Oracle(torch.nn.Module):
        def forward(self, images):
            relative = torch.tensor(depth / 7)[None, None]
            return [(1 / relative - 1 / MAX_DEPTH) / (1 / MIN_DEPTH - 1 / MAX_DEPTH)]

    framing = Framing(drive.size, Box(), drive.size)
    view = FramedFootage(
        Video(video), framing, drive.camera, TravelPoint.at_centre(drive.camera), np.ones(drive.size, bool), 0.1
    )
    assert DepthPredictor(Oracle(), view, camera_height=1.5)(image[None])[0] == pytest.approx(depth, rel=0.01)


def test_lidar_lands_on_its_pixel_and_the_nearest_point_wins(tmp_path):
    folder = tmp_path / "day/drive"
    save(folder / "image_02/data/0000000003.png", np.zeros((20, 40, 3), np.uint8))
    (folder / "velodyne_points/data").mkdir(parents=True)
    points = np.array([[10, -1, -0.5, 0], [20, -2, -1, 0], [-5, 0, 0, 0]], "f4")
    points.tofile(folder / "velodyne_points/data/0000000003.bin")
    (tmp_path / "day/calib_velo_to_cam.txt").write_text(
        "calib_time: 15-Mar-2012 11:37:16\nR: 0 -1 0 0 0 -1 1 0 0\nT: 0 0 0"
    )
    cameras = "S_rect_02: 40 20\nR_rect_00: 1 0 0 0 1 0 0 0 1\nP_rect_02: 100 0 20 0 0 100 10 0 0 0 1 0"
    (tmp_path / "day/calib_cam_to_cam.txt").write_text(cameras)
    (tmp_path / "split.txt").write_text("day/drive 3 l\n")
    (truth,) = read_kitti_split(tmp_path, tmp_path / "split.txt")
    depth = truth.read(truth.pairs[0][1])
    assert depth[14, 29] == depth.sum() == 10
