"""The files here are built from the layouts alone; benchmarks/agreement.py checks outputs against the originals."""

import os
import shutil

import pytest
import torch
import torchvision

import ppgeo
from ppgeo.core.errors import UserError
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.converters import IMAGENET
from ppgeo.encoders.weights import read_model
from ppgeo.pose.network import MotionNet


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def layers(shapes):
    state = {f"{name}.weight": torch.randn(shape) * 0.02 for name, shape in shapes.items()}
    return state | {f"{name}.bias": torch.zeros(shape[0]) for name, shape in shapes.items()}


@pytest.fixture(scope="module")
def parts():
    pose = torchvision.models.resnet18().state_dict() | {"conv1.weight": torch.randn(64, 6, 7, 7) * 0.02}
    widths = [
        (256, 512),
        (256, 512),
        (128, 256),
        (128, 256),
        (64, 128),
        (64, 128),
        (32, 64),
        (32, 96),
        (16, 32),
        (16, 16),
    ]
    decoder = {f"decoder.{n}.conv.conv": (*width, 3, 3) for n, width in enumerate(widths)}
    decoder |= {f"decoder.{10 + scale}.conv": (1, 16 << scale, 3, 3) for scale in range(4)}
    head = [(256, 512, 1, 1), (256, 256, 3, 3), (256, 256, 3, 3), (12, 256, 1, 1)]
    return {
        "depth_encoder": prefixed("encoder.", torchvision.models.resnet18().state_dict()),
        "depth_decoder": layers(decoder),
        "pose_encoder": prefixed("encoder.", pose),
        "pose_decoder": layers({f"net.{n}": shape for n, shape in enumerate(head)}),
    }


@pytest.fixture(scope="module")
def monodepth2(parts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mono")
    torch.save(parts["depth_encoder"] | {"height": 64, "width": 192}, folder / "encoder.pth")
    for name, part in (("depth", "depth_decoder"), ("pose_encoder", "pose_encoder"), ("pose", "pose_decoder")):
        torch.save(parts[part], folder / f"{name}.pth")
    return folder


@pytest.mark.parametrize("prefix", [None, "", "module.encoder_q.", "motionnet.visual_encoder.encoder."])
def test_encoders_keep_their_own_normalisation(tmp_path, prefix):
    theirs = torchvision.models.resnet34().eval()
    image = torch.rand(1, 3, 64, 64)
    state = theirs.state_dict()
    torch.save(state if prefix is None else {"state_dict": prefixed(prefix, state)}, tmp_path / "a.ckpt")
    expected = torch.nn.Sequential(*list(theirs.children())[:-2])(torchvision.transforms.Normalize(*IMAGENET)(image))
    torch.testing.assert_close(ppgeo.load_encoder(tmp_path / "a.ckpt")(image), expected)


def test_the_container_decides_the_statistics(tmp_path, parts, monodepth2):
    torch.save({f"{name}_state_dict": part for name, part in parts.items() if "depth" in name}, tmp_path / "d.ckpt")
    whole = {key: value for name, part in parts.items() for key, value in prefixed(f"model.{name}.", part).items()}
    torch.save({"state_dict": whole}, tmp_path / "lightning.ckpt")
    zipped = shutil.make_archive(tmp_path / "mono", "zip", monodepth2)
    sources = (monodepth2, zipped, tmp_path / "d.ckpt", tmp_path / "lightning.ckpt")
    assert [DepthNet.from_model(read_model(s)).encoder.spec.mean[0] for s in sources] == [0.45, 0.45, 0.485, 0.485]
    with pytest.raises(UserError, match="has no pose network"):
        MotionNet.from_model(read_model(tmp_path / "d.ckpt"))


def test_they_serve_the_commands(tmp_path, monodepth2, clip, command):
    assert command("depth", monodepth2, clip, "--out", tmp_path / "a.npz")["frames"] == 20
    assert command("odometry", monodepth2, clip, "--out", tmp_path / "a.csv")["rows"] == 19
    assert command("export", monodepth2, "--out", tmp_path / "a.pt", "--gray")["channels"] == 1


def test_wrong_and_damaged_checkpoints_are_refused(tmp_path, parts):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    state = torchvision.models.resnet18().state_dict()
    path = tmp_path / "a.ckpt"
    cases = {
        "could run code": {"state_dict": Trap()},
        "not a checkpoint that ppgeo knows": {"weight": torch.ones(1)},
        "lacks 1 tensors": {name: tensor for name, tensor in state.items() if name != "layer2.0.conv1.weight"},
        "not finite": state | {"bn1.weight": torch.full((64,), torch.nan)},
    }
    for cause, content in cases.items():
        torch.save(content, path)
        with pytest.raises(UserError, match=cause):
            ppgeo.load_encoder(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UserError, match="not a readable checkpoint"):
        ppgeo.load_encoder(path)
    assert not (tmp_path / "sprung").exists()
    torch.save({"pose_encoder_state_dict": parts["pose_encoder"]}, path)
    with pytest.raises(UserError, match="has no pose head"):
        MotionNet.from_model(read_model(path))
