"""Which stream of a file is read, and at what rate."""

import av
import numpy as np
import pytest

from ppgeo.datasets.discover import find_recordings
from ppgeo.datasets.footage.video import Video
from ppgeo.imaging.images import encode
from tests.helpers import encode_video


def gray_ramp(count=12, size=(128, 192)):
    return [np.full((*size, 3), 20 * number, np.uint8) for number in range(count)]


def assert_is_the_ramp(video, fps, numbers=range(12)):
    frames = list(video.frames())
    assert [round(frame.image.mean() / 20) for frame in frames] == list(numbers)
    assert [frame.time for frame in frames] == pytest.approx(np.array(numbers) / fps)


@pytest.mark.parametrize(
    ("suffix", "codec", "fps"),
    [(".h264", "libx264", 10), (".264", "libx264", 25), (".h265", "libx265", 30), (".265", "libx265", 12)],
)
def test_a_bare_stream_is_found_and_runs_at_the_rate_it_states(tmp_path, suffix, codec, fps):
    options = {"x265-params": "log-level=none"} if codec == "libx265" else {}
    encode_video(tmp_path / f"a{suffix}", gray_ramp(), codec, fps, options=options)
    (video,) = find_recordings(tmp_path)
    assert_is_the_ramp(video, fps)
    assert video.assumed_fps() is None
    assert video.duration() == pytest.approx(12 / fps)


@pytest.mark.parametrize(("fps", "options"), [(30, "vui-timing-info=0"), (90_000, "vui-timing-info=1")])
def test_a_bare_stream_without_a_believable_rate_says_what_it_assumes(tmp_path, fps, options):
    path = encode_video(
        tmp_path / "a.hevc", gray_ramp(), "libx265", fps, options={"x265-params": f"log-level=none:{options}"}
    )
    assert (Video(path).assumed_fps(), Video(path).duration()) == (10, None)
    assert_is_the_ramp(Video(path), 10)


def test_a_container_assumes_nothing(tmp_path):
    assert Video(encode_video(tmp_path / "a.avi", gray_ramp(), "mjpeg", 25, pixels="yuvj420p")).assumed_fps() is None


@pytest.mark.parametrize("size", [(16, 16), (480, 640)])
@pytest.mark.parametrize("is_from_http", [False, True])
def test_jpegs_back_to_back_are_a_video(tmp_path, size, is_from_http):
    jpegs = [encode(image) for image in gray_ramp(size=size)]
    if is_from_http:
        part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
        jpegs = [part % (len(jpeg), jpeg) for jpeg in jpegs]
    (tmp_path / "a.mjpeg").write_bytes(b"".join(jpegs))
    (video,) = find_recordings(tmp_path)
    assert_is_the_ramp(video, video.assumed_fps())


def test_a_damaged_jpeg_does_not_shift_the_later_ones(tmp_path):
    jpegs = [encode(image) for image in gray_ramp()]
    jpegs[4] = jpegs[4][:20] + jpegs[4][-2:]
    (tmp_path / "a.mjpg").write_bytes(b"".join(jpegs))
    video = Video(tmp_path / "a.mjpg")
    assert_is_the_ramp(video, 10, [0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11])
    assert video.damaged == 1


def noise(count, size):
    return list(np.random.default_rng(0).integers(0, 256, (count, *size, 3), np.uint8))


@pytest.mark.parametrize(
    "streams",
    [
        pytest.param([gray_ramp(), noise(12, (128, 192))], id="rear camera with a higher bit rate"),
        pytest.param([gray_ramp(), noise(12, (256, 384))], id="rear camera with larger frames"),
        pytest.param([noise(12, (16, 16)), gray_ramp()], id="preview first"),
        pytest.param([noise(1, (400, 600)), gray_ramp()], id="still picture first"),
    ],
)
def test_the_first_camera_of_several_streams_is_read(tmp_path, streams):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        for images in streams:
            container.add_stream("libx264", 10, height=images[0].shape[0], width=images[0].shape[1])
        for stream, images in zip(container.streams, streams, strict=True):
            for image in images:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            container.mux(stream.encode())
    assert_is_the_ramp(Video(tmp_path / "a.mp4"), 10)
