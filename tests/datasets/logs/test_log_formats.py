"""The logs of particular vehicles and simulators, and logs that are used together."""

import json
import math
import uuid

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppgeo.core.errors import UserError
from ppgeo.datasets.discover import find_recordings
from ppgeo.datasets.logs.combine import to_common_units
from ppgeo.datasets.logs.find import read_drives
from ppgeo.datasets.tables.units import stated_steering_unit
from ppgeo.imaging.images import save
from tests.helpers import save_video


def numbered(number, width=32):
    return np.full((16, width, 3), 8 * number, np.uint8)


def steering_by_frame(drive):
    """The steering of each frame, by the number that its picture shows."""
    frames = list(drive.footage.frames())
    steering = drive.labels_at(np.array([frame.time for frame in frames]), ["steering"])[:, 0]
    return {round(frame.image.mean() / 8): round(value, 4) for frame, value in zip(frames, steering, strict=True)}


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def image_log(path, heading="steering", numbers=range(4), scale=1):
    for number in numbers:
        save(path.parent / f"{number}.png", numbered(number))
    cells = heading.count(",") + 1
    return write_lines(path, [f"image,{heading}", *(f"{n}.png" + f",{scale * n}" * cells for n in numbers)])


@pytest.fixture
def old_tub(tmp_path):
    for number in range(1, 9):
        save(tmp_path / f"{number}_cam.jpg", numbered(number))
        record = {"cam/image_array": f"{number}_cam.jpg", "user/angle": number / 10}
        (tmp_path / f"record_{number}.json").write_text(json.dumps(record))
    return tmp_path


def test_an_old_tub_leaves_out_its_excluded_records(old_tub):
    (old_tub / "exclude.json").write_text("[3, 4, 5]")
    (drive,) = read_drives(old_tub)
    assert steering_by_frame(drive) == {1: 0.1, 2: 0.2, 6: 0.6, 7: 0.7, 8: 0.8}
    assert drive.skipped == {"deleted": 3} and drive.times == pytest.approx([0, 0.05, 0.25, 0.3, 0.35])
    assert drive.columns["steering"] == "user/angle"


@pytest.mark.parametrize("text", ["[3, 4", '{"a": 1}', "[[3]]"])
def test_a_damaged_list_of_excluded_records_is_refused(old_tub, text):
    (old_tub / "exclude.json").write_text(text)
    with pytest.raises(UserError, match=r"exclude\.json: is not a list"):
        read_drives(old_tub)


def airsim(folder, views, vehicles=("Car",)):
    """Only the view `0_0` or `front_center_0` shows the frame's number."""
    lines = ["VehicleName\tTimeStamp\tPOS_X\tThrottle\tSteering\tBrake\tSpeed\tImageFile"]
    for number in range(4):
        for index, vehicle in enumerate(vehicles):
            names = [f"img_{vehicle}_{view}_{1_700_000_000_000_000_000 + number}.png" for view in views]
            for view, name in zip(views, names, strict=True):
                is_front = view in ("0_0", "front_center_0", "_0")
                save(folder / "images" / name, numbered(10 * index + number if is_front else 30))
            lines.append(f"{vehicle}\t{1_700_000_000_000 + 50 * number}\t0\t1\t{number / 10}\t0\t5\t{';'.join(names)}")
    return write_lines(folder / "airsim_rec.txt", lines)


@pytest.mark.parametrize(
    "views", [["_0"], ["0_0", "0_5"], ["0_5", "0_3", "0_0"], ["1_0", "0_0"], ["back_center_0", "front_center_0"]]
)
def test_airsim_gives_the_front_scene_to_fine_tuning_and_to_ingest(tmp_path, views):
    airsim(tmp_path, views)
    (drive,) = read_drives(tmp_path)
    assert steering_by_frame(drive) == {0: 0, 1: 0.1, 2: 0.2, 3: 0.3}
    assert (drive.times[-1], drive.positive_left) == (pytest.approx(0.15), False)
    (recording,) = find_recordings(tmp_path)
    assert recording.files() == drive.footage.files()


def test_airsim_has_a_drive_for_each_vehicle(tmp_path):
    drives = read_drives(airsim(tmp_path, ["0_0"], ["Car1", "Car2"]))
    assert [list(steering_by_frame(drive)) for drive in drives] == [[0, 1, 2, 3], [10, 11, 12, 13]]


def test_airsim_without_scene_images_is_refused(tmp_path):
    with pytest.raises(UserError, match="no scene images"):
        read_drives(airsim(tmp_path, ["0_5"]))


