"""Converts HDR frames (HLG or PQ) to the colours of ordinary BT.709 video. Unconverted, they look washed out.

The steps are those of FFmpeg's usual recipe: signal to linear light, BT.709 primaries, the `tonemap` filter, and the
display's gamma. PyAV's FFmpeg lacks the `zscale` filter, so the steps around `tonemap` are the standards' formulas.
They run once, on a grid of colours, and the result is the lookup table for every frame.
"""

from fractions import Fraction
from functools import cache

import av
import av.filter
import numpy as np
import PIL.Image
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL.ImageFilter import Color3DLUT

from ppgeo.imaging.arrays import Array, Image

_WHITE_NITS = 203
"""The brightness of a white surface in HDR video (BT.2408). Highlights are brighter."""
_PEAK_NITS = 1000
"""The brightest highlight that is told from white, and the peak of HLG's reference display."""
_UNCHANGED_UP_TO = 0.5
"""Light up to this fraction of white keeps its brightness. The rest is compressed, to make room for highlights."""
_DISPLAY_GAMMA = 2.4
_BT709_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
"""Converts linear RGB (BT.2407)."""
_GRID_LEVELS = 52
"""For each of red, green and blue. That is every fifth of the 256 levels."""


def _hlg_to_nits(signal: Array) -> Array:
    """Decode an HLG signal from 0 to 1 (BT.2100). Like `zscale`, it applies the system gamma to each channel.

    Example:
        >>> _hlg_to_nits(np.array([0, 0.75, 1])).round().tolist()
        [0.0, 203.0, 1000.0]
    """
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene_light = np.where(signal <= 0.5, signal**2 / 3, highlights)
    return np.asarray(_PEAK_NITS * scene_light**1.2)


def _pq_to_nits(signal: Array) -> Array:
    """Decode a PQ signal from 0 to 1 (BT.2100).

    Example:
        >>> _pq_to_nits(np.array([0, 0.5807, 1])).round().tolist()
        [0.0, 203.0, 10000.0]
    """
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return np.asarray(10_000 * ratio ** (1 / 0.1593017578125))


_TO_NITS = {int(ColorTrc.ARIB_STD_B67): _hlg_to_nits, int(ColorTrc.SMPTE2084): _pq_to_nits}


def to_sdr(image: Image, transfer: int, primaries: int) -> Image:
    """Convert an HDR image to ordinary colours, and return any other as it is.

    Args:
        image: uint8 RGB (H, W, 3).
        transfer: The transfer function that the video states, as a `ColorTrc`.
        primaries: Its colour primaries, as a `ColorPrimaries`.
    """
    if transfer not in _TO_NITS:
        return image
    is_bt2020 = primaries in (ColorPrimaries.BT2020, ColorPrimaries.UNSPECIFIED)  # HDR's standard prescribes them.
    return np.array(PIL.Image.fromarray(image).filter(_lookup_table(transfer, is_bt2020)))


@cache
def _lookup_table(transfer: int, is_bt2020: bool) -> Color3DLUT:
    levels = _TO_NITS[transfer](np.linspace(0, 1, _GRID_LEVELS)) / _WHITE_NITS
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")  # Pillow wants red to change fastest.
    light = np.stack([red, green, blue], axis=-1).reshape(-1, _GRID_LEVELS, 3)
    if is_bt2020:
        light = np.maximum(light @ _BT709_FROM_BT2020.T, 0)
    signal = _tone_map(light).clip(0, 1) ** (1 / _DISPLAY_GAMMA)
    return Color3DLUT(_GRID_LEVELS, signal.ravel())


def _tone_map(light: Array) -> Array:
    """Compress linear RGB (H, W, 3), in which 1 is white, so that 1 is the brightest highlight."""
    frame = av.VideoFrame.from_ndarray(light.astype(np.float32), "gbrpf32le")
    frame.color_trc = ColorTrc.LINEAR
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(template=frame, time_base=Fraction(1)),
        graph.add("tonemap", f"mobius:param={_UNCHANGED_UP_TO}:peak={_PEAK_NITS / _WHITE_NITS}:desat=0"),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(frame)
    return graph.vpull().to_ndarray()
