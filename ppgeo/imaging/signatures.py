"""Recognising footage by what its frames show, so that a remuxed, re-encoded, trimmed or extended copy is found.

A frame's signature is a perceptual hash: 32 small numbers, a fixed random projection of its thumbnail. A sample is the
signatures of two frames about a second apart, and shards and models store a few samples of their footage. Other footage
overlaps theirs if it has both frames of a sample. Another lap of a track may come as close as a copy in one frame, but
not in two.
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
"""The number of int8 values in a signature."""
MAX_SAMPLES = 128
"""The most samples that are stored for one recording."""
_THUMBNAIL_SIZE = (12, 16)
_WORKING_WIDTH = 640
"""Larger frames are subsampled to no less than this many pixels across, which makes the thumbnail faster."""
_MAX_DISTANCE = 9.0
"""The largest distance between the signatures of a frame and its copy. A signature's own norm is about 180."""
_MAX_FRACTION_OF_MOTION = 0.25
"""A copy must also be nearer than this fraction of the frame's motion, or any two standstills would match."""
_MOTION_FRAMES = 2
"""A frame's motion is the distance from its signature to that of the frame this many before it."""
_PAIR_FRAMES = 15
"""How many frames apart the two frames of a sample are."""
_FRAMES_PER_SAMPLE = 8
"""Short footage gets one sample for this many frames."""
_COPY_FRACTION = 0.8
"""A recording is a copy if another one contains at least this fraction of its samples."""
_CHUNK_FRAMES = 1024
"""How many frames are compared at once, which bounds the memory."""


def _projection_matrix() -> Array:
    """Return the fixed matrix of +32 and -32 that maps a thumbnail to a signature, shape (32, thumbnail pixels)."""
    byte_count = SIGNATURE_LENGTH * math.prod(_THUMBNAIL_SIZE) // 8
    # From a hash and not a random generator, whose numbers may change with NumPy: stored signatures depend on it.
    random_bytes = hashlib.shake_128(b"ppgeo").digest(byte_count)
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8)).reshape(SIGNATURE_LENGTH, -1)
    return (bits.astype(np.float32) - 0.5) * 64


_PROJECTION = _projection_matrix()


