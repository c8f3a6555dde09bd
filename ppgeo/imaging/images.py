"""Single images: resizing, decoding and encoding."""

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
_FORMATS = (JpegImageFile, PngImageFile, BmpImageFile, PpmImageFile, TiffImageFile, WebPImageFile)


class ImageTooLarge(UserError):
    """An image with over `MAX_SIDE` pixels on a side. A small file can hold one that fills the memory."""


def interpolation(source: int, target: int) -> int:
    return cv2.INTER_AREA if source >= target else cv2.INTER_LINEAR


def resize(image: Image, size: Size) -> Image:
    """Averages along an axis that shrinks, and interpolates along one that grows."""
    height, width = image_size(image)
    if (height, width) == size:
        return image
    down, across = interpolation(height, size[0]), interpolation(width, size[1])
    if down == across == cv2.INTER_AREA:
        return cv2.resize(image, size[::-1], interpolation=down)
    # In floats: OpenCV's 8-bit interpolation is up to a level off, which an exported policy could not copy.
    wide = cv2.resize(image.astype(np.float32), (size[1], height), interpolation=across)
    exact = cv2.resize(wide, size[::-1], interpolation=down)
    return (exact + 0.5).astype(np.uint8) if image.dtype == np.uint8 else exact


def resize_mask(mask: Image, size: Size) -> Image:
    """Any mask to one of 0 and 255."""
    return 255 * (resize(255 * (mask > 0).astype(np.uint8), size) > 127).astype(np.uint8)


def image_size(image: Image) -> Size:
    return image.shape[0], image.shape[1]


def shrunk_size(size: Size, width: int | None) -> Size:
    """`size` scaled down to at most `width`, keeping its shape."""
    if width is None or width >= size[1]:
        return size
    return max(1, round(size[0] * width / size[1])), width


def to_gray(image: Image) -> Image:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def to_rgb(image: Image) -> Image:
    """(H, W), (H, W, 1) or (H, W, 3) to (H, W, 3)."""
    return image if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def check_size(size: Size, name: object) -> None:
    if max(size) > MAX_SIDE:
        raise ImageTooLarge(f"{name}: is {size[1]}x{size[0]} pixels; the limit is {MAX_SIDE} on each side")


def read_header(stream: BinaryIO) -> ImageFile | None:
    """Read an image's size and mode, but not its pixels. Return None if `stream` is not an image."""
    # Not `PIL.Image.open`, which warns about a large image, or fails without giving its size.
    for image_format in _FORMATS:
        stream.seek(0)
        try:
            return image_format(stream)
        except (SyntaxError, OSError, ValueError):
            continue
    return None


def decode(data: bytes, gray: bool = False, name: str = "an image") -> Image | None:
    """RGB (H, W, 3) or `gray` (H, W); None if `data` is not an image. One that is too large is refused by `name`."""
    return _decode(io.BytesIO(data), cv2.IMREAD_GRAYSCALE if gray else cv2.IMREAD_COLOR_RGB, name)


def decode_file(path: Path, mode: int = cv2.IMREAD_COLOR_RGB) -> Image | None:
    """Decode in one of OpenCV's modes. Return None for a missing or damaged file, and refuse one that is too large."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return _decode(stream, mode, str(path))


def _decode(stream: BinaryIO, mode: int, name: str) -> Image | None:
    header = read_header(stream)
    if header is None:
        return None
    check_size((header.height, header.width), name)
    stream.seek(0)
    return cv2.imdecode(np.frombuffer(stream.read(), np.uint8), mode)


def encode(image: Image, suffix: str = ".jpg", quality: int = 93) -> bytes:
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def save(path: Path, image: Image) -> None:
    with atomic(path) as partial:
        partial.write_bytes(encode(image, path.suffix.lower()))
