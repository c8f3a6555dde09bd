"""Decodes video files with PyAV into upright RGB frames with square pixels and reliable times."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.datasets.footage.base import Footage, Frame, FrameSampler
from ppgeo.imaging.arrays import Image, Size
from ppgeo.imaging.images import check_size, resize, shrunk_size

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts"),
    *(".mpg", ".mpeg", ".wmv", ".flv", ".3gp", ".h264", ".hevc"),
}
ALLOWED_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,h264,hevc,ogg,gif,yuv4mpegpipe"
"""The formats that FFmpeg may open. Playlists are left out: they would make it open other files and addresses."""
MAX_CLOCK_JUMP_SECONDS = 1.0
"""A timestamp that goes back by more than this means that the file's clock restarted, as in joined recordings."""
_DEFAULT_FPS = 25
"""The frame rate of a file that states none."""
_DECODER_THREADS = 8
"""More than a small machine has cores, because a skipped frame holds a thread without using it."""


def has_video_suffix(path: Path) -> bool:
    """Return whether `path` is named like a video file."""
    return path.suffix.lower() in VIDEO_SUFFIXES


class Video(Footage):
    """A video file. If it is damaged or truncated, the frames that can still be decoded are used."""

    def duration(self) -> float | None:
        """Return the length in seconds that the container states, or None if it states none."""
        with self._open() as (container, _):
            return container.duration / av.time_base if container.duration else None

    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]:
        """Decode the frames, correcting rotation, non-square pixels and interlacing."""
        with self._open() as (container, stream):
            frame_seconds = 1 / float(stream.average_rate or stream.guessed_rate or _DEFAULT_FPS)
            if fps and width and stream.codec_context.width >= 4 * width:
                # Deblocking is a large part of decoding, and shrinking this much hides the blocks anyway.
                stream.codec_context.options = {"skip_loop_filter": "all"}
            sampler = FrameSampler(fps, frame_seconds)
            reformatter = VideoReformatter()
            size: Size | None = None
            for time, frame in self._decode(container, stream, sampler, frame_seconds):
                if not sampler.accept(time):
                    continue
                quarter_turns = round(frame.rotation / 90) % 4
                if size is None:
                    size = shrunk_size(_display_size(frame, stream, quarter_turns), width)
                yield Frame(time, _to_upright_rgb(frame, reformatter, size, quarter_turns))

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        try:
            container = av.open(str(self.path.absolute()), options={"format_whitelist": ALLOWED_CONTAINERS})
        except av.FFmpegError as error:
            raise UserError(f"{self.name}: is not a readable video ({first_line(error)})") from error
        with container:
            stream = container.streams.best("video")
            if not isinstance(stream, VideoStream) or stream.codec_context is None:
                raise UserError(f"{self.name}: has no video stream that can be decoded")
            decoder = stream.codec_context
            require(decoder.width, f"{self.name}: holds no readable frames")
            check_size((decoder.height, decoder.width), self.name)
            decoder.thread_type = "AUTO"
            decoder.thread_count = _DECODER_THREADS
            yield container, stream

    def _decode(
        self, container: InputContainer, stream: VideoStream, sampler: FrameSampler, frame_seconds: float
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yield frames with times that start at zero and keep counting where the file's clock restarts.

        Where the codec allows it, frames that `sampler` would drop are not decoded at all.
        """
        decoder = stream.codec_context
        is_avi = container.format.name == "avi"
        # AVI stores no display times, so reordered frames come with shuffled ones.
        ignore_timestamps = is_avi and decoder.has_b_frames
        can_skip = sampler.fps and decoder.name in ("h264", "hevc") and not is_avi
        recent_packet_times: deque[float] = deque(maxlen=16)
        origin: float | None = None  # The timestamp in the file that counts as time zero.
        time = -frame_seconds
        for packet in self._packets(container, stream):
            if can_skip and origin is not None and packet.pts is not None and packet.time_base:
                packet_time = float(packet.pts * packet.time_base) - origin
                will_be_dropped = any(
                    other < packet_time and sampler.tick(other) == sampler.tick(packet_time)
                    for other in recent_packet_times
                )
                recent_packet_times.append(packet_time)
                # NONREF still decodes the frame if other frames refer to it.
                decoder.skip_frame = "NONREF" if will_be_dropped else "DEFAULT"
            try:
                frames = decoder.decode(packet if packet.size else None)
            except av.FFmpegError:
                self.damaged += 1
                continue
            for frame in frames:
                if ignore_timestamps or frame.pts is None or stream.time_base is None:
                    time += frame_seconds
                else:
                    timestamp = float(frame.pts * stream.time_base)
                    if origin is None or timestamp - origin < time - MAX_CLOCK_JUMP_SECONDS:
                        origin = timestamp - (time + frame_seconds)
                        recent_packet_times.clear()
                    time = timestamp - origin
                yield time, frame

    def _packets(self, container: InputContainer, stream: VideoStream) -> Iterator[av.Packet[Any]]:
        """Yield the stream's packets, and then an empty one, which flushes the decoder."""
        try:
            for packet in container.demux(stream):
                if packet.size:
                    yield packet
        except av.FFmpegError:  # A truncated file: keep what came before.
            self.damaged += 1
        yield av.Packet()


def _display_size(frame: av.VideoFrame, stream: VideoStream, quarter_turns: int) -> Size:
    """Return the height and width at which a player shows `frame`: rotated, and with square pixels."""
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    return (width, frame.height) if quarter_turns % 2 else (frame.height, width)


def _to_upright_rgb(frame: av.VideoFrame, reformatter: VideoReformatter, size: Size, quarter_turns: int) -> Image:
    """Convert `frame` to RGB and rotate it anticlockwise. `size` is the height and width after the rotation."""
    height, width = size[::-1] if quarter_turns % 2 else size
    rows = frame.height if frame.interlaced_frame else height
    image = reformatter.reformat(frame, width, rows, "rgb24", interpolation="AREA").to_ndarray()
    if frame.interlaced_frame:  # The even and odd rows show different moments; keep the even ones.
        image = resize(image[::2], (height, width))
    return np.ascontiguousarray(np.rot90(image, quarter_turns))
