"""Video files, through PyAV."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.datasets.footage.base import Footage, Frame, Sampler
from ppgeo.imaging.arrays import Image, Size
from ppgeo.imaging.images import resize, shrunk_size

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts"),
    *(".mpg", ".mpeg", ".wmv", ".flv", ".3gp", ".h264", ".hevc"),
}
# Playlist formats are left out: they would make FFmpeg open other files and addresses.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,h264,hevc,ogg,gif,yuv4mpegpipe"
MAX_CLOCK_JUMP_SECONDS = 1.0


class Video(Footage):
    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        try:
            container = av.open(str(self.path.absolute()), options={"format_whitelist": CONTAINERS})
        except av.FFmpegError as error:
            raise UserError(f"{self.name}: is not a readable video ({first_line(error)})") from error
        with container:
            stream = container.streams.best("video")
            if not isinstance(stream, VideoStream) or stream.codec_context is None:
                raise UserError(f"{self.name}: has no video stream that can be decoded")
            decoder = stream.codec_context
            require(decoder.width, f"{self.name}: holds no readable frames")
            self.check_size((decoder.height, decoder.width))
            # More threads than a small machine has cores: a skipped frame holds one without using it.
            decoder.thread_type = "AUTO"
            decoder.thread_count = 8
            yield container, stream

    def duration(self) -> float | None:
        """Seconds, as the container states them."""
        with self._open() as (container, _):
            return container.duration / av.time_base if container.duration else None

    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]:
        with self._open() as (container, stream):
            frame_seconds = 1 / float(stream.average_rate or stream.guessed_rate or 25)
            if fps and width and stream.codec_context.width >= 4 * width:
                # Deblocking is a large part of decoding, and shrinking this much hides the blocks anyway.
                stream.codec_context.options = {"skip_loop_filter": "all"}
            sampler, scaler = Sampler(fps, frame_seconds), VideoReformatter()
            size: Size | None = None
            for time, frame in self._timed(container, stream, sampler, frame_seconds):
                if sampler.wants(time):
                    turns = round(frame.rotation / 90) % 4
                    size = size or shrunk_size(_display_size(frame, stream, turns), width)
                    yield Frame(time, _upright(frame, scaler, size, turns))

    def _timed(
        self, container: InputContainer, stream: VideoStream, sampler: Sampler, frame_seconds: float
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        """Decoded frames on a clock that starts at zero and runs on where the file's clock restarts."""
        # AVI stores no display times, so reordered frames come with shuffled ones.
        counted = container.format.name == "avi" and stream.codec_context.has_b_frames
        can_skip = sampler.fps and stream.codec_context.name in ("h264", "hevc") and container.format.name != "avi"
        recent: deque[float] = deque(maxlen=16)
        origin: float | None = None
        time = -frame_seconds
        for packet in self._packets(container, stream):
            if can_skip and origin is not None and packet.pts is not None and packet.time_base:
                due = float(packet.pts * packet.time_base) - origin
                # A frame is not needed if an earlier one serves its tick, unless other frames refer to it.
                unwanted = any(other < due and sampler.tick(other) == sampler.tick(due) for other in recent)
                recent.append(due)
                stream.codec_context.skip_frame = "NONREF" if unwanted else "DEFAULT"
            try:
                frames = stream.codec_context.decode(packet if packet.size else None)
            except av.FFmpegError:
                self.damaged += 1
                continue
            for frame in frames:
                if counted or frame.pts is None or stream.time_base is None:
                    time += frame_seconds
                else:
                    stamp = float(frame.pts * stream.time_base)
                    if origin is None or stamp - origin < time - MAX_CLOCK_JUMP_SECONDS:
                        origin = stamp - (time + frame_seconds)
                        recent.clear()
                    time = stamp - origin
                yield time, frame

    def _packets(self, container: InputContainer, stream: VideoStream) -> "Iterator[av.Packet[Any]]":
        try:
            yield from (packet for packet in container.demux(stream) if packet.size)
        except av.FFmpegError:  # A truncated file: keep what came before.
            self.damaged += 1
        yield av.Packet()  # Flushes the decoder.


def _display_size(frame: av.VideoFrame, stream: VideoStream, turns: int) -> Size:
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    return (width, frame.height) if turns % 2 else (frame.height, width)


def _upright(frame: av.VideoFrame, scaler: VideoReformatter, size: Size, turns: int) -> Image:
    height, width = size[::-1] if turns % 2 else size
    rows = frame.height if frame.interlaced_frame else height
    image = scaler.reformat(frame, width, rows, "rgb24", interpolation="AREA").to_ndarray()
    if frame.interlaced_frame:  # The two fields show different moments; keep one.
        image = resize(image[::2], (height, width))
    return np.ascontiguousarray(np.rot90(image, turns))
