"""Images that are timed by the numbers in their names."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.footage.sequence import frame_numbers
from ppgeo.imaging.images import save


@given(
    missing=st.sets(st.integers(1, 38), max_size=15),
    first=st.integers(0, 10**20),
    step=st.integers(1, 100),
    pattern=st.sampled_from(["{}.jpg", "{:06}.png", "cam2_{}_1080p.jpg", "video01_{}_{angle}.png"]),
)
def test_holes_stay_open_whatever_the_step(missing, first, step, pattern):
    present = [number for number in range(40) if number not in missing]
    images = [Path(pattern.format(first + step * number, angle=number * 37 % 90)) for number in present]
    assert frame_numbers(images).tolist() == present


@given(st.lists(st.text("0123456789_a", min_size=1, max_size=250), min_size=1, max_size=6))
def test_any_names_give_rising_numbers(names):
    numbers = frame_numbers([Path(f"{name}.jpg") for name in names])
    assert (len(numbers), numbers[0]) == (len(names), 0)
    assert (np.diff(numbers) > 0).all()


@pytest.mark.parametrize(
    "names",
    ["0 2 5 7 10 12", "1000 1031 1069 1100 1129 1167", "12_58 12_59 13_00 13_01 13_02 13_03", "a b c d e f"],
    ids=["every 2.5th frame", "milliseconds", "minutes and seconds", "no numbers"],
)
def test_uneven_numbers_are_no_holes(names):
    assert frame_numbers([Path(f"{name}.jpg") for name in names.split()]).tolist() == list(range(6))


@pytest.mark.parametrize(("first", "assumed_fps", "holes"), [(4200, 10, [0.3]), (14794254410, None, [])])
def test_a_folder_says_whether_its_rate_is_assumed(tmp_path, first, assumed_fps, holes):
    numbers = np.array([0, 1, 2, 6, 7])
    for number in numbers:
        save(tmp_path / f"{first + number:06}.jpg", np.zeros((8, 8, 3), np.uint8))
    footage = open_footage(tmp_path)
    assert [frame.time for frame in footage.frames()] == pytest.approx(numbers / 10, abs=1e-5)
    assert footage.assumed_fps() == assumed_fps
    assert footage.hole_times() == pytest.approx(holes)
