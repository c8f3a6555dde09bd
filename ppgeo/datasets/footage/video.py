"""Decodes video files with PyAV into upright RGB frames with square pixels and reliable times."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.datasets.footage.base import ASSUMED_FPS, MAX_CAMERA_FPS, Footage, Frame, FrameSampler
from ppgeo.datasets.footage.display import FrameConverter
from ppgeo.imaging.images import check_size

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts"),
    *(".mpg", ".mpeg", ".wmv", ".flv", ".3gp"),
    *(".h264", ".264", ".hevc", ".h265", ".265", ".mjpeg", ".mjpg"),
}
_BARE_FORMATS = ("h264", "hevc", "mjpeg", "jpeg_pipe", "mpjpeg")
"""FFmpeg's names for frames stored back to back, with no container and so with no timestamps."""
ALLOWED_CONTAINERS = ",".join(("mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,gif,yuv4mpegpipe", *_BARE_FORMATS))
"""The formats that FFmpeg may open. Playlists are left out: they would make it open other files and addresses."""
MAX_CLOCK_JUMP_SECONDS = 1.0
"""A timestamp that goes back by more than this means that the file's clock restarted, as in joined recordings."""
_STILL_PICTURES = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
"""Marks the streams that hold a cover or thumbnails."""
_MAX_PREVIEW_WIDTH = 0.5
"""A stream that is narrower than this fraction of the file's widest is a preview."""
_DECODER_THREADS = 8
"""More than a small machine has cores, because a skipped frame holds a thread without using it."""


def has_video_suffix(path: Path) -> bool:
    """Return whether `path` is named like a video file."""
    return path.suffix.lower() in VIDEO_SUFFIXES


class Video(Footage):
    """A video file. If it is damaged or truncated, the frames that can still be decoded are used."""

    def duration(self) -> float | None:
        """Return the length in seconds, or None if the file states neither that nor a frame rate."""
        with self._open() as (container, stream):
            if container.format.name not in _BARE_FORMATS:
                return container.duration / av.time_base if container.duration else None
            if _stated_fps(container, stream) is None or stream.time_base is None:
                return None
            # FFmpeg works out each packet's duration from the stated rate. Nothing is decoded.
            ticks = sum(packet.duration or 0 for packet in self._packets(container, stream))
            return float(ticks * stream.time_base) or None

    def assumed_fps(self) -> float | None:
        """Return `ASSUMED_FPS` for a bare stream that states no frame rate, and None for any other video."""
        with self._open() as (container, stream):
            is_unknown = container.format.name in _BARE_FORMATS and _stated_fps(container, stream) is None
            return ASSUMED_FPS if is_unknown else None

    def read(self, fps: float | None, width: int | None) -> Iterator[Frame]:
        """Decode the frames, correcting orientation, non-square pixels, interlacing and HDR colours."""
        with self._open() as (container, stream):
            frame_seconds = 1 / (_stated_fps(container, stream) or ASSUMED_FPS)
            if fps and width and stream.codec_context.width >= 4 * width:
                # Deblocking is a large part of decoding, and shrinking this much hides the blocks anyway.
                stream.codec_context.options = {"skip_loop_filter": "all"}
            sampler = FrameSampler(fps, frame_seconds)
            converter: FrameConverter | None = None
            for time, frame in self._decode(container, stream, sampler, frame_seconds):
                if sampler.accept(time):
                    converter = converter or FrameConverter(frame, stream, width)
                    yield Frame(time, converter.to_image(frame))

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        try:
            container = av.open(str(self.path.absolute()), options={"format_whitelist": ALLOWED_CONTAINERS})
        except av.FFmpegError as error:
            raise UserError(f"{self.name}: is not a readable video ({first_line(error)})") from error
        with container:
            stream = _main_stream(container)
            if stream is None:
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
        is_bare = container.format.name in _BARE_FORMATS
        # AVI stores no display times, so reordered frames come with shuffled ones. A bare stream's are made up.
        ignore_timestamps = is_bare or (is_avi and decoder.has_b_frames)
        can_skip = sampler.fps and decoder.name in ("h264", "hevc") and not (is_avi or is_bare)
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
                if ignore_timestamps and time >= 0:
                    time += frame_seconds  # Otherwise all later frames would be too early.
                continue
            for frame in frames:
                if ignore_timestamps or frame.pts is None or stream.time_base is None:
                    time = round(time + frame_seconds, 9)  # So that rounding errors do not add up.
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


def _main_stream(container: InputContainer) -> VideoStream | None:
    """Return the first video stream that can be decoded and is no cover or preview, or None if there is none.

    A dashcam stores its front camera first. FFmpeg's own choice, by bit rate, may be the rear one.
    """
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context is not None and not stream.disposition & _STILL_PICTURES
    ]
    moving = [stream for stream in streams if stream.frames != 1] or streams
    widest = max((stream.codec_context.width for stream in moving), default=0)
    return next((stream for stream in moving if stream.codec_context.width >= _MAX_PREVIEW_WIDTH * widest), None)


def _stated_fps(container: InputContainer, stream: VideoStream) -> float | None:
    """Return the frame rate that the file states, or None if it states none that a camera could have."""
    if container.format.name not in _BARE_FORMATS:
        return float(stream.average_rate or stream.guessed_rate or 0) or None
    # FFmpeg calls every bare stream 25 fps. Only the codec's own header knows, and some put a clock's rate there.
    fps = float(stream.codec_context.framerate or 0)
    return fps if 0 < fps <= MAX_CAMERA_FPS else None
