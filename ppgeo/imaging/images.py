"""Resizing, converting, decoding and encoding single images. Colours are RGB, and sizes are (height, width)."""

import io
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from ppgeo.core.errors import UserError
from ppgeo.core.files import atomic
from ppgeo.imaging.arrays import Image, Size

MAX_SIDE = 8192
"""The largest height or width of an image that is decoded, in pixels."""
_FORMATS = (JpegImageFile, PngImageFile, BmpImageFile, PpmImageFile, TiffImageFile, WebPImageFile)


class ImageTooLarge(UserError):
    """The error for an image over `MAX_SIDE` pixels on a side. A small file can hold one that fills the memory."""


def interpolation(source: int, target: int) -> int:
    """Return the OpenCV interpolation for resizing an axis from `source` to `target` pixels."""
    return cv2.INTER_AREA if source >= target else cv2.INTER_LINEAR


def resize(image: Image, size: Size) -> Image:
    """Resize an image, by averaging along an axis that shrinks and interpolating along one that grows.

    Args:
        image: uint8 or float, shape (H, W) or (H, W, C).
        size: The new height and width.

    Returns:
        The resized image, or `image` itself, not a copy, if it has that size already.
    """
    height, width = image_size(image)
    if (height, width) == size:
        return image
    new_height, new_width = size
    vertical = interpolation(height, new_height)
    horizontal = interpolation(width, new_width)
    if vertical == horizontal == cv2.INTER_AREA:
        return cv2.resize(image, (new_width, new_height), interpolation=cv2.INTER_AREA)
    # In floats: OpenCV's 8-bit interpolation is up to a level off, which an exported policy could not copy.
    resized = cv2.resize(image.astype(np.float32), (new_width, height), interpolation=horizontal)
    resized = cv2.resize(resized, (new_width, new_height), interpolation=vertical)
    return (resized + 0.5).astype(np.uint8) if image.dtype == np.uint8 else resized


def resize_mask(mask: Image, size: Size) -> Image:
    """Resize a mask in which any value above 0 is set, and return it as uint8 values of 0 and 255."""
    binary = 255 * (mask > 0).astype(np.uint8)
    mostly_set = resize(binary, size) > 127
    return 255 * mostly_set.astype(np.uint8)


def image_size(image: Image) -> Size:
    """Return the height and width of an image."""
    return image.shape[0], image.shape[1]


def shrunk_size(size: Size, width: int | None) -> Size:
    """Return `size` scaled down to at most `width`, keeping its aspect ratio. A `width` of None sets no limit.

    Example:
        >>> shrunk_size((720, 1280), 640)
        (360, 640)
    """
    if width is None or width >= size[1]:
        return size
    return max(1, round(size[0] * width / size[1])), width


def to_gray(image: Image) -> Image:
    """Convert an RGB or gray image to gray, shape (H, W)."""
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def to_rgb(image: Image) -> Image:
    """Convert an image of shape (H, W), (H, W, 1) or (H, W, 3) to RGB, shape (H, W, 3)."""
    return image if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def check_size(size: Size, name: object) -> None:
    """Raise `ImageTooLarge` if a side is over `MAX_SIDE` pixels. The message calls the image `name`."""
    if max(size) > MAX_SIDE:
        raise ImageTooLarge(f"{name}: is {size[1]}x{size[0]} pixels; the limit is {MAX_SIDE} on each side")


def read_header(stream: BinaryIO) -> ImageFile | None:
    """Read an image's size and mode, but not its pixels. Return None if `stream` is not an image."""
    # Not `PIL.Image.open`, which warns about a large image, or fails without giving its size.
    for image_format in _FORMATS:
        stream.seek(0)
        try:
            return image_format(stream)
        except SyntaxError, OSError, ValueError:
            continue
    return None


def decode(data: bytes, gray: bool = False, name: str = "an image") -> Image | None:
    """Decode the bytes of an image file.

    Args:
        data: A JPEG, PNG, BMP, PPM, TIFF or WebP file.
        gray: Decode to gray (H, W), in place of RGB (H, W, 3).
        name: What to call the image if it raises `ImageTooLarge`.

    Returns:
        The image, or None if `data` is not one.
    """
    return decode_stream(io.BytesIO(data), cv2.IMREAD_GRAYSCALE if gray else cv2.IMREAD_COLOR_RGB, name)


def decode_file(path: Path, mode: int = cv2.IMREAD_COLOR_RGB) -> Image | None:
    """Read an image file in one of OpenCV's `IMREAD_*` modes.

    Return None for a missing or damaged file, and raise `ImageTooLarge` for one that is too large.
    """
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return decode_stream(stream, mode, str(path))


def decode_stream(stream: BinaryIO, mode: int, name: str) -> Image | None:
    """Decode an image file in one of OpenCV's `IMREAD_*` modes, once the size in its header has been checked."""
    header = read_header(stream)
    if header is None:
        return None
    check_size((header.height, header.width), name)
    stream.seek(0)
    return cv2.imdecode(np.frombuffer(stream.read(), np.uint8), mode)


def encode(image: Image, suffix: str = ".jpg", quality: int = 93) -> bytes:
    """Encode an RGB or gray image in the file format of `suffix`. `quality` (0..100) applies only to `.jpg`."""
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    _, encoded = cv2.imencode(suffix, pixels, options)
    return encoded.tobytes()


def save(path: Path, image: Image) -> None:
    """Write an RGB or gray image atomically, in the file format that the suffix of `path` names."""
    with atomic(path) as partial:
        partial.write_bytes(encode(image, path.suffix.lower()))
