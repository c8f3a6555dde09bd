"""The kinds of command in a bag, and what a silence between two commands means."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppgeo.core.errors import UserError
from ppgeo.datasets.logs.ros_commands import is_sent_on_change
from tests.datasets.ros.bags import assert_ramp, entry, frames, ramp, read_drive, steering_of, twist, write_bag

WHEELS = "duckietown_msgs/msg/WheelsCmdStamped"


def repeated(start, value):
    return [(start + repeat / 30, value) for repeat in range(6)]


def moved(start, values):
    return [(start + step / 50, value) for step, value in enumerate(values)]


PRESSES = {
    "uneven": [(0.75, 1), (1.15, 0), (2.65, -1), (3.05, 0)],
    "even": [(0.25, 1), (0.95, 0), (1.65, -1), (2.35, 0), (3.05, 1), (3.75, 0)],
    "taps": [(0.55, 1), (0.75, 0), (2.05, -1), (2.25, 0), (3.35, 1), (3.55, 0)],
    "one": [(1.05, 1)],
    "keys that repeat": [*repeated(0.35, 1), *repeated(1.35, 0), *repeated(2.65, -1)],
    "joystick": [*moved(0.31, [0.2, 0.7, 1]), *moved(1.41, [0.6, 0.1, 0]), *moved(2.71, [-0.3, -0.2, 0])],
}


@pytest.mark.parametrize("case", PRESSES)
def test_a_command_sent_on_change_holds_until_the_next(tmp_path, case):
    presses = PRESSES[case]
    path = write_bag(tmp_path / "a.bag", frames(40) + [twist(*press) for press in presses])
    expected = [[0, *(value for time, value in presses if time <= number / 10)][-1] for number in range(40)]
    assert steering_of(path).tolist() == expected


@pytest.mark.parametrize("lost", [range(10, 30), [*range(5, 12), *range(16, 24), *range(28, 36)]])
@pytest.mark.parametrize("steer", [lambda number: number / 100, lambda number: number // 3 % 3 - 1])
def test_a_dropout_leaves_its_frames_without_a_label(tmp_path, lost, steer):
    commands = [twist(number / 10, steer(number)) for number in range(40) if number not in lost]
    steering = steering_of(write_bag(tmp_path / "a.bag", frames(40) + commands))
    np.testing.assert_allclose(steering, [np.nan if number in lost else steer(number) for number in range(40)])


def test_slow_steady_commands_are_interpolated(tmp_path):
    assert_ramp(steering_of(write_bag(tmp_path / "a.bag", frames(41) + ramp(41)[::5])), 41)


@settings(max_examples=60, derandomize=True)
@given(st.sampled_from([1, 2, 5, 10, 50]), st.integers(0, 5), st.booleans(), st.integers(0, 1000))
def test_a_steady_rate_is_recognised_despite_jitter_and_dropouts(rate, dropouts, all_or_nothing, seed):
    random = np.random.default_rng(seed)
    times = (np.arange(120 * rate) + random.uniform(-0.1, 0.1, 120 * rate)) / rate
    steering = np.sin(times).round() if all_or_nothing else np.sin(times)
    kept = np.ones(len(times), bool)
    for start in random.uniform(0, 120, dropouts):
        kept &= (times < start) | (times > start + 8)
    assert not is_sent_on_change(times[kept], steering[kept, None])


@pytest.mark.parametrize(
    ("message_type", "left", "right"),
    [(WHEELS, "vel_left", "vel_right"), ("robot_msgs/msg/MotorCommand", "left_speed", "right_speed")],
)
def test_wheel_speeds(tmp_path, message_type, left, right):
    entries = frames(9)
    for number, speeds in enumerate([(4, 4)] * 3 + [(3, 5)] * 3 + [(5, 3)] * 3):
        fields = dict(zip((left, right), speeds, strict=True))
        entries.append(entry("/wheels_cmd", number / 10, message_type, **fields))
        entries.append(entry("/wheels_cmd_executed", number / 10, message_type))
        entries.append(entry("/cmd_ticks", number / 10, "robot_msgs/msg/WheelTicks"))
    drive = read_drive(write_bag(tmp_path / "a.bag", entries))
    assert drive.labels["steering"].tolist() == [0] * 3 + [2] * 3 + [-2] * 3
    assert set(drive.labels["speed"]) == {4}
    assert (drive.positive_left, drive.steering_unit) == (True, "wheel speed difference")


def test_each_kind_states_its_unit_and_topics(tmp_path):
    entries = frames(5) + ramp(5)
    entries += [entry("/drive", number / 10, "ackermann_msgs/msg/AckermannDrive") for number in range(5)]
    entries += [entry("/wheels_cmd", number / 10, WHEELS) for number in range(5)]
    path = write_bag(tmp_path / "a.bag", entries)
    drive = read_drive(path)
    assert drive.steering_unit == "rad/s"
    assert drive.columns == {"image": "/cam/image_raw/compressed", "steering": "/cmd_vel", "speed": "/cmd_vel"}
    assert read_drive(path, "steering=/drive").steering_unit == "rad"
    assert read_drive(path, "steering=/wheels_cmd").steering_unit == "wheel speed difference"
    with pytest.raises(UserError, match="has no Twist, AckermannDrive or wheel speed topic /other"):
        read_drive(path, "steering=/other")
