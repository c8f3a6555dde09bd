"""Recognises footage by what its frames show, so that a remuxed, re-encoded, trimmed or grown copy is found.

A frame's signature is 32 small numbers, a fixed random projection of its thumbnail. A sample is the signatures of two
frames about a second apart, and shards and models store a few samples of their footage. Other footage overlaps theirs
if it has both frames of a sample. Another lap of a track may come as close as a copy in one frame, but not in two.
"""

import base64
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from ppgeo.imaging.arrays import Array, Image
from ppgeo.imaging.images import resize, to_gray

SIGNATURE_LENGTH = 32
MAX_SAMPLES = 128
"""For one recording."""
_THUMBNAIL = (12, 16)
_MAX_DISTANCE = 9.0
"""Between the signatures of one frame and its copy. A signature's own length is about 180."""
_MAX_FRACTION_OF_MOTION = 0.25
"""A copy must also be this much nearer than the frames around it are, or any two standstills would match."""
_MOTION_FRAMES = 2
_PAIR_FRAMES = 15
_FRAMES_PER_SAMPLE = 8
_COPY_FRACTION = 0.8
_CHUNK = 1024

# From a hash and not a random generator, whose numbers may change with NumPy: stored signatures depend on it.
_BITS = np.unpackbits(np.frombuffer(hashlib.shake_128(b"ppgeo").digest(SIGNATURE_LENGTH * 24), np.uint8))
_PROJECTION = (_BITS.reshape(SIGNATURE_LENGTH, -1).astype(np.float32) - 0.5) * 64


def signature(image: Image) -> Array:
    """Return the signature, int8 (32,), of a whole raw frame at any resolution."""
    stride = max(1, image.shape[1] // 640)
    gray = to_gray(np.ascontiguousarray(image[::stride, ::stride]))
    thumbnail = resize(gray.astype(np.float32), _THUMBNAIL).ravel()
    centred = thumbnail - thumbnail.mean()
    unit = centred / (np.linalg.norm(centred) + 1)
    return np.asarray((_PROJECTION @ unit).round().clip(-127, 127), np.int8)


def pick_samples(signatures: Array, count: int = MAX_SAMPLES) -> Array:
    """Return up to `count` samples (M, 2, 32) of consecutive frames' `signatures` (N, 32), taken while in motion."""
    moving = signatures[_motion(signatures) * _MAX_FRACTION_OF_MOTION > _MAX_DISTANCE / 3]
    gap = min(_PAIR_FRAMES, len(moving) // 3)
    pairs = np.stack([moving[: len(moving) - gap], moving[gap:]], axis=1)
    return thin(pairs, min(count, math.ceil(len(pairs) / _FRAMES_PER_SAMPLE)))


def thin(samples: Array, count: int) -> Array:
    """Return up to `count` of `samples`, evenly spaced."""
    places = np.linspace(0, len(samples) - 1, min(count, len(samples)))
    return np.asarray(samples[places.round().astype(int)])


def find_samples(samples: Array, signatures: Array) -> Array:
    """Return for each of `samples` (M, 2, 32) whether it is among consecutive frames' `signatures` (N, 32)."""
    limits = np.minimum(_MAX_DISTANCE, _MAX_FRACTION_OF_MOTION * _motion(signatures)) ** 2
    wanted = samples.reshape(-1, SIGNATURE_LENGTH).astype(np.float32)
    found = np.zeros(len(wanted), bool)
    wanted_squares = np.square(wanted).sum(axis=1)
    for start in range(0, len(signatures), _CHUNK):
        frames = signatures[start : start + _CHUNK].astype(np.float32)
        slack = limits[start : start + _CHUNK] - np.square(frames).sum(axis=1)
        # |a - b|² < limit, rearranged around one matrix product.
        found |= (2 * wanted @ frames.T + slack).max(axis=1) > wanted_squares
    return np.asarray(found.reshape(-1, 2).all(axis=1))


def find_copies(
    samples: Sequence[Array], signatures_of: Callable[[int], Array], lengths: Sequence[float], settled: int = 0
) -> dict[int, int]:
    """Find the recordings that another one holds nearly all of. Of equal ones, the first is not the copy.

    Args:
        samples: For each recording, (M, 2, 32).
        signatures_of: Gives the signatures (N, 32) of all frames of the recording with this number.
        lengths: For each recording, how long it is.
        settled: How many of the first recordings have been compared with each other before.

    Returns:
        The number of each copy, with that of a recording which holds it and is no copy itself.
    """
    owners = np.repeat(np.arange(len(samples)), [len(own) for own in samples])
    every_sample = np.concatenate(samples)
    totals = np.bincount(owners, minlength=len(samples)).clip(min=1)
    undecided = np.ones(len(samples), bool)
    copies: dict[int, int] = {}
    for number in np.argsort(np.negative(lengths), kind="stable").tolist():
        undecided[number] = False
        asked = undecided[owners] & (np.maximum(owners, number) >= settled)
        if number in copies or not asked.any():
            continue
        found = find_samples(every_sample[asked], signatures_of(number))
        fractions = np.bincount(owners[asked], found, minlength=len(samples)) / totals
        held = np.flatnonzero(fractions >= _COPY_FRACTION)
        undecided[held] = False
        copies |= dict.fromkeys(held.tolist(), number)
    return copies


def to_text(samples: Array) -> str:
    """Encode `samples` (M, 2, 32) for a JSON file."""
    return base64.b64encode(samples.tobytes()).decode()


def from_text(texts: Sequence[str]) -> Array:
    """Decode and join the results of `to_text`."""
    data = b"".join(base64.b64decode(text) for text in texts)
    return np.frombuffer(data, np.int8).reshape(-1, 2, SIGNATURE_LENGTH)


def _require_readable(text: str) -> str:
    from_text([text])
    return text


SamplesText = Annotated[str, AfterValidator(_require_readable)]
"""The result of `to_text`, as a field of a stored description."""


def _motion(signatures: Array) -> Array:
    """How far (N,) each signature lies from that of a frame a moment earlier, or later at the start."""
    numbers = np.arange(len(signatures))
    others = np.where(numbers < _MOTION_FRAMES, numbers + _MOTION_FRAMES, numbers - _MOTION_FRAMES)
    values = signatures.astype(np.float32)
    return np.asarray(np.linalg.norm(values - values[others.clip(max=len(values) - 1)], axis=1))
