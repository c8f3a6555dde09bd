"""Decodes a topic whose messages are the packets of a video stream, such as H.264, with one frame in each."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, cast

import av
from av.video.codeccontext import VideoCodecContext

from ppgeo.imaging.images import MAX_SIDE

_CODECS = {"h264": r"[hx]\.?264|\bavc", "hevc": r"[hx]\.?265|hevc", "vp9": "vp9", "libdav1d": r"\bav1\b"}
"""For each of FFmpeg's decoders, how the `format` of a message spells its codec."""


def video_codec(message: Any) -> str | None:
    """Return the name of the decoder for a message that holds video, or None if it holds a still image."""
    stated = getattr(message, "format", "").lower()
    return next((codec for codec, pattern in _CODECS.items() if re.search(pattern, stated)), None)


def decode_video(codec: str, packets: Iterable[tuple[float, Any]]) -> Iterator[tuple[float, av.VideoFrame | None]]:
    """Decode a stream, which may begin between two key frames.

    Args:
        codec: The result of `video_codec`.
        packets: The time and the content of each message.

    Yields:
        A time for each message, with its frame, or with None if it could not be decoded.
    """
    decoder = cast(VideoCodecContext, av.CodecContext.create(codec, "r"))
    decoder.thread_type = "AUTO"
    decoder.options = {"max_pixels": str(MAX_SIDE**2)}
    waiting: dict[int, float] = {}  # The times of the packets that have given no frame yet, by their number.

    def decode(packet: av.Packet[Any] | None) -> Iterator[tuple[float, av.VideoFrame | None]]:
        frames = []
        with suppress(av.FFmpegError):
            frames = decoder.decode(packet)
        for frame in frames:
            number = frame.pts
            if number is None or number not in waiting:
                continue
            if frame.key_frame or not decoder.has_b_frames:
                for lost in [earlier for earlier in waiting if earlier < number]:
                    yield waiting.pop(lost), None
            # B-frames are sent out of order, and may be stamped in either order. The next frame is the earliest.
            earliest = min(waiting, key=waiting.__getitem__)
            waiting[earliest], waiting[number] = waiting[number], waiting[earliest]
            yield waiting.pop(number), None if frame.is_corrupt else frame

    for number, (time, message) in enumerate(packets):
        waiting[number] = time
        if message.data.size:  # An empty packet would end the stream.
            packet: av.Packet[Any] = av.Packet(message.data.tobytes())
            packet.pts = number
            yield from decode(packet)
    yield from decode(None)
    for time in waiting.values():
        yield time, None