def test_picar_has_a_drive_for_each_video(tmp_path):
    for video, numbers in {"video01": [0, 1, 2, 5], "video_02": [6, 7]}.items():
        for number in numbers:
            save(tmp_path / f"{video}_{number:03}_{88 + number:03}.png", numbered(number))
            save(tmp_path / f"{video}_overlay_{number:03}.png", numbered(30))
    first, second = read_drives(tmp_path)
    assert (steering_by_frame(first), steering_by_frame(second)) == ({0: 88, 1: 89, 2: 90, 5: 93}, {6: 94, 7: 95})
    assert first.times == pytest.approx([0, 0.1, 0.2, 0.5]) and first.positive_left is False


@pytest.mark.parametrize("name", ["cam_1_{n:03}", "img_{n}_64", "tile_{n}_{n}", "a_2016_12_01_13_30_4{n}_09{n}"])
def test_other_numbers_in_names_are_no_labels(tmp_path, name):
    for number in range(5):
        save(tmp_path / f"{name.format(n=number)}.png", numbered(number))
    with pytest.raises(UserError, match="holds no driving log"):
        read_drives(tmp_path)


def test_a_table_overrules_the_labels_in_names(tmp_path):
    names = [f"images/video_{number:03}_{88 + number:03}.png" for number in range(3)]
    for number, name in enumerate(names):
        save(tmp_path / name, numbered(number))
    write_lines(tmp_path / "labels.csv", ["image,steering", *(f"{name},{n}" for n, name in enumerate(names))])
    (drive,) = read_drives(tmp_path)
    assert steering_by_frame(drive) == {0: 0, 1: 1, 2: 2}


@pytest.mark.parametrize(
    ("prefix", "width", "targets"), [("xy_", 224, (56, 112, 168)), ("xy_", 224, (25, 50, 75)), ("", 96, (24, 48, 72))]
)
def test_jetbot_stills_are_centred_and_never_interpolated(tmp_path, prefix, width, targets):
    for number, x in enumerate(targets):
        taken = uuid.UUID(fields=(9 - number, 0, 0x1000, 0x80, 0, 1))
        save(tmp_path / f"{prefix}{x:03}_008_{taken}.jpg", numbered(number, width))
    (drive,) = read_drives(tmp_path)
    assert list(steering_by_frame(drive).items()) == [(2, 0.5), (1, 0), (0, -0.5)]
    assert drive.are_stills and drive.positive_left is False
    assert np.isnan(drive.labels_at(drive.times + 0.1, ["steering"])).all()
    (problem,) = find_recordings(tmp_path)
    assert "holds stills" in str(problem)


def openbot(folder, kinds=("crop",), spell=str):
    start = 86_400 * 10**9
    for number in range(7):
        for kind in kinds:
            save(folder / f"images/{100 + number}_{kind}.jpeg", numbered(number if kind == kinds[0] else 30))
    frames = [f"{spell(start + number * 10**8)},{100 + number}" for number in range(7)]
    write_lines(folder / "sensor_data/rgbFrames.txt", ["timestamp[ns],frame", *frames])
    commands = {1: "192,192", 3: "128,192", 6: "192,128"}
    lines = [f"{spell(start + number * 10**8 - 10**6)},{motors}" for number, motors in commands.items()]
    write_lines(folder / "sensor_data/ctrlLog.txt", ["timestamp[ns],leftCtrl,rightCtrl", *lines])
    write_lines(folder / "sensor_data/matched_frame_ctrl.txt", ["frame,left,right", "100,1,2"])
    return folder


@pytest.mark.parametrize("named", [".", "sensor_data", "sensor_data/ctrlLog.txt"])
@pytest.mark.parametrize("kinds", [("crop", "preview"), ("preview",)])
def test_openbot_holds_each_command_until_the_next(tmp_path, named, kinds):
    (drive,) = read_drives(openbot(tmp_path, kinds) / named)
    assert steering_by_frame(drive) == {1: 0, 2: 0, 3: 64, 4: 64, 5: 64, 6: -64}
    assert (drive.positive_left, drive.steering_unit) == (True, "wheel speed difference")
    assert drive.skipped == {"before the first command": 1} and drive.labels["throttle"][2] == 160


