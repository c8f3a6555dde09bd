"""`--exclude`: the frames in its ranges get no label, and no others change."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppgeo.core.errors import UserError
from ppgeo.datasets.logs.exclude import parse_exclusion
from ppgeo.datasets.logs.find import read_drives
from ppgeo.imaging.images import save
from tests.helpers import save_video

TIMES = np.arange(30) / 10


def write_log(video, header, rows, level=0):
    if not video.exists():
        save_video(video, [np.full((16, 32, 3), level + number, np.uint8) for number in range(30)])
    video.with_suffix(".csv").write_text("\n".join([header, *(f"{first},{second}" for first, second in rows)]))
    return video


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exclude")
    write_log(folder / "a.mp4", "time,steering", zip(TIMES, TIMES, strict=True))
    write_log(folder / "b.mp4", "frame,steering", zip(range(1, 31), TIMES, strict=True), level=100)
    return folder


def unlabelled(drive):
    return np.flatnonzero(np.isnan(drive.labels_at(TIMES, ["steering"]))).tolist()


@pytest.mark.parametrize(
    ("entries", "in_a", "in_b"),
    [
        (["1s-1.2s"], [10, 11, 12], [10, 11, 12]),
        (["a:0:01-0:01.1", "b.csv:2.85s-"], [10, 11], [29]),
        (["a.mp4:-0.1s", "a:0.05-0.25s"], [0, 1, 2], []),
        (["5-6"], [5, 6], [4, 5]),
        (["30"], [], [29]),
    ],
)
def test_excluded_frames_have_no_label_and_are_counted(folder, entries, in_a, in_b):
    for drive, frames in zip(read_drives(folder, exclude=entries), (in_a, in_b), strict=True):
        assert unlabelled(drive) == frames and drive.skipped["excluded"] == len(frames)
        assert np.delete(drive.labels_at(TIMES, ["steering"]), frames) == pytest.approx(np.delete(TIMES, frames))


@pytest.mark.parametrize("holds", [False, True])
def test_a_range_between_two_records(tmp_path, holds):
    video = write_log(tmp_path / "a.mp4", "time,steering", [(number * 0.4, number) for number in range(9)])
    (drive,) = read_drives(video, exclude=["0.55s-0.65s"])
    assert unlabelled(replace(drive, holds_labels=holds)) == [6]


def test_an_excluded_record_reaches_no_frame(tmp_path):
    rows = [(number * 0.4, 50 if number == 3 else number % 2) for number in range(9)]
    (drive,) = read_drives(write_log(tmp_path / "a.mp4", "time,steering", rows), exclude=["3"])
    assert np.nanmax(drive.labels_at(TIMES, ["steering"])) == pytest.approx(1)
    assert unlabelled(replace(drive, holds_labels=True, times=drive.times - 1e-9)) == [12, 13, 14, 15]


def test_on_another_clock_times_stay_and_records_move(folder):
    (drive,) = read_drives(folder / "a.mp4", exclude=["0.5s-0.6s", "20-21"])
    assert unlabelled(replace(drive, times=drive.times + 0.2)) == [0, 1, 5, 6, 22, 23]


def test_a_tub_is_excluded_by_its_own_indexes(tmp_path):
    records = [{"_index": index, "cam/image_array": f"{index}.jpg", "user/angle": index} for index in range(100, 106)]
    for record in records:
        save(tmp_path / "tub/images" / record["cam/image_array"], np.zeros((16, 32, 3), np.uint8))
    (tmp_path / "tub/catalog_0.catalog").write_text("\n".join(map(json.dumps, records)))
    (tmp_path / "tub/manifest.json").write_text('{"deleted_indexes": [101]}')
    (drive,) = read_drives(tmp_path, exclude=["tub:103-104"])
    steering = drive.labels_at(drive.times, ["steering"])
    assert steering[np.isfinite(steering)].tolist() == [100, 102, 105]
    assert drive.skipped == {"deleted": 1, "excluded": 2}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("10s-25s", "matches no frame"),
        ("1.01s-1.02s", "matches no frame"),
        ("100-", "has the records 0-29"),
        ("c:1s-2s", "no log is named 'c'"),
        ("2s-1s", "ends before it starts"),
        ("1.5-2.5", "must be a range"),
        ("1s-20", "must be a range"),
        ("-", "must be a range"),
        ("0s-", "leaves none"),
    ],
)
def test_refusals_name_the_cause(folder, entry, cause):
    with pytest.raises(UserError, match=cause):
        read_drives(folder, exclude=[entry])


@given(
    st.sampled_from(["", "tub-1", "C:/logs/a b.mp4", "20240101_120000"]),
    st.integers(0, 9000),
    st.none() | st.integers(0, 9000),
    st.sampled_from(["{n}", "{n}s", "{h}:{m:02}:{s:02}"]),
)
def test_any_range_is_parsed_back(name, first, length, form):
    def spell(number):
        return form.format(n=number, h=number // 3600, m=number // 60 % 60, s=number % 60)

    entry = f"{name}{':' * bool(name)}{spell(first)}-{'' if length is None else spell(first + length)}"
    last = math.inf if length is None else first + length
    assert parse_exclusion(entry) == (entry, name, form != "{n}", (first, last))
