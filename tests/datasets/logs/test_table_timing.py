"""A table's rows reach the right frames of its video, whatever the two say about time."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppgeo.core.errors import UserError
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.logs.find import read_drives
from ppgeo.datasets.tables.timestamps import read_timestamps
from ppgeo.imaging.images import save
from tests.helpers import encode_video

FRAMES = 60
IMAGES = [np.full((16, 32, 3), 4 * number, np.uint8) for number in range(FRAMES)]
RAMP = np.arange(FRAMES) / 100


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """The same frames, marked with each rate."""
    return {fps: encode_video(tmp_path_factory.mktemp("video") / "a.mp4", IMAGES, fps=fps) for fps in (5, 10, 20, 30)}


def write(video, header, *columns, separator=","):
    rows = (separator.join(map(str, row)) for row in zip(*columns, strict=True))
    video.with_suffix(".csv").write_text("\n".join([header, *rows]))
    return video


def read(path, columns=()):
    (drive,) = read_drives(path, columns)
    times = np.array([frame.time for frame in drive.footage.frames()])
    return times, drive.labels_at(times, ["steering"])[:, 0]


def assert_ramp(path, columns=()):
    assert read(path, columns)[1] == pytest.approx(RAMP, abs=1e-4)


@pytest.mark.parametrize("fps", [5, 20, 30])
@pytest.mark.parametrize("start", [0, 5, 1_700_000_000])
def test_a_row_for_each_frame_overrules_the_containers_rate(videos, fps, start, caplog):
    times, steering = read(write(videos[fps], "time,steering", start + 10 * RAMP, RAMP))
    assert steering == pytest.approx(RAMP) and times == pytest.approx(10 * RAMP, abs=1e-3)
    assert "60 rows in 5.9 s" in caplog.text


def test_rows_are_matched_when_sorted_backwards_or_followed_by_a_total(videos):
    assert_ramp(write(videos[30], "time,steering", 10 * RAMP[::-1], RAMP[::-1]))
    assert_ramp(write(videos[30], "time,steering", [*10 * RAMP, "Total"], [*RAMP, 17.7]))


def test_nearly_a_row_for_each_frame_needs_a_frame_column(videos):
    with pytest.raises(UserError, match=r"59 rows in 5\.8 s, and a\.mp4 has 60 frames in 2\.0 s"):
        read_drives(write(videos[30], "time,steering", 10 * RAMP[:59], RAMP[:59]))
    _, steering = read(write(videos[30], "time,frame,steering", 10 * RAMP[:59], range(59), RAMP[:59]))
    assert steering[:59] == pytest.approx(RAMP[:59])


def test_a_video_without_a_rate_takes_its_tables(videos, monkeypatch):
    monkeypatch.setattr(Video, "assumed_fps", lambda video: 30.0)
    times, steering = read(write(videos[30], "time,steering", 10 * RAMP, RAMP))
    assert steering == pytest.approx(RAMP) and times[-1] == pytest.approx(5.9)
    times, steering = read(write(videos[30], "time,frame,steering", 10 * RAMP[:30], range(30), RAMP[:30]))
    assert steering[:30] == pytest.approx(RAMP[:30]) and times[-1] == pytest.approx(5.9)
    with pytest.raises(UserError, match=r"a\.mp4: states no frame rate"):
        read_drives(write(videos[30], "time,steering", np.arange(300) / 50, np.arange(300)))


@pytest.mark.parametrize(("start", "end", "rate"), [(0, 3, 10), (2, 6, 10), (0, 12, 10), (-3, 9, 50), (1, 4, 50)])
def test_a_shorter_or_longer_table_is_believed_without_decoding_the_video(videos, monkeypatch, start, end, rate):
    times = np.arange(start * rate, end * rate + 1) / rate
    monkeypatch.setattr("ppgeo.datasets.logs.from_table.video_length.VideoLength.frame_times", None)
    frame_times, steering = read(write(videos[10], "time,steering", times, times / 10))
    is_covered = (frame_times >= start) & (frame_times <= end)
    assert steering[is_covered] == pytest.approx(RAMP[is_covered]) and np.isnan(steering[~is_covered]).all()


@pytest.mark.parametrize("start", [-3, 1, 5])
@pytest.mark.parametrize("rate", [10, 50])
def test_a_table_as_long_as_its_video_starts_with_it(videos, start, rate):
    times = np.arange(6 * rate) / rate
    assert_ramp(write(videos[10], "time,steering", start + times, times / 10))
    assert read_drives(videos[10])[0].guessed_shift == -start


def test_a_clock_that_runs_fast_is_read(videos):
    times = np.arange(300) / 50
    (drive,) = read_drives(write(videos[10], "time,steering", 1.02 * times, times))
    assert drive.times == pytest.approx(1.02 * times)


@pytest.mark.parametrize("first", [0, 1, 4200])
@pytest.mark.parametrize("heading", ["frame", "time"])
def test_frame_numbers_count_from_anywhere(videos, first, heading):
    times, steering = read(write(videos[20], f"{heading},steering", first + np.arange(FRAMES), RAMP))
    assert steering == pytest.approx(RAMP) and times[-1] == pytest.approx(2.95)


@pytest.mark.parametrize("kept", [slice(0, 30), slice(30, 60), slice(0, 60, 5)])
def test_some_of_the_frames_counted_from_one(videos, kept):
    _, steering = read(write(videos[10], "frame,steering", np.arange(1, 61)[kept], RAMP[kept]))
    assert steering[kept] == pytest.approx(RAMP[kept])


def test_times_that_may_be_frames_or_seconds_are_refused(videos):
    with pytest.raises(UserError, match="counts seconds or frames"):
        read_drives(write(videos[20], "time,steering", range(45), RAMP[:45]))
    assert read(write(videos[20], "time (s),steering", range(45), RAMP[:45]))[1][20] == pytest.approx(0.01)


CLOCKS_AT_MIDNIGHT = {
    "clock": lambda s: f"{s // 3600 % 24:02.0f}:{s // 60 % 60:02.0f}:{s % 60:06.3f}",
    "minutes": lambda s: f"{s // 60 % 60:02.0f}:{s % 60:06.3f}",
    "twelve hours": lambda s: f"{s // 3600 % 12 + 1:.0f}:{s // 60 % 60:02.0f}:{s % 60:06.3f}",
    "seconds": lambda s: f"{s % 86400:.3f}",
    "milliseconds": lambda s: f"{s % 86400 * 1000:.0f}",
    "fraction of a day": lambda s: f"{s / 86400 % 1:.12f}",
}


@pytest.mark.parametrize("clock", CLOCKS_AT_MIDNIGHT)
def test_clocks_keep_counting_past_midnight(videos, clock):
    times = np.arange(300) / 50
    assert_ramp(write(videos[10], "time,steering", map(CLOCKS_AT_MIDNIGHT[clock], 86398 + times), times / 10))


@pytest.fixture(scope="module")
def stills(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stills")
    for number in range(40):
        save(folder / f"{number}.jpg", IMAGES[number])
    return folder


@given(st.integers(0, 999), st.sampled_from([33, 50, 100]), st.sampled_from([":{}", ":{:03}", ".{:03}"]))
def test_milliseconds_with_and_without_leading_zeros(stills, start, step, spelling):
    moments = [divmod(start + number * step, 1000) for number in range(40)]
    lines = [f"{n}.jpg {n},2018-07-01 17:09:{s:02}{spelling.format(ms)}" for n, (s, ms) in enumerate(moments)]
    (stills / "data.txt").write_text("\n".join(lines))
    (drive,) = read_drives(stills / "data.txt")
    assert np.diff(drive.times) == pytest.approx(step / 1000, abs=1e-5) and drive.steering_unit == "deg"


@pytest.mark.parametrize(
    "spell",
    [
        lambda n: f"17:09:{(12 + 50 * n) // 1000}.{(12 + 50 * n) % 1000}",
        lambda n: f"{1_700_000_000 + n // 20}.{n % 20 * 50_000_000}",
        lambda n: f"{5.012 + n / 20:g}",
        lambda n: f"00:00:{n // 20:02}:{n % 20:02}",
    ],
    ids=["unpadded after a point", "unpadded nanoseconds", "trailing zeros dropped", "timecode"],
)
def test_other_spellings_of_a_fraction(stills, spell):
    (stills / "log.csv").write_text("image,steering,time\n" + "".join(f"{n}.jpg,{n},{spell(n)}\n" for n in range(40)))
    (drive,) = read_drives(stills / "log.csv")
    assert drive.times == pytest.approx(np.arange(40) / 20, abs=1e-5)
    assert drive.labels["steering"].tolist() == list(range(40))


@pytest.mark.parametrize("line", ["{n}.jpg\N{NO-BREAK SPACE}{n},{date}", "{n}.jpg {n},{date},dry"])
@pytest.mark.parametrize("day", ["2018-07-21", "21/07/2018"])
def test_sully_chens_lines_after_a_spreadsheet(stills, line, day):
    (stills / "data.txt").write_text("\n".join(line.format(n=n, date=f"{day} 17:09:44:{n}00") for n in range(10)))
    assert read_drives(stills / "data.txt")[0].times == pytest.approx(np.arange(10) / 10, abs=1e-5)


@pytest.mark.parametrize("header", ["time (s) steering (rad) speed", "# time [s]  steering [rad]  speed [m / s]"])
def test_units_in_a_header_between_spaces(videos, header):
    assert_ramp(write(videos[10], header, 10 * RAMP, RAMP, 5 + RAMP, separator=" "))
    (drive,) = read_drives(videos[10])
    assert (drive.steering_unit, drive.labels["speed"][0], drive.columns["time"][:4]) == ("rad", 5, "time")


@pytest.mark.parametrize("header", ["time s steering rad speed", "elapsed time steering speed"])
def test_headings_of_two_words_between_spaces_are_refused(videos, header):
    with pytest.raises(UserError, match="words for 3 columns"):
        read_drives(write(videos[10], header, 10 * RAMP, RAMP, 5 + RAMP, separator=" "))


def test_rules_and_fences_are_not_rows(videos):
    assert_ramp(write(videos[10], "```\nsteering,speed\n-,-", [*RAMP, "```"], [*RAMP, ""]))


@pytest.mark.parametrize("named", [".", "out-key.csv", "out-video.mp4"])
def test_a_video_and_a_table_of_different_names(videos, tmp_path, named):
    shutil.copy(videos[10], tmp_path / "out-video.mp4")
    write(tmp_path / "out-key", "ts,frame,wheel", 1_700_000_000_000 + 100 * np.arange(60), range(1, 61), RAMP)
    write(tmp_path / "out-key-btn", "ts,frame,btn", range(60), range(60), range(60))
    assert_ramp(tmp_path / named, ["steering=wheel"])


def test_different_names_are_paired_by_their_numbers(videos, tmp_path):
    for fps in (10, 20):
        shutil.copy(videos[fps], tmp_path / f"out-video-{fps}.mp4")
        write(tmp_path / f"out-key-{fps:03}", "frame,steering", range(60), fps + RAMP)
    pairs = [(drive.footage.path.name, drive.labels["steering"][0]) for drive in read_drives(tmp_path)]
    assert pairs == [("out-video-10.mp4", 10), ("out-video-20.mp4", 20)]


@pytest.mark.parametrize(("table", "rows"), [("drive2", 60), ("parking", 20)])
def test_the_table_of_another_drive_is_not_paired(videos, tmp_path, table, rows):
    shutil.copy(videos[10], tmp_path / "drive1.mp4")
    write(tmp_path / table, "time,steering", 10 * RAMP[:rows], RAMP[:rows])
    with pytest.raises(UserError, match="no video of the same name"):
        read_drives(tmp_path)


def test_a_table_of_images_is_not_paired_with_a_preview(videos, tmp_path):
    shutil.copy(videos[10], tmp_path / "preview.mp4")
    for number in range(3):
        save(tmp_path / f"{number}.jpg", IMAGES[number])
    write(tmp_path / "labels", "frame,steering", range(3), RAMP[:3])
    assert len(read_drives(tmp_path)[0].footage.files()) == 3
    with pytest.raises(UserError, match="has no table"):
        read_drives(tmp_path / "preview.mp4")


@given(
    st.sampled_from(["", "timestamp\n", "Drive 3\n\n", "# Exported: 2015-02-14\nsep=;\n"]),
    st.sampled_from(["{s:e}", "{ms}", "1700000000{ms:03}000000", "2011-09-26 13:02:25.{ms:03}", "26/09/2011 1:02:{s}"]),
    st.sampled_from(["", ",", ";note", "\tnote"]),
)
def test_timestamp_files_as_people_save_them(stills, top, spelling, end):
    path = stills / "times.txt"
    path.write_text(top + "".join(spelling.format(s=n / 20, ms=50 * n) + end + "\n" for n in range(12)))
    assert np.diff(read_timestamps(path, 12)) == pytest.approx(0.05, abs=1e-5)
    assert read_timestamps(path, 13) is None