def test_openbot_times_after_a_spreadsheet(tmp_path):
    (drive,) = read_drives(openbot(tmp_path, spell=lambda time: f"{time:,}".replace(",", ".")))
    assert drive.times[-1] == pytest.approx(0.5)
    with pytest.raises(UserError, match="a spreadsheet may have rounded them"):
        read_drives(openbot(tmp_path, spell=lambda time: f"{time:.2E}"))


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return save_video(tmp_path_factory.mktemp("wheels") / "a.mp4", [numbered(number) for number in range(4)])


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("vel_left,vel_right", []),
        ("Left wheel speed (m/s),Right wheel speed (m/s)", []),
        ("left,right", []),
        ("a,b", ["left_wheel=a", "right_wheel=b"]),
    ],
)
def test_wheel_speeds_give_steering_and_speed(video, header, columns):
    write_lines(video.with_suffix(".csv"), [f"time,{header}", "0,2,2", "0.1,1,3", "0.2,3,1", "0.3,-9999,-9999"])
    (drive,) = read_drives(video, columns)
    assert {key: values.tolist() for key, values in drive.labels.items()} == {"steering": [0, 2, -2], "speed": [2] * 3}
    assert (drive.positive_left, drive.steering_unit) == (True, "wheel speed difference")


def test_a_steering_column_wins_over_wheels_and_keys_are_no_wheels(video):
    write_lines(video.with_suffix(".csv"), ["time,left_speed,right_speed,steering", "0,2,2,7", "0.1,1,3,8"])
    assert read_drives(video)[0].labels["steering"].tolist() == [7, 8]
    write_lines(video.with_suffix(".csv"), ["time,left,right", "0,1,0", "0.1,0,1"])
    with pytest.raises(UserError, match="keys or wheels"):
        read_drives(video)


@pytest.mark.parametrize("old_numbers", [range(4), range(1, 3)])
def test_two_tables_that_disagree_about_the_same_images_are_refused(tmp_path, old_numbers):
    image_log(tmp_path / "log.csv")
    image_log(tmp_path / "log_old.csv", numbers=old_numbers, scale=2)
    with pytest.raises(UserError, match=r"log\.csv and .*log_old\.csv"):
        read_drives(tmp_path)
    assert steering_by_frame(*read_drives(tmp_path / "log.csv")) == {0: 0, 1: 1, 2: 2, 3: 3}


def test_tables_that_agree_or_name_other_images_are_read(tmp_path):
    image_log(tmp_path / "a.csv")
    image_log(tmp_path / "a copy.csv")
    image_log(tmp_path / "b.csv", numbers=range(4, 8), scale=2)
    assert len(read_drives(tmp_path)) == 2


def test_units_are_converted_only_if_the_logs_differ(tmp_path):
    image_log(tmp_path / "a.csv", "steering (rad),speed (m/s)")
    image_log(tmp_path / "b.csv", "Steering [°],speed (km/h)", numbers=[18, 27])
    first, second = read_drives(tmp_path)
    assert first.labels["steering"].tolist() == [0, 1, 2, 3] and second.steering_unit == "rad"
    assert second.labels["steering"] == pytest.approx([math.pi / 10, 0.15 * math.pi])
    assert second.labels["speed"] == pytest.approx([5, 7.5])
    (alone,) = read_drives(tmp_path / "b.csv")
    assert (alone.labels["steering"].tolist(), alone.steering_unit) == ([18, 27], "deg")
    assert alone.columns == {"image": "image", "steering": "Steering [°]", "speed": "speed (km/h)"}


def test_a_unit_in_the_row_under_the_header(tmp_path):
    header, *rows = image_log(tmp_path / "a.csv").read_text().splitlines()
    (drive,) = read_drives(write_lines(tmp_path / "a.csv", [header, ",deg", *rows]))
    assert drive.steering_unit == "deg" and not drive.skipped


@pytest.mark.parametrize(("heading", "kind"), [("angular_z", "yaw rate"), ("left_rpm,right_rpm", "wheel speed")])
def test_steering_of_different_kinds_is_refused(tmp_path, heading, kind):
    image_log(tmp_path / "a.csv", "steering_deg")
    image_log(tmp_path / "b.csv", heading, numbers=range(4, 8))
    with pytest.raises(UserError, match=rf"a\.csv: .*an angle in deg.*b\.csv is .*{kind}"):
        read_drives([tmp_path / "a.csv", tmp_path / "b.csv"])


def test_a_log_without_a_unit_goes_with_any(tmp_path):
    drives = read_drives(image_log(tmp_path / "a.csv")) + read_drives(image_log(tmp_path / "b.csv", "steering_deg"))
    assert [drive.labels["steering"][-1] for drive in to_common_units(drives)] == [3, 3]


@given(
    st.sampled_from(["steering", "Steer Angle", "gradient"]),
    st.sampled_from([" ({})", "_{}", " [{}]", " ({}, positive left)"]),
    st.sampled_from([("rad", "rad"), ("Degrees", "deg"), ("rad/s", "rad/s"), ("deg per sec", "deg/s"), ("raw", None)]),
)
def test_steering_units_in_headings(name, form, units):
    assert stated_steering_unit(name + form.format(units[0])) == units[1]
