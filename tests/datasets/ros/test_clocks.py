"""A frame gets the command of the moment at which it was taken, whatever the stamps in the bag are like."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppgeo.datasets.discover import open_footage
from ppgeo.datasets.footage.ros.bag import Message
from ppgeo.datasets.footage.ros.clock import Clock
from tests.datasets.ros.bags import EPOCH, assert_ramp, entry, frame, raw, read_drive, steering_of, twist, write_bag

COUNT = 40
SIM_START = 12 - EPOCH


def on_time(time):
    return time


def late(time):
    return time + 0.4


def unstamped(time):
    return None


def sim_time(time):
    return SIM_START + time


def drive(images, commands):
    """Each argument is a pair of functions, from the true time to the record time and to the stamp."""
    times = np.arange(COUNT) / 10
    entries = [frame(number, images[0](time), images[1](time)) for number, time in enumerate(times)]
    return entries + [twist(commands[0](time), time / 10, commands[1](time)) for time in times]


CASES = {
    "late images": ((late, on_time), (on_time, on_time)),
    "late images, plain Twist": ((late, on_time), (on_time, unstamped)),
    "late commands": ((on_time, on_time), (late, on_time)),
    "a queue that grows": ((lambda time: 2.5 * time, on_time), (on_time, unstamped)),
    "images in bursts": ((lambda time: math.floor(time) + 1 + time / 1000, on_time), (on_time, unstamped)),
    "zero stamps": ((on_time, unstamped), (on_time, on_time)),
    "some zero stamps": ((late, lambda time: None if time in (0, 2) else time), (on_time, on_time)),
    "stuck image stamps": ((on_time, lambda time: -2), (on_time, on_time)),
    "stuck command stamps": ((late, on_time), (on_time, lambda time: -2)),
    "camera counts from its boot": ((on_time, sim_time), (on_time, on_time)),
    "camera clock ahead": ((on_time, lambda time: time + 1.5), (on_time, on_time)),
    "camera clock behind": ((on_time, lambda time: time - 30), (on_time, unstamped)),
    "commands on another clock": ((late, on_time), (on_time, sim_time)),
    "camera clock set back": ((late, lambda time: time - 100 * (time > 2.5)), (on_time, on_time)),
    "camera clock set forward": ((late, lambda time: time + 100 * (time > 2.5)), (on_time, on_time)),
    "sim time, late images": ((late, sim_time), (on_time, sim_time)),
    "slow simulator": ((lambda time: 5 * time + 1, sim_time), (lambda time: 5 * time, sim_time)),
    "fast simulator": ((lambda time: time / 4 + 0.1, sim_time), (lambda time: time / 4, sim_time)),
    "slow simulator, plain Twist": ((lambda time: 3 * time, sim_time), (lambda time: 3 * time, unstamped)),
    "simulator reset": ((on_time, lambda time: sim_time(time % 2.5)),) * 2,
}


@pytest.mark.parametrize("case", CASES)
def test_labels_belong_to_their_frames(tmp_path, case, caplog):
    assert_ramp(steering_of(write_bag(tmp_path / "a.mcap", drive(*CASES[case]))), COUNT)
    assert not caplog.records or case == "a queue that grows"


def test_odometry_shows_that_a_delay_is_a_clock_that_is_behind(tmp_path):
    entries = drive((on_time, lambda time: time - 2), (on_time, unstamped))
    odometry = [entry("/odom", number / 10, "nav_msgs/msg/Odometry", number / 10 - 2) for number in range(COUNT)]
    assert_ramp(steering_of(write_bag(tmp_path / "a.bag", entries + odometry)), COUNT)


def test_a_long_delay_is_corrected_and_reported(tmp_path, caplog):
    entries = drive((lambda time: time + 2, on_time), (on_time, unstamped))
    odometry = [entry("/odom", number / 10, "nav_msgs/msg/Odometry", number / 10) for number in range(COUNT)]
    assert_ramp(steering_of(write_bag(tmp_path / "a.bag", entries + odometry)), COUNT)
    assert "took 2.0 s longer" in caplog.text


@pytest.mark.parametrize("stamp", [on_time, sim_time])
def test_footage_is_spaced_as_it_was_taken(tmp_path, stamp):
    entries = [frame(number, number // 4 * 0.4 + 0.4 + number / 1000, stamp(number / 10)) for number in range(12)]
    times = [frame.time for frame in open_footage(write_bag(tmp_path / "a.bag", entries)).frames()]
    np.testing.assert_allclose(times, np.arange(12) / 10, atol=1e-5)


@pytest.mark.parametrize("depth_times", [(lambda time: time + 0.9, on_time), (on_time, sim_time)])
def test_depth_belongs_to_its_frame(tmp_path, depth_times):
    recorded, stamp = depth_times
    entries = drive((late, on_time), (on_time, on_time))
    for number in range(COUNT):
        pixels = np.full((2, 2), number, np.uint16)
        entries.append(raw("/depth", recorded(number / 10), pixels, "16UC1", stamp(number / 10)))
    log = read_drive(write_bag(tmp_path / "a.bag", entries))
    sensor = log.follow_depth()
    assert [sensor.at(frame.time)[0, 0] for frame in log.footage.frames()] == list(range(COUNT))


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.sampled_from([0, 0, math.nan, 60, -60, -EPOCH]), min_size=1, max_size=30), st.floats(0, 3))
def test_bad_stamps_among_good_ones_change_no_time(errors, delay):
    messages = [Message(number / 10 + delay, number / 10 + error, None) for number, error in enumerate(errors)]
    times = [time for time, _ in Clock(0, 0, delay).timed(messages)]
    np.testing.assert_allclose(times, np.arange(len(errors)) / 10, atol=1e-6)
