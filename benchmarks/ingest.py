"""Ingest of 1080p H.264, against decord merely decoding the same frames. Needs `pip install decord`."""

import argparse
import json
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import av
from measure import in_own_process

FPS, SECONDS = 30, 20


def make_videos(source, folder):
    """`source` as 20 s of 1080p at 30 fps and a dashcam's 12 Mbit/s, and that clip ten times over."""
    short, long = folder / "short.mp4", folder / "long.mp4"
    with av.open(str(source)) as original, av.open(str(short), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "g": "60"})
        stream.codec_context.width = 1920
        stream.codec_context.height = 1080
        stream.codec_context.bit_rate = 12_000_000
        for number, frame in zip(range(FPS * SECONDS), original.decode(video=0), strict=False):
            large = frame.reformat(1920, 1080, "yuv420p")
            large.pts, large.time_base, large.pict_type = number, Fraction(1, FPS), 0
            container.mux(stream.encode(large))
        container.mux(stream.encode())
    with av.open(str(long), "w") as container:
        for repeat in range(10):
            with av.open(str(short)) as clip:
                stream = container.add_stream_from_template(clip.streams.video[0]) if repeat == 0 else stream
                shift = repeat * clip.streams.video[0].duration
                for packet in (packet for packet in clip.demux(video=0) if packet.size):
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    container.mux(packet)
    return {"short": short, "long": long}


def ours(video):
    import ppgeo

    ingest, started = ppgeo.ingest, time.perf_counter()
    result = ingest(video, tempfile.mkdtemp(dir=video.parent))
    return {"seconds": time.perf_counter() - started, "frames_kept": result["frames_kept"]}


def with_decord(video):
    import decord

    started = time.perf_counter()
    reader = decord.VideoReader(str(video))
    for _ in range(len(reader) // 3):  # Ten a second, as ingest samples them.
        reader.next()
        reader.skip_frames(2)
    return {"seconds": time.perf_counter() - started}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="driving footage of 600 frames or more")
    with tempfile.TemporaryDirectory() as scratch:
        results = {}
        for name, video in make_videos(parser.parse_args().video, Path(scratch)).items():
            ingest, decord = in_own_process(ours, video), in_own_process(with_decord, video)
            results[name] = {"ppgeo": ingest, "decord": decord, "speed_ratio": decord["seconds"] / ingest["seconds"]}
    print(json.dumps(results, indent=1))
