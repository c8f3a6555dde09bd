"""Frames look as a player shows them."""

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc

from ppgeo.datasets.footage.video import Video
from tests.helpers import difference, encode_video

BT2020_FROM_BT709 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
COLOURS = np.array([[30, 30, 30], [120, 120, 120], [170, 60, 50], [60, 140, 70], [70, 110, 180]])


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_all_eight_orientations_are_applied(tmp_path, turns, mirrored):
    corners = np.array([[0, 80], [160, 240]], np.uint8)
    shown = np.kron(corners, np.ones((16, 32), np.uint8))[..., None].repeat(3, axis=-1)
    stored = np.rot90(shown[:, ::-1] if mirrored else shown, -turns)
    path = encode_video(
        tmp_path / "a.mp4", [stored] * 2, adjust=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored)
    )
    assert [difference(frame.image, shown) < 3 for frame in Video(path).frames()] == [True, True]
    assert next(Video(path).frames(width=32)).image.shape == (16, 32, 3)


def hlg_signal(nits):
    light = (nits / 1000) ** (1 / 1.2)
    highlights = 0.17883277 * np.log(np.maximum(12 * light, 1) - 0.28466892) + 0.55991073
    return np.where(light <= 1 / 12, np.sqrt(3 * light), highlights)


def pq_signal(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)


@pytest.mark.parametrize(("transfer", "signal"), [(ColorTrc.ARIB_STD_B67, hlg_signal), (ColorTrc.SMPTE2084, pq_signal)])
def test_hdr_gives_the_colours_of_ordinary_video_and_keeps_highlights_apart(tmp_path, transfer, signal):
    colours = 203 * (COLOURS / 255) ** 2.4 @ BT2020_FROM_BT709.T
    highlights = np.repeat([[203], [400], [900]], 3, axis=1)
    stripes = np.tile(signal(np.vstack([colours, highlights])).repeat(16, axis=0), (16, 1, 1))
    frame = av.VideoFrame.from_ndarray((65535 * stripes).round().astype(np.uint16), "rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace=Colorspace.BT2020)
    frame.color_trc = transfer
    frame.color_primaries = ColorPrimaries.BT2020
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "1"}, width=128, height=16, pix_fmt="yuv420p10le")
        for tag in ("colorspace", "color_trc", "color_primaries"):
            setattr(stream.codec_context, tag, getattr(frame, tag))
        container.mux(stream.encode(frame))
        container.mux(stream.encode())

    shown = next(Video(tmp_path / "a.mp4").frames()).image[8, 8::16].astype(int)
    assert np.abs(shown[:5] - COLOURS).max() <= 9
    assert 215 < shown[5, 1] < shown[6, 1] - 5 < shown[7, 1] - 10
