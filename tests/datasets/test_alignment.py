from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppgeo.datasets.alignment.check import check_alignment
from ppgeo.datasets.alignment.motion import MotionSampler, SampledMotion
from ppgeo.datasets.alignment.stops import stands_or_reverses
from ppgeo.datasets.footage.base import Frame
from ppgeo.datasets.footage.video import Video
from ppgeo.datasets.logs.drive import Drive

TIMES = np.arange(0, 120, 0.05)
RESPONSE = 0.15


def wandering(seed, seconds_per_turn=2.0):
    noise = np.random.default_rng(seed).normal(size=len(TIMES))
    window = np.hanning(round(seconds_per_turn / 0.05))
    steering = np.convolve(noise, window, "same")
    return steering / steering.std()


def logged(steering, times=TIMES, **labels):
    return Drive(Video(Path("drive.mp4")), times, {"steering": steering} | labels, Counter())


def turning(steering, gain=0.3, noise=0.06):
    """The motion of a vehicle that follows `steering`, as noisy tracks would measure it."""
    times = np.arange(0.025, TIMES[-1], 0.3)
    yaw = gain * np.interp(times - RESPONSE, TIMES, steering) + np.random.default_rng(0).normal(0, noise, len(times))
    return SampledMotion(times, yaw, np.zeros(len(times), bool), np.zeros(len(times), bool))


def sampled(images, fps=10):
    sampler = MotionSampler()
    for number, image in enumerate(images):
        sampler.add(Frame(number / fps, image))
    return sampler.finish()


@settings(max_examples=15)
@given(seed=st.integers(0, 999), gain=st.sampled_from([0.3, -0.3]), straight=st.sampled_from([0, 1500]))
def test_labels_on_the_cameras_clock_are_left_alone(seed, gain, straight):
    steering = wandering(seed)
    drive = logged(straight + steering)
    alignment = check_alignment(drive, turning(steering, gain))
    assert alignment.status == "aligned"
    assert np.sign(alignment.correlation) == np.sign(gain)
    np.testing.assert_array_equal(alignment.apply(drive).times, TIMES)


@settings(max_examples=15)
@given(seed=st.integers(0, 999), shift=st.sampled_from([-3, 0, 1, 7]), speed=st.sampled_from([0.97, 1, 1.02]))
def test_another_clock_is_undone(seed, shift, speed):
    steering = wandering(seed)
    drive = logged(steering, TIMES * speed + shift)
    alignment = check_alignment(drive, turning(steering))
    assert alignment.status == ("aligned" if (shift, speed) == (0, 1) else "corrected")
    assert np.abs(alignment.apply(drive).times - TIMES).max() < 0.12


@pytest.mark.parametrize("jump_at", [60, 90])
def test_a_clock_that_jumps_is_refused(jump_at):
    steering = wandering(1)
    alignment = check_alignment(logged(steering, TIMES + 3 * (jump_at < TIMES)), turning(steering))
    assert alignment.status == "refused"
    assert "different clocks" in alignment.message


def test_a_shift_that_several_laps_would_explain_is_refused():
    steering = np.tile(wandering(2)[:200], 12)
    alignment = check_alignment(logged(steering, TIMES + 3), turning(steering))
    assert alignment.status == "refused"
    assert "about as well as" in alignment.message


def test_a_few_labels_on_a_lap_that_repeats_raise_no_alarm():
    steering = np.tile(wandering(2)[:200], 12)
    assert check_alignment(logged(steering[600:1000], TIMES[600:1000]), turning(steering)).status == "aligned"


def test_labels_of_another_drive_are_reported():
    assert check_alignment(logged(wandering(3)), turning(wandering(4))).status == "unrelated"


def test_a_drive_with_no_turns_says_that_it_cannot_be_checked():
    alignment = check_alignment(logged(wandering(3)), turning(0 * TIMES, noise=0.005))
    assert alignment.status == "unchecked"
    assert "no turns" in alignment.message


@pytest.mark.parametrize("offset", [0, -2.5])
def test_a_given_offset_overrides_the_picture(offset):
    steering = wandering(1)
    drive = logged(steering, TIMES + 7)
    moved = check_alignment(drive, turning(steering), offset).apply(drive)
    np.testing.assert_allclose(moved.times, TIMES + 7 + offset)


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_sampled_yaw_follows_the_road_even_if_frames_repeat(drive, pictures, repeats):
    motion = sampled([picture for picture in pictures for _ in range(repeats)], 10 * repeats)
    assert np.corrcoef(motion.yaw_rate, np.interp(motion.times, drive.times, drive.steering))[0, 1] > 0.95
    assert not motion.standing.any()
    assert not motion.reversing.any()


@pytest.mark.parametrize("dashboard_rows", [0, 50])
def test_standing_and_reversing_are_seen_in_the_picture(pictures, dashboard_rows):
    order = [*range(50), *[50] * 25, *range(50, 25, -1), *range(25, 75)]
    images = np.array([pictures[number] for number in order])
    if dashboard_rows:
        images[:, -dashboard_rows:] = pictures[0][:dashboard_rows, ::-1]
    times = np.arange(len(order)) / 10
    stopped = stands_or_reverses(logged(0 * times, times), sampled(images), times)
    assert stopped[54:96].all()
    assert not stopped[:48].any()
    assert not stopped[103:].any()


@pytest.mark.parametrize(
    ("column", "values", "unit", "expected"),
    [
        ("speed", [2, 0, -1, 2], None, [0, 1, 1, 0]),
        ("speed", [-2, 0, 1, -2], None, [0, 1, 1, 0]),
        ("speed", [2, 0, -1, 2], "rad/s", [0, 0, 1, 0]),  # It turns on the spot.
        ("speed", [0, 0, 0, 0], None, [0, 0, 0, 0]),  # No sensor is fitted.
        ("throttle", [0.3, 0, -0.3, 0.3], None, [0, 0, 1, 0]),
    ],
)
def test_standing_and_reversing_are_read_from_the_log(column, values, unit, expected):
    times = np.arange(4) / 10
    drive = replace(logged(np.ones(4), times, **{column: np.array(values, float)}), steering_unit=unit)
    assert stands_or_reverses(drive, sampled([]), times).tolist() == list(map(bool, expected))
