from dataclasses import replace

import pytest
import timm
import torch
import torchvision

import ppgeo
from ppgeo.encoders.augment import photometric_augment
from ppgeo.encoders.converters import IMAGENET
from ppgeo.encoders.encoder import Encoder, EncoderSpec
from ppgeo.encoders.export import save_safetensors

BACKBONES = [
    "resnet18",
    "resnet26d",
    "vit_tiny_patch16_224",
    "convnext_atto",
    "swin_tiny_patch4_window7_224",
    "mobilenetv3_small_050",
]


def relative_error(found, expected):
    return ((found - expected).abs().max() / expected.abs().max()).item()


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_gray_export_equals_the_rgb_encoder(tmp_path, name, per_channel):
    spec = EncoderSpec(name)
    colour = Encoder(replace(spec, mean=IMAGENET[0], std=IMAGENET[1]) if per_channel else spec).eval()
    save_safetensors(colour, tmp_path / "rgb.safetensors")
    ppgeo.export(tmp_path / "rgb.safetensors", tmp_path / "gray.safetensors", gray=True)
    image = torch.rand(2, 1, 70, 100)
    expected = colour(image.expand(-1, 3, -1, -1))
    assert expected.shape[:2] == (2, colour.width)
    assert relative_error(ppgeo.load_encoder(tmp_path / "gray.safetensors")(image), expected) < 1e-4


def changed_by_training(encoder):
    before = {name: tensor.clone() for name, tensor in encoder.state_dict().items()}
    probe = torch.nn.Parameter(torch.randn(encoder.width, 1, 1))
    optimizer = torch.optim.AdamW([probe, *encoder.parameters()], lr=0.01)
    for _ in range(2):  # Residual branches start at zero, and get gradients from the second step.
        (torch.nn.Sequential(encoder).train()(torch.rand(2, encoder.spec.channels, 64, 64)) * probe).sum().backward()
        optimizer.step()
    return {name for name, tensor in encoder.state_dict().items() if not torch.equal(tensor, before[name])}


@pytest.mark.parametrize("gray", [False, True])
def test_freezing_modes_change_exactly_what_they_say(gray):
    names = set(ppgeo.load_encoder("random:resnet18").state_dict())
    early = {name for name in names if name.split(".")[1] in ("conv1", "bn1", "layer1")}
    for mode, expected in (("frozen", set()), ("partial", early), ("unfrozen", names)):
        assert changed_by_training(ppgeo.load_encoder("random:resnet18", gray, mode)) == expected


@pytest.mark.parametrize("name", BACKBONES[1:])
def test_partial_trains_the_start_of_any_backbone(name):
    encoder = ppgeo.load_encoder(f"random:{name}", freeze="partial")
    changed = changed_by_training(encoder)
    names = [name for name, _ in encoder.named_parameters()]
    assert f"backbone.{encoder.backbone.pretrained_cfg['first_conv']}.weight" in changed
    assert names[-1] not in changed and 4 < len(changed & set(names)) < len(names) / 2


@pytest.mark.parametrize("gray", [False, True])
def test_the_state_dict_loads_strictly_elsewhere(tmp_path, run, gray):
    about = ppgeo.export(run, tmp_path / "a.pt", gray=gray)
    state = torch.load(tmp_path / "a.pt", weights_only=True)
    image = torch.rand(1, about["channels"], 64, 96)
    vision = torchvision.models.resnet18()
    other = timm.create_model("resnet18", in_chans=about["channels"])
    vision.conv1 = torch.nn.Conv2d(about["channels"], 64, 7, 2, 3, bias=False)
    vision.load_state_dict(state)
    other.load_state_dict(state)
    expected = ppgeo.load_encoder(run, gray)(image)
    assert relative_error(other.eval().forward_features((image - about["mean"][0]) / about["std"][0]), expected) < 1e-5
    assert relative_error(ppgeo.load_encoder(tmp_path / "a.pt")(image), expected) < 1e-5


def test_one_draw_serves_a_whole_clip():
    torch.manual_seed(0)
    clips = torch.rand(200, 1, 3, 8, 16).expand(-1, 3, -1, -1, -1)
    changed = photometric_augment(clips, gray_chance=0.5)
    torch.testing.assert_close(changed[:, 0], changed[:, 2])
    assert 0.4 < (changed.std(2).amax((1, 2, 3)) < 1e-5).float().mean() < 0.6
