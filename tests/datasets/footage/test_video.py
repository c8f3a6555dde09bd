from fractions import Fraction

import cv2
import numpy as np
import pytest

from ppgeo.core.errors import UserError
from ppgeo.datasets.discover import find_recordings, open_footage
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.synthetic.drive import SyntheticDrive
from ppgeo.imaging.images import save
from tests.helpers import difference, encode_video, save_video

CODEC_NOISE = 5
QUIET_X265 = {"x265-params": "log-level=none", "crf": "18"}


@pytest.fixture(scope="module")
def at_30_fps():
    return [frame.image for frame in SyntheticDrive(seconds=2, fps=30).frames()]


def assert_shows_the_drive(path, at_30_fps, slack=1 / 30):
    frames = list(Video(path).frames(fps=10))
    assert [frame.time for frame in frames][:20] == pytest.approx(np.arange(20) / 10, abs=slack + 1e-3)
    for time, image in frames:
        near = range(max(0, round(time * 30) - 2), min(60, round(time * 30) + 3))
        errors = {number: difference(image, at_30_fps[number]) for number in near}
        assert min(errors, key=errors.get) == round(time * 30)
        assert min(errors.values()) < CODEC_NOISE


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "options"),
    [
        ("a.mp4", "libx264", "yuv420p", None),
        ("a.mov", "libx264", "yuv420p", None),
        ("a.mkv", "libx264", "yuv444p", None),
        ("a.ts", "libx264", "yuv420p", None),
        ("a.avi", "libx264", "yuv420p", None),
        ("a.avi", "mjpeg", "yuvj420p", {"qmax": "3"}),
        ("a.mp4", "libx265", "yuv420p", QUIET_X265),
        ("a.mkv", "libx265", "yuv420p10le", QUIET_X265),
        ("a.webm", "libvpx-vp9", "yuv420p", {"crf": "20", "b": "0", "cpu-used": "5"}),
        ("a.mp4", "libsvtav1", "yuv420p", {"crf": "20", "preset": "10"}),
    ],
)
def test_containers_and_codecs_agree(tmp_path, at_30_fps, name, codec, pixels, options):
    assert_shows_the_drive(encode_video(tmp_path / name, at_30_fps, codec, 30, None, pixels, options), at_30_fps, 0)


def test_sampling_follows_time_at_any_rate(tmp_path, at_30_fps):
    assert_shows_the_drive(encode_video(tmp_path / "slow.mp4", at_30_fps[::3]), at_30_fps)
    kept = [number for number in range(60) if number < 20 or number % 2 == 0]
    varying = encode_video(tmp_path / "vfr.mkv", [at_30_fps[n] for n in kept], fps=30, times=np.divide(kept, 30))
    assert_shows_the_drive(varying, at_30_fps)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotation_is_applied(tmp_path, at_30_fps, turns):
    stored = [np.rot90(image, -turns) for image in at_30_fps]
    path = encode_video(tmp_path / "a.mp4", stored, fps=30, adjust=lambda s: s.set_display_rotation(90 * turns))
    assert_shows_the_drive(path, at_30_fps)


def test_wide_pixels_become_square(tmp_path, at_30_fps):
    squeezed = [cv2.resize(image, (192, 144), interpolation=cv2.INTER_AREA) for image in at_30_fps]

    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    assert_shows_the_drive(encode_video(tmp_path / "a.mp4", squeezed, fps=30, adjust=widen), at_30_fps)


def test_interlaced_frames_show_one_moment(tmp_path):
    woven = np.zeros((64, 96, 3), np.uint8)
    woven[::2] = 200
    path = encode_video(tmp_path / "a.mp4", [woven] * 3, options={"x264-params": "tff=1", "crf": "5"})
    assert all(difference(frame.image, 200) < CODEC_NOISE for frame in Video(path).frames())


def test_a_truncated_file_gives_the_frames_it_has(tmp_path, pictures):
    path = encode_video(tmp_path / "a.ts", pictures[:60])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert 15 < len(list(Video(path).frames())) < 45


def test_joined_transport_streams_keep_counting(tmp_path, pictures):
    path = encode_video(tmp_path / "a.ts", pictures[:30])
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.time for frame in Video(path).frames()] == pytest.approx(np.arange(60) / 10, abs=1e-3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_metadata_need_not_be_utf_8(tmp_path, pictures, suffix):
    def name_the_camera(stream):
        stream.container.metadata["title"] = "CAMERA"
        stream.metadata["title"] = "CAMERA"

    path = encode_video(tmp_path / f"a{suffix}", pictures[:5], adjust=name_the_camera)
    assert b"CAMERA" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"CAMERA", b"\xd0\xd0\xb3\xb5\xff\xfe"))
    assert len(list(Video(path).frames())) == 5


def test_a_playlist_posing_as_a_video_is_not_followed(tmp_path, pictures):
    save_video(tmp_path / "private.mp4", pictures[:5])
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(UserError, match="not a readable video"):
        next(Video(tmp_path / "a.mp4").frames())


def test_an_oversized_video_is_refused(tmp_path):
    with pytest.raises(UserError, match="limit is 8192"):
        next(Video(encode_video(tmp_path / "a.mp4", [np.zeros((16, 8400, 3), np.uint8)])).frames())


@pytest.mark.parametrize(
    ("name", "step"),
    [
        (lambda n: f"{n}.png", 0.1),
        (lambda n: f"{1479425441182877835 + n * 50_000_000}.jpg", 0.05),
        (lambda n: f"center_2016_12_01_13_30_48_{n * 70:03}.JPG", 0.07),
    ],
)
def test_image_folders_are_in_natural_order_with_their_times(tmp_path, name, step):
    for number in range(12):
        save(tmp_path / name(number), np.full((8, 8, 3), 20 * number, np.uint8))
    frames = list(open_footage(tmp_path).frames())
    assert [round(frame.image.mean() / 20) for frame in frames] == list(range(12))
    assert [frame.time for frame in frames] == pytest.approx(step * np.arange(12), abs=1e-5)


def test_discovery_takes_one_kitti_camera_and_passes_over_strays(tmp_path, pictures):
    for number in range(6):
        for folder in ("sync/image_02/data", "sync/image_03/data", "dir-0"):
            save(tmp_path / folder / f"{number:010}.png", pictures[number])
        save(tmp_path / "depth" / f"{number}.png", np.ones((8, 8), np.uint16))
    stamps = "".join(f"2011-09-26 13:02:25.{number * 125_000_000:09}\n" for number in range(6))
    (tmp_path / "sync/image_02/timestamps.txt").write_text(stamps)
    save_video(tmp_path / "nested/a b: 100%d é.MP4", pictures[:5])
    save(tmp_path / "nested/cover.jpg", pictures[0])
    (tmp_path / "nested/._a.mp4").write_text("shadow")
    (tmp_path / "notes.txt").write_text("sunny")
    found = {str(f.path.relative_to(tmp_path)): list(f.frames())[-1].time for f in find_recordings(tmp_path)}
    assert found == pytest.approx({"dir-0": 0.5, "nested/a b: 100%d é.MP4": 0.4, "sync/image_02/data": 0.625})