def signature(image: Image) -> Array:
    """Return the signature of a whole raw frame at any resolution, as int8 of shape (32,)."""
    stride = max(1, image.shape[1] // _WORKING_WIDTH)
    gray = to_gray(np.ascontiguousarray(image[::stride, ::stride]))
    thumbnail = resize(gray.astype(np.float32), _THUMBNAIL_SIZE).ravel()
    centred = thumbnail - thumbnail.mean()
    normalised = centred / (np.linalg.norm(centred) + 1)
    projected = _PROJECTION @ normalised
    return np.asarray(projected.round().clip(-127, 127), np.int8)


def pick_samples(signatures: Array, count: int = MAX_SAMPLES) -> Array:
    """Pick evenly spaced samples from the parts of some footage in which the scene moves.

    Args:
        signatures: The signatures of consecutive frames, shape (N, 32).
        count: The most samples to return.

    Returns:
        Pairs of signatures, shape (M, 2, 32).
    """
    is_moving = _motion(signatures) * _MAX_FRACTION_OF_MOTION > _MAX_DISTANCE / 3
    moving = signatures[is_moving]
    gap = min(_PAIR_FRAMES, len(moving) // 3)
    pairs = np.stack([moving[: len(moving) - gap], moving[gap:]], axis=1)
    return thin(pairs, min(count, math.ceil(len(pairs) / _FRAMES_PER_SAMPLE)))


def thin(samples: Array, count: int) -> Array:
    """Return up to `count` of `samples`, evenly spaced.

    Example:
        >>> thin(np.arange(9), 3)
        array([0, 4, 8])
    """
    positions = np.linspace(0, len(samples) - 1, min(count, len(samples)))
    return np.asarray(samples[positions.round().astype(int)])


def find_samples(samples: Array, signatures: Array) -> Array:
    """Search some footage for samples.

    Args:
        samples: The samples to search for, shape (M, 2, 32).
        signatures: The signatures of the footage's consecutive frames, shape (N, 32).

    Returns:
        For each sample, whether the footage contains both of its frames, shape (M,).
    """
    squared_limits = np.minimum(_MAX_DISTANCE, _MAX_FRACTION_OF_MOTION * _motion(signatures)) ** 2
    queries = samples.reshape(-1, SIGNATURE_LENGTH).astype(np.float32)
    query_squared_norms = np.square(queries).sum(axis=1)
    found = np.zeros(len(queries), bool)
    for start in range(0, len(signatures), _CHUNK_FRAMES):
        chunk = slice(start, start + _CHUNK_FRAMES)
        frames = signatures[chunk].astype(np.float32)
        # |query - frame|² < limit², rearranged around one matrix product.
        offsets = squared_limits[chunk] - np.square(frames).sum(axis=1)
        found |= (2 * queries @ frames.T + offsets).max(axis=1) > query_squared_norms
    return np.asarray(found.reshape(-1, 2).all(axis=1))


def find_copies(
    samples: Sequence[Array], signatures_of: Callable[[int], Array], lengths: Sequence[float], settled: int = 0
) -> dict[int, int]:
    """Find the recordings that another recording contains nearly all of.

    Each recording, from the longest down, is searched for the samples of the shorter ones. Of two identical
    recordings, the first counts as the original.

    Args:
        samples: The samples of each recording, shape (M, 2, 32).
        signatures_of: Given a recording's index, returns the signatures of all its frames, shape (N, 32).
        lengths: The length of each recording, in any unit.
        settled: How many of the first recordings were compared with each other earlier, and need not be again.

    Returns:
        For the index of each copy, the index of a recording that contains it and is no copy itself.
    """
    recording_count = len(samples)
    all_samples = np.concatenate(samples)
    recording_of_sample = np.repeat(np.arange(recording_count), [len(own) for own in samples])
    sample_counts = np.bincount(recording_of_sample, minlength=recording_count).clip(min=1)
    undecided = np.ones(recording_count, bool)
    copies: dict[int, int] = {}
    longest_first = np.argsort(np.negative(lengths), kind="stable").tolist()
    for original in longest_first:
        undecided[original] = False
        is_new_pair = np.maximum(recording_of_sample, original) >= settled
        searched = undecided[recording_of_sample] & is_new_pair
        if original in copies or not searched.any():
            continue
        found = find_samples(all_samples[searched], signatures_of(original))
        found_counts = np.bincount(recording_of_sample[searched], found, minlength=recording_count)
        contained = np.flatnonzero(found_counts / sample_counts >= _COPY_FRACTION)
        undecided[contained] = False
        copies |= dict.fromkeys(contained.tolist(), original)
    return copies


def to_text(samples: Array) -> str:
    """Encode samples of shape (M, 2, 32) as base64, for a JSON file."""
    return base64.b64encode(samples.tobytes()).decode()


def from_text(texts: Sequence[str]) -> Array:
    """Decode several results of `to_text` into one array of samples, shape (M, 2, 32).

    Example:
        >>> text = to_text(np.zeros((3, 2, SIGNATURE_LENGTH), np.int8))
        >>> from_text([text, text]).shape
        (6, 2, 32)
    """
    data = b"".join(base64.b64decode(text) for text in texts)
    return np.frombuffer(data, np.int8).reshape(-1, 2, SIGNATURE_LENGTH)


def _require_readable(text: str) -> str:
    from_text([text])
    return text


SamplesText = Annotated[str, AfterValidator(_require_readable)]
"""The type of a stored field that holds the result of `to_text`. Loading it checks that it can be decoded."""


def _motion(signatures: Array) -> Array:
    """Return the distance (N,) from each signature to that of a slightly earlier frame, or a later one at the start."""
    indices = np.arange(len(signatures))
    neighbours = np.where(indices < _MOTION_FRAMES, indices + _MOTION_FRAMES, indices - _MOTION_FRAMES)
    neighbours = neighbours.clip(max=len(signatures) - 1)
    values = signatures.astype(np.float32)
    return np.asarray(np.linalg.norm(values - values[neighbours], axis=1))
