import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch

import ppgeo
from ppgeo.core import serialization
from ppgeo.encoders.converters import IMAGENET
from ppgeo.encoders.encoder import Encoder, EncoderSpec
from ppgeo.encoders.export import describe, save_safetensors, save_state_dict


def random_encoder(name, per_channel=False):
    torch.manual_seed(0)
    spec = EncoderSpec(name)
    return Encoder(replace(spec, mean=IMAGENET[0], std=IMAGENET[1]) if per_channel else spec).eval()


def assert_same_features(found, expected):
    assert (found - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize(
    "name", ["resnet18", "convnext_atto", "mobileone_s0", "levit_128s", "xcit_nano_12_p16_224", "small_cnn"]
)
@pytest.mark.parametrize(("save", "suffix"), [(save_safetensors, ".safetensors"), (save_state_dict, ".pt")])
def test_an_export_loads_in_ppgeo_and_in_timm(tmp_path, name, save, suffix):
    encoder = random_encoder(name)
    path = tmp_path / f"encoder{suffix}"
    save(encoder, path)
    image = torch.rand(1, 3, 64, 96)
    assert_same_features(ppgeo.load_encoder(path)(image), encoder(image))
    loaded = timm.create_model(name, checkpoint_path=str(path)).state_dict()
    assert all(torch.equal(loaded[key], tensor) for key, tensor in encoder.backbone.state_dict().items())


def test_an_export_without_a_classifier_opens_and_one_of_another_depth_does_not(tmp_path):
    encoder = random_encoder("resnet18")
    serialization.write_tensors(tmp_path / "a.safetensors", "model", describe(encoder), encoder.backbone.state_dict())
    image = torch.rand(1, 3, 64, 96)
    assert_same_features(ppgeo.load_encoder(tmp_path / "a.safetensors")(image), encoder(image))
    deeper = random_encoder("resnet34").backbone.state_dict()
    serialization.write_tensors(tmp_path / "b.safetensors", "model", describe(encoder), deeper)
    with pytest.raises(ppgeo.UserError, match="does not belong"):
        ppgeo.load_encoder(tmp_path / "b.safetensors")


@pytest.mark.parametrize("name", ["repvgg_a0", "mobileone_s0", "fastvit_t8", "tf_efficientnet_lite0"])
def test_branched_and_unevenly_padded_stems_turn_gray_and_train(tmp_path, name):
    image = torch.rand(2, 1, 64, 96)
    colour = random_encoder(name, per_channel=True)
    save_safetensors(colour, tmp_path / "rgb.safetensors")
    save_safetensors(ppgeo.load_encoder(tmp_path / "rgb.safetensors", gray=True), tmp_path / "gray.safetensors")
    gray = ppgeo.load_encoder(tmp_path / "gray.safetensors", freeze="partial")
    assert_same_features(gray(image), colour(image.expand(-1, 3, -1, -1)))
    trained = [parameter.requires_grad for parameter in gray.parameters()]
    assert trained[0] and 4 < sum(trained) < len(trained) / 2


def test_a_stem_that_standardises_its_kernel_is_not_turned_gray_wrongly():
    with pytest.raises(ppgeo.UserError, match="no exact gray form"):
        random_encoder("test_nfnet").to_gray()


@pytest.mark.parametrize("part", ["encoder", "depth", "policy"])
def test_an_onnx_file_holds_no_paths(tmp_path, run, policy, part):
    ppgeo.export(policy if part == "policy" else run, tmp_path / "a.onnx", part=part)
    content = (tmp_path / "a.onnx").read_bytes()
    folders = (Path(ppgeo.__file__).parent, sysconfig.get_path("purelib"), tmp_path.parent)
    assert [text for text in (*map(str, folders), '.py", line') if text.encode() in content] == []


@pytest.mark.parametrize("name", ["a.pt", "a.onnx", "a.safetensors"])
def test_a_full_disk_is_an_os_error_that_names_the_file(tmp_path, name):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            ppgeo.export("random:small_cnn", tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == str(tmp_path / name)
    assert not (tmp_path / name).exists()
