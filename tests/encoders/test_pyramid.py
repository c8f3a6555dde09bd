import pytest
import torch

import ppgeo


@pytest.mark.parametrize(
    "name",
    ["resnet18", "small_cnn", "mobilenetv3_small_050", "convnext_atto", "efficientnet_b0", "vit_tiny_patch16_224"],
)
def test_the_pyramid_has_the_channels_and_strides_that_it_states(name):
    pyramid = ppgeo.load_encoder(f"random:{name}", gray=True, features_only=True)
    images = torch.rand(1, 1, 64, 128)
    maps = pyramid(images)
    stated = zip(pyramid.feature_info.channels(), pyramid.feature_info.reduction(), strict=True)
    assert [tuple(features.shape[1:]) for features in maps] == [
        (c, 64 // stride, 128 // stride) for c, stride in stated
    ]
    assert torch.equal(maps[-1], pyramid.encoder(images))
