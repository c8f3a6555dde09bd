from dataclasses import astuple, replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ppgeo.core.hardware import to_float
from ppgeo.datasets.analysis.tracks import track, tracking_image
from ppgeo.datasets.shards.clips import Clips
from ppgeo.datasets.shards.reader import Shards
from ppgeo.depth.network import MAX_DEPTH, MIN_DEPTH, inverse_depth
from ppgeo.pose.from_tracks import solve_distance, unit_motion
from ppgeo.pretrain.losses import photometric
from ppgeo.pretrain.losses.clip import clip_loss
from ppgeo.pretrain.losses.ground import GroundPrior
from ppgeo.pretrain.losses.photometric import PhotometricError, Views, smoothness_loss, view_synthesis_loss, warp
from ppgeo.pretrain.tasks.flips import random_flip


@given(st.integers(2, 50), st.integers(2, 50), st.floats(0.3, 2), st.floats(0.2, 0.8))
def test_an_identity_pose_reproduces_the_image(height, width, focal, centre):
    images = torch.rand(1, 2, 3, height, width)
    camera = torch.tensor([[focal, 2 * focal, centre, 1 - centre]])
    warped = warp(images, torch.rand(1, 1, height, width), torch.zeros(1, 2, 6), camera)
    torch.testing.assert_close(warped, images, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def truth(drive):
    (before, _), (target, depth), (after, _) = map(drive.render, (20, 21, 22))
    matrices = [np.linalg.inv(drive.world_from_camera(i)) @ drive.world_from_camera(21) for i in (20, 22)]
    motions = np.array([[*cv2.Rodrigues(m[:3, :3])[0][:, 0], *m[:3, 3] / 10] for m in matrices], "f4")
    views = Views(
        to_float(torch.tensor(target[None])),
        to_float(torch.tensor(np.stack([before, after])[None])),
        torch.tensor(motions[None]),
        torch.tensor([astuple(drive.camera)]),
        torch.ones(1, *drive.size, dtype=torch.bool),
    )
    return views, (10 / torch.tensor(depth)[None, None] - 1 / MAX_DEPTH) / (1 / MIN_DEPTH - 1 / MAX_DEPTH)


def test_the_truth_has_a_lower_loss_than_any_perturbation(truth):
    views, disparity = truth
    best, metrics = view_synthesis_loss(views, [disparity])
    assert metrics["photometric"] < 0.3 * metrics["no_motion"]
    for sign in (-1, 1):
        for nudge in torch.diag(torch.tensor([0.005, 0.005, 0.01, 0.01, 0.01, 0.01])):
            moved = replace(views, source_from_target=views.source_from_target + sign * nudge)
            assert view_synthesis_loss(moved, [disparity])[0] > best
        tilt = torch.linspace(-0.2, 0.2, disparity.shape[-1])
        for wrong in (disparity * (1 + 0.1 * sign), disparity * (1 + sign * tilt), disparity.roll(4 * sign, 2)):
            assert view_synthesis_loss(views, [wrong])[0] > best


def test_tracks_and_depth_give_the_distance(truth):
    views, disparity = truth
    target, after = ((255 * image).permute(1, 2, 0).byte().numpy() for image in (views.target[0], views.sources[0, 1]))
    tracks = torch.tensor(track(tracking_image(target), tracking_image(after)))[None]
    halved = views.source_from_target[:, 1] * torch.tensor([1, 1, 1, 0.5, 0.5, 0.5])
    assert solve_distance(halved, tracks, inverse_depth(disparity), views.camera).item() == pytest.approx(2, rel=0.1)


def test_masked_pixels_leave_the_loss(truth):
    views, disparity = truth
    mask = views.mask.clone()
    mask[:, 100:] = False
    disparity = disparity.clone().requires_grad_()
    view_synthesis_loss(replace(views, mask=mask), [disparity], smooth=False)[0].backward()
    assert disparity.grad[..., 101:, :].abs().max() == 0 < disparity.grad[..., :100, :].abs().max()


def test_the_fast_error_and_its_gradient_equal_the_textbook_form():
    target = torch.rand(2, 3, 9, 12).double()
    image = torch.rand(2, 3, 9, 12).double().requires_grad_()

    def mean(values):
        return torch.nn.functional.avg_pool2d(torch.nn.functional.pad(values, (1,) * 4, "reflect"), 3, 1)

    a = mean(image)
    b = mean(target)
    ssim = (2 * a * b + 1e-4) * (2 * (mean(image * target) - a * b) + 9e-4)
    ssim = ssim / ((a**2 + b**2 + 1e-4) * (mean(image**2) - a**2 + mean(target**2) - b**2 + 9e-4))
    expected = (0.85 * (1 - ssim) / 2 + 0.15 * (image - target).abs()).mean(1)
    found = PhotometricError(target)(image[:, None])[:, 0]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(error.square().sum(), image) for error in (found, expected)))


def test_flipping_everything_leaves_the_loss_as_it_is(shards):
    batch = Clips(Shards(shards), 3).read([3, 40]) | {"disparity": torch.rand(2, 1, 64, 128) * 0.2}
    batch["motion"] = torch.randn(2, 2, 6) * 0.02

    def both(batch):
        clips = to_float(batch["frames"])
        disparities = [batch["disparity"]]
        motions = (batch["motion"], unit_motion(batch["guide"]) * 0.05)
        return [clip_loss(batch, clips, disparities, m, batch["camera"], 1.0, True)[0].item() for m in motions]

    assert both(random_flip(batch, 1.0)) == pytest.approx(both(batch), rel=1e-4)


def test_the_loss_in_parts_and_its_gradients_equal_the_loss_at_once(shards, monkeypatch):
    monkeypatch.setattr(photometric, "_CPU_CHUNK_PIXELS", 2 * 64 * 128)
    batch = Clips(Shards(shards), 3).read(range(0, 50, 10))
    clips = to_float(batch["frames"])
    mask = torch.rand(5, 64, 128) > torch.rand(5, 1, 1)
    inputs = [
        tensor.requires_grad_()
        for tensor in (torch.randn(5, 2, 6) * 0.02, batch["camera"], torch.rand(5, 1, 64, 128) * 0.2)
    ]
    motion, camera, disparity = inputs
    error = PhotometricError(clips[:, 1])
    best = torch.cat([error(warp(clips[:, ::2], disparity, motion, camera)), error(clips[:, ::2])], 1).min(1).values
    expected = best[mask].mean() + 1e-3 * smoothness_loss(disparity, clips[:, 1])
    found, _ = view_synthesis_loss(Views(clips[:, 1], clips[:, ::2], motion, camera, mask), [disparity])
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=0)
    for ours, theirs in zip(*(torch.autograd.grad(3 * loss, inputs) for loss in (found, expected)), strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_a_car_must_stand_on_the_road(drive):
    empty, true = (torch.tensor(drive.render(0, *cars)[1])[None, None] for cars in ((), [drive.lead_car(0)]))
    batch = {"mask": torch.ones(1, *drive.size, dtype=torch.bool), "travel": torch.tensor([astuple(drive.camera)[2:]])}
    standing, hole, hovering = (
        GroundPrior(1 / torch.where(true < empty, factor * true, true) - 0.001, batch).standing_loss()
        for factor in (1, 50, 0.5)
    )
    assert min(hole, hovering) > 10 * standing + 1e-3
