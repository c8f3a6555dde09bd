"""Codes such as -9999 are skipped; rare but real labels are not."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppgeo.datasets.logs.find import read_drives
from ppgeo.imaging.images import save
from tests.helpers import save_video

ROWS = 60
FRAME = np.zeros((16, 32, 3), np.uint8)
WAVE = np.sin(np.arange(ROWS) / 3)
SENTINELS = [-9999, 9999, -999, 65535, -32768, 32767, 2**31 - 1, 1e30, -3.4e38, 1e12]


def mostly(usual, *rare):
    values = np.zeros(ROWS) + usual
    values[30 : 30 + len(rare)] = rare
    return values


REAL = {
    "radians": 0.4 * WAVE,
    "degrees": 500 * WAVE,
    "keyboard": mostly(0, 1, 1, 0, -1),
    "keyboard in degrees, with noise": mostly(1e-6 * WAVE, 540),
    "one sharp turn": mostly(0.5 * WAVE, -20, -99, -280, -450, -280, -99, -20),
    "a pedal pressed once": mostly(0, 100),
    "servo pulses": (1500 + 30 * WAVE).round(),
    "servo pulses at full lock": mostly(1500, 999, 2000),
}
REAL_BUT_LIKE_CODES = {
    "a raw pedal": mostly(WAVE.round() + 1, 4095),
    "brake pressure in pascals": mostly(0, 4e6),
    "a joystick, all or nothing": mostly(0, -32768, 0, 32767),
    "a joystick that reaches one end": mostly((9000 * WAVE).round(), -32768),
    "tenths of a degree": mostly(WAVE.round(), -300, -700, -950, -999, -950, -700, -300),
    "thousandths, all or nothing": mostly(0, 999, -999),
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return save_video(tmp_path_factory.mktemp("labels") / "a.mp4", [FRAME] * ROWS)


def read(video, column, values):
    columns = {"time": np.arange(ROWS) / 10, "steering": WAVE} | {column: values}
    np.savetxt(
        video.with_suffix(".csv"),
        np.transpose([*columns.values()]),
        "%.17g",
        ",",
        header=",".join(columns),
        comments="",
    )
    (drive,) = read_drives(video, state=["yaw"] if column == "yaw" else [])
    return drive


@pytest.mark.parametrize("kind", REAL | REAL_BUT_LIKE_CODES)
def test_real_labels_are_kept(video, kind):
    values = (REAL | REAL_BUT_LIKE_CODES)[kind]
    drive = read(video, "steering", values)
    assert not drive.skipped and drive.labels["steering"].tolist() == values.tolist()


@pytest.mark.parametrize("kind", REAL)
@given(st.sampled_from(["steering", "speed", "brake", "yaw"]), st.sampled_from(SENTINELS), st.integers(1, 20))
def test_a_run_of_sentinels_is_skipped_and_counted(video, kind, column, sentinel, count):
    values = REAL[kind].copy()
    values[5 : 5 + count] = sentinel
    drive = read(video, column, values)
    assert drive.skipped == {"impossible label": count}
    assert drive.labels["state:yaw" if column == "yaw" else column].tolist() == values[values != sentinel].tolist()


def test_sentinels_do_not_hide_each_other(video):
    assert read(video, "steering", mostly(WAVE, *SENTINELS, -99, -8888)).skipped == {"impossible label": 12}


def test_a_column_of_sentinels_is_left_out_with_a_warning(video, caplog):
    drive = read(video, "speed", mostly(-9999, 3))
    assert (list(drive.labels), len(drive.times)) == (["steering"], ROWS) and "speed" in caplog.text


def test_sentinels_in_a_tub(tmp_path):
    records = []
    for number, value in enumerate([0, 1, -9999, -1, 1e30, 0, 10**400]):
        save(tmp_path / "images" / f"{number}.jpg", FRAME)
        records.append(json.dumps({"cam/image_array": f"{number}.jpg", "user/angle": value}))
    (tmp_path / "catalog_0.catalog").write_text("\n".join(records))
    (drive,) = read_drives(tmp_path)
    assert drive.labels["steering"].tolist() == [0, 1, -1, 0]
    assert drive.skipped == {"impossible label": 2, "unreadable label": 1}
