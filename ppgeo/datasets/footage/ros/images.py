"""Decodes `Image` and `CompressedImage` messages: a camera's to RGB, and a depth sensor's to its readings."""

import io
import struct
from typing import Any

import cv2
import numpy as np

from ppgeo.core.errors import require
from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import check_size, decode, decode_stream

# The names differ because OpenCV names a Bayer pattern by its second row.
_BAYER_CONVERSIONS = {
    "bayer_rggb": cv2.COLOR_BayerBG2RGB,
    "bayer_bggr": cv2.COLOR_BayerRG2RGB,
    "bayer_gbrg": cv2.COLOR_BayerGR2RGB,
    "bayer_grbg": cv2.COLOR_BayerGB2RGB,
}
_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    **{pattern: (1, conversion) for pattern, conversion in _BAYER_CONVERSIONS.items()},
}
_PACKED_ENCODINGS = {
    **{f"{layout}8": ("u1", *details) for layout, details in _LAYOUTS.items()},
    **{f"{layout}16": ("u2", *details) for layout, details in _LAYOUTS.items()},
    "8uc1": ("u1", *_LAYOUTS["mono"]),
    "8uc3": ("u1", *_LAYOUTS["bgr"]),
    "8uc4": ("u1", *_LAYOUTS["bgra"]),
    **dict.fromkeys(("uyvy", "yuv422"), ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuyv", "yuy2", "yuv422_yuy2"), ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
}
"""For each encoding that stores whole pixels in turn: its NumPy type, its channels and OpenCV's conversion to RGB."""
_PLANAR_ENCODINGS = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}
"""Encodings that store the rows of brightness, and then half as many rows of colour."""
_SENSOR_BITS = (10, 12, 16)
"""How many bits of a 16-bit image a camera may fill. The message does not say."""
_DEPTH_ENCODINGS = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
"""For each ROS depth encoding, its NumPy type."""
_DEPTH_HEADER = struct.Struct("<iff")
"""What `compressedDepth` puts before its PNG: a format code, and the scale and the offset of inverse depth."""
_PNG_MAGIC = b"\x89PNG"


class ImageDecoder:
    """Decodes the images of one camera in turn.

    Args:
        name: What messages call the camera.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._brightest = 0

    def to_rgb(self, message: Any) -> Image | None:
        """Return a raw or compressed image as uint8 RGB (H, W, 3), or None if it is damaged."""
        return self._decode_raw(message) if hasattr(message, "encoding") else self._decode_compressed(message)

    def _decode_raw(self, message: Any) -> Image | None:
        check_size((message.height, message.width), self._name)
        encoding = message.encoding.lower()
        if encoding in _PLANAR_ENCODINGS:
            planes = _planes(message)
            return None if planes is None else cv2.cvtColor(planes, _PLANAR_ENCODINGS[encoding])
        require(encoding in _PACKED_ENCODINGS, f"{self._name}: its image encoding {message.encoding} is not supported")
        dtype, channels, conversion = _PACKED_ENCODINGS[encoding]
        pixels = _pixels(message, dtype, channels)
        splits_a_pair = channels == 2 and message.width % 2  # In YUV 4:2:2, two pixels share their colour.
        if pixels is None or splits_a_pair:
            return None
        pixels = self._to_8_bits(pixels)
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)

    def _decode_compressed(self, message: Any) -> Image | None:
        # The format reads like "bayer_rggb8; jpeg compressed", or just "jpeg".
        encoding = message.format.lower().partition(";")[0].strip()
        data = message.data.tobytes()
        if encoding.endswith("16"):
            image = decode_stream(io.BytesIO(data), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH, self._name)
        else:
            image = decode(data, name=self._name)
        if image is None:
            return None
        image = self._to_8_bits(image)
        conversion = _BAYER_CONVERSIONS.get(encoding.rstrip("0123456789"))
        # Some publishers convert a mosaic to colour before they compress it, and still name its first encoding.
        if conversion is not None and np.array_equal(image[..., 0], image[..., 2]):
            return cv2.cvtColor(image[..., 0], conversion)
        return image

    def _to_8_bits(self, pixels: Array) -> Image:
        """Keep the top 8 of the bits that the camera has filled so far."""
        if pixels.dtype == np.uint8:
            return pixels
        self._brightest = max(self._brightest, int(pixels.max()))
        bits = next(bits for bits in _SENSOR_BITS if self._brightest < 1 << bits)
        return (pixels >> (bits - 8)).astype(np.uint8)


def decode_depth(message: Any, name: str) -> Array | None:
    """Return a raw or compressed depth image in the sensor's units, shape (H, W), or None if it is damaged.

    Args:
        message: An `Image` or a `CompressedImage`.
        name: What messages call the sensor.
    """
    if not hasattr(message, "encoding"):
        return _decode_compressed_depth(message, name)
    encoding = message.encoding.lower()
    require(
        encoding in _DEPTH_ENCODINGS, f"{name}: its encoding {message.encoding} is not a depth; 16UC1 and 32FC1 are"
    )
    check_size((message.height, message.width), name)
    pixels = _pixels(message, _DEPTH_ENCODINGS[encoding], channels=1)
    return None if pixels is None else pixels[..., 0]


def _decode_compressed_depth(message: Any, name: str) -> Array | None:
    image_format = message.format.lower()
    not_a_depth = f"{name}: its format '{message.format}' is not supported for depth; a 16-bit PNG is"
    require("rvl" not in image_format, not_a_depth)
    data = message.data.tobytes()
    has_header = "compresseddepth" in image_format and not data.startswith(_PNG_MAGIC)
    png = data[_DEPTH_HEADER.size :] if has_header else data
    depth = decode_stream(io.BytesIO(png), cv2.IMREAD_UNCHANGED, name)
    if depth is None:
        return None
    require(depth.ndim == 2 and depth.dtype != np.uint8, not_a_depth)
    if not (has_header and image_format.startswith("32fc1")):
        return depth
    _, scale, offset = _DEPTH_HEADER.unpack_from(data)
    inverse_depth = depth.astype(np.float32) - offset
    has_reading = (depth > 0) & (inverse_depth > 0)
    return np.asarray(np.divide(scale, inverse_depth, out=np.zeros_like(inverse_depth), where=has_reading))


def _pixels(message: Any, dtype: str, channels: int) -> Array | None:
    """Return a raw image's pixels without the padding of its rows, shape (H, W, channels). None if it is damaged."""
    pixel_type = np.dtype(dtype).newbyteorder(">" if message.is_bigendian else "<")
    row_bytes = message.width * channels * pixel_type.itemsize
    if not (0 < row_bytes <= message.step and 0 < message.data.size == message.height * message.step):
        return None
    rows = np.ascontiguousarray(message.data.reshape(message.height, message.step)[:, :row_bytes])
    return rows.view(pixel_type).reshape(message.height, message.width, channels)


def _planes(message: Any) -> Array | None:
    """Return the rows of an NV12 or NV21 image without their padding, shape (1.5 H, W). None if it is damaged."""
    row_count = message.height * 3 // 2
    # Drivers differ on whether `step` is the length of a row, or the length of the data divided by the height.
    step = message.step * 2 // 3 if message.data.size == message.height * message.step else message.step
    is_even = message.height % 2 == message.width % 2 == 0
    if not (is_even and 0 < message.width <= step and 0 < message.data.size == row_count * step):
        return None
    return np.ascontiguousarray(message.data.reshape(row_count, step)[:, : message.width])
