import csv
import json
import os
import shutil
import tarfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from ppgeo.core.errors import UserError
from ppgeo.datasets.discover import find_recordings
from ppgeo.datasets.logs.find import read_drives
from ppgeo.imaging.images import encode, save
from tests.helpers import save_video

STEERING = [-0.25, 0.5, 0.125, -0.0625, 0.0, 0.75]


def numbered(number):
    return np.full((16, 32, 3), 30 * number, np.uint8)


def frames_and_steering(path, columns=()):
    (drive,) = read_drives(path, columns)
    frames = list(drive.footage.frames())
    steering = drive.labels_at(np.array([frame.time for frame in frames]), ["steering"])[:, 0]
    return [round(frame.image.mean() / 30) for frame in frames], pytest.approx(steering, abs=1e-4)


def assert_is_the_drive(path, columns=()):
    assert frames_and_steering(path, columns) == (list(range(6)), STEERING)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return save_video(tmp_path_factory.mktemp("log") / "a.mp4", [numbered(n) for n in range(6)]).with_suffix(".csv")


CLOCKS = {
    "time": lambda n: f"{n / 10}",
    "Time (ms)": lambda n: f"{100 * n}",
    "timestamp": lambda n: f"{1_700_000_000_000_000_000 + n * 100_000_000}",
    "TIME": lambda n: f"00:00:00.{n}",
    "datetime": lambda n: f"{datetime(2024, 3, 1, 12) + timedelta(seconds=n / 10)}",
    "time (min)": lambda n: f"{n / 600}",
    "time_ms": lambda n: f"{100 * n}",
    "stamp": lambda n: f"{45567.5 + n / 864_000}",
    "frame": str,
}


@given(
    st.sampled_from([",", ";", "\t", "|"]),
    st.sampled_from(list(CLOCKS)),
    st.sampled_from(["steering", "Steering Angle [rad]", "STEER", "steering_angle_deg"]),
    st.sampled_from(["", "\ufeff", "Drive 3, morning\n\n", "sep=;\n"]),
    st.sampled_from(["\n", "\r\n", "\n\n", "\r"]),
    st.booleans(),
)
def test_tables_as_people_save_them(table, separator, clock, heading, top, ending, commas):
    rows = [[clock, heading], *([CLOCKS[clock](n), str(value)] for n, value in enumerate(STEERING))]
    if commas:
        rows = [['"' + cell.replace(".", ",") + '"' for cell in row] for row in rows]
    table.write_bytes((top + ending.join(map(separator.join, rows))).encode())
    assert_is_the_drive(table)


@pytest.mark.parametrize("clock", CLOCKS)
def test_every_clock(table, clock):
    table.write_text(f"{clock},steering\n" + "".join(f"{CLOCKS[clock](n)},{v}\n" for n, v in enumerate(STEERING)))
    assert_is_the_drive(table)


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
@pytest.mark.parametrize("note", ["dry; sunny", "dry, sunny", "a|b", "1;2;3;4", "dry\tsunny", 'dry\n"sunny"\nwarm'])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_notes_may_hold_other_separators(table, separator, note, quoting):
    with table.open("w", newline="") as file:
        rows = [("time", "weather", "steering"), *((n / 10, note, value) for n, value in enumerate(STEERING))]
        csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
    assert_is_the_drive(table)


@pytest.mark.parametrize("notes", [['"dry', "", "", "", "", ""], ["", '"dry', "", '"wet', "", '"'], ['5"'] * 6])
def test_a_stray_quote_swallows_no_rows(table, notes):
    table.write_text("time,steering,note\n" + "".join(f"{n / 10},{STEERING[n]},{notes[n]}\n" for n in range(6)))
    assert_is_the_drive(table)
    assert len(read_drives(table)[0].times) == 6


def test_a_table_over_a_limit_is_refused(table, monkeypatch):
    table.write_text("time,steering\n0,1\n" + "7" * 1_000_001)
    with pytest.raises(UserError, match=r"a\.csv: has a line over the limit"):
        read_drives(table)
    monkeypatch.setattr("ppgeo.datasets.tables.table.MAX_TABLE_ROWS", 2)
    table.write_text("time,steering\n0,1\n0.1,2")
    with pytest.raises(UserError, match=r"a\.csv: has 3 rows; the limit"):
        read_drives(table)


@pytest.mark.parametrize("named", ["folder", "*.csv", "*.mp4"])
def test_the_work_for_many_logs_in_one_folder_is_linear(tmp_path, table, monkeypatch, named):
    def names_looked_at(count):
        folder = tmp_path / str(count)
        for number in range(count):
            save(folder / f"{number}.jpg", numbered(number % 6))
            (folder / f"log{number}.csv").write_text(f"time,image,steering\n0,{number}.jpg,0\n0.1,{number}.jpg,1")
            if named == "*.mp4":
                shutil.copy(table.with_suffix(".mp4"), folder / f"log{number}.mp4")
        logs = folder if named == "folder" else sorted(folder.glob(named))
        looked_at = []
        with monkeypatch.context() as patch:
            for name in ("suffix", "stem"):
                getter = getattr(Path, name).fget
                patch.setattr(Path, name, property(lambda path, getter=getter: looked_at.append(1) or getter(path)))
            read_drives(logs)
        return len(looked_at)

    assert names_looked_at(40) < 4.5 * names_looked_at(10)


@given(st.text('0123456789.,;-"\n\t e:', max_size=120))
def test_any_table_is_read_or_refused(table, body):
    table.write_text("time,steering\n" + body)
    try:
        (drive,) = read_drives(table)
    except UserError as error:
        assert "a.csv" in str(error)
    else:
        assert np.isfinite(drive.labels["steering"]).all() and (np.diff(drive.times) > 0).all()


def test_labels_are_aligned_by_time_and_damage_is_counted(table):
    table.write_text("time,steering\n0,0\n0.25,1\n0.3,oops\n0.5,0\n")
    assert frames_and_steering(table.with_suffix(".mp4"))[1] == [0, 0.4, 0.8, 0.8, 0.4, 0]
    assert read_drives(table)[0].skipped == {"unreadable label": 1}


@pytest.mark.parametrize(("step", "seconds"), [(0.05, 0.05), (50, 0.05), (1, 0.001)])
def test_a_table_may_run_on_long_after_its_video(table, step, seconds):
    table.write_text("time,steering\n" + "".join(f"{n * step},{n * seconds}\n" for n in range(4000)))
    assert frames_and_steering(table)[1] == [0, 0.1, 0.2, 0.3, 0.4, 0.5]


def test_labels_are_not_invented_across_a_hole(table):
    table.write_text("time,steering\n0,0\n0.1,1\n0.2,1\n5,0\n5.1,0\n")
    assert np.isnan(read_drives(table)[0].labels_at(np.array([0.2, 0.4, 9]), ["steering"])[:, 0]).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,steering\n0,0.5\n0.1,0.5\n", "0.5 in every row"),
        ("time,steering\n0,x\n0.1,\n", "no usable rows"),
        ("time (ticks),steering\n0,1\n1,2\n", r"unit of 'time \(ticks\)'"),
        ("time,steering\n0,-9999\n0.1,-9999\n", "2 impossible label"),
        ("time,wheel\n0,1\n0.1,2\n", "--columns steering=NAME"),
        ("time,steering\n0,0,0,5\n0,1,0,25\n", "decimal commas"),
        ("time,steering,Steering\n0,1,2\n0.1,2,1\n", "both"),
        ("time,steering\n1700000000,1\n1700000001,2\n1700000009,2\n", "seconds from the first frame"),
    ],
)
def test_refusals_name_the_cause(table, text, cause):
    table.write_text(text)
    with pytest.raises(UserError, match=cause):
        read_drives(table)


def test_columns_can_be_named(table):
    table.write_text("zeit,lenkung\n" + "".join(f"{n / 10},{value}\n" for n, value in enumerate(STEERING)))
    assert_is_the_drive(table, ["steering=Lenkung", "time=zeit"])


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("labels.csv", "Filename;Angle\n", "images/{n}.jpg;{value}"),
        ("labels.csv", "", "{n},{value}"),
        ("data.txt", "", "{n}.jpg {value}"),
        ("data.txt", "", "{n}.jpg {value},2018-07-01 17:09:44:{n}00"),
    ],
)
def test_tables_of_images(tmp_path, name, header, row):
    for number in range(6):
        save(tmp_path / "images" / f"{number}.jpg", numbered(number))
    (tmp_path / name).write_text(header + "\n".join(row.format(n=n, value=v) for n, v in enumerate(STEERING)))
    assert_is_the_drive(tmp_path)


@pytest.mark.parametrize("header", ["", "center,left,right,steering,throttle,brake,speed\n"])
@pytest.mark.parametrize("decimal", [".", ","])
def test_simulator(tmp_path, header, decimal):
    lines = []
    for number, value in enumerate(STEERING):
        names = [f"{side}_2016_12_01_13_30_48_{number}50.jpg" for side in ("center", "left", "right")]
        for name in names:
            save(tmp_path / "IMG" / name, numbered(number))
        numbers = f"{value}, 0.1286, 0, 12.18".replace(".", decimal)
        lines.append(", ".join([*(rf"C:\Users\car\IMG\{name}" for name in names), numbers]))
    (tmp_path / "driving_log.csv").write_text(header + "\n".join(lines))
    assert_is_the_drive(tmp_path)
    (drive,) = read_drives(tmp_path)
    assert (list(drive.sides), drive.positive_left, drive.labels["speed"][0]) == (["left", "right"], False, 12.18)
    assert len(list(find_recordings(tmp_path))) == 1


@pytest.mark.parametrize("version", [1, 2])
def test_donkey_tub_after_a_power_cut(tmp_path, version):
    images = tmp_path / "images" if version == 2 else tmp_path
    records = []
    for number, value in enumerate([*STEERING, 0.3]):
        save(images / f"{number}_cam.jpg", numbered(number))
        records.append({"_index": number, "cam/image_array": f"{number}_cam.jpg", "user/angle": value})
    (images / "6_cam.jpg").write_bytes(b"")
    lines = [*map(json.dumps, records), '{"_index": 7, "cam']
    skipped = {"broken record", "missing or empty image"}
    if version == 2:
        (tmp_path / "catalog_0.catalog").write_text("\n".join([*lines, json.dumps(records[0] | {"_index": 8})]))
        (tmp_path / "manifest.json").write_text('["cam/image_array"]\n{"deleted_indexes": [8]}')
        skipped.add("deleted")
    else:
        for number, line in enumerate(lines):
            (tmp_path / f"record_{number}.json").write_text(line)
    assert_is_the_drive(tmp_path)
    assert read_drives(tmp_path)[0].skipped == dict.fromkeys(skipped, 1)


def test_an_archive_is_read_but_cannot_write_outside_its_folder(tmp_path):
    for number in range(6):
        save(tmp_path / "log" / f"{number}.jpg", numbered(number))
    (tmp_path / "log/data.txt").write_text("\n".join(f"{n}.jpg {value}" for n, value in enumerate(STEERING)))
    for kind in ("gztar", "zip"):
        assert_is_the_drive(shutil.make_archive(tmp_path / "a", kind, tmp_path / "log"))
    with tarfile.open(tmp_path / "b.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo(f"../../../../..{tmp_path}/escaped"))
    with pytest.raises(UserError, match="cannot be unpacked"):
        read_drives(tmp_path / "b.tar")
    assert not (tmp_path / "escaped").exists()


def save_record(path, *slots):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.fromiter(slots, object))


def test_nuway_joins_a_bag_and_never_runs_its_pickles(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    for number, value in enumerate(STEERING):
        image = numbered(number)[..., 0]
        slots = [(image, 1.0, value), (image, image, 1.0, 9.0, 0, 0, 0, 0, None, np.float64(value))][number % 2]
        folder = "lane/bag_a_0-2" if number < 3 else "turn/bag_a_3-6"
        save_record(tmp_path / folder / f"frame_{number}_x.npy", *slots)
    save_record(tmp_path / "turn/bag_a_3-6/frame_6_x.npy", Trap(), 1.0, 0.0)
    assert_is_the_drive(tmp_path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("kind", ["ros1", "sqlite", "mcap"])
def test_ros_bags(tmp_path, kind):
    store = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.ROS2_HUMBLE)
    serialize = store.serialize_ros1 if kind == "ros1" else store.serialize_cdr
    vector = store.types["geometry_msgs/msg/Vector3"]
    twist = store.types["geometry_msgs/msg/Twist"]
    stamp = store.types["builtin_interfaces/msg/Time"](0, 0)
    sequence_number = [0] if kind == "ros1" else []
    header = store.types["std_msgs/msg/Header"](*sequence_number, stamp, "")
    if kind == "ros1":
        writer = rosbag1.Writer(tmp_path / "a.bag")
    else:
        plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(tmp_path / "a", version=9, storage_plugin=plugin)
    camera = store.types["sensor_msgs/msg/" + ("CompressedImage" if kind == "mcap" else "Image")]
    with writer:
        topics = [
            writer.add_connection(n, t.__msgtype__, typestore=store) for n, t in (("/cam", camera), ("/cmd", twist))
        ]
        raw = store.types["sensor_msgs/msg/Image"]
        sensor = writer.add_connection("/depth", raw.__msgtype__, typestore=store)
        for number, value in enumerate(STEERING):
            reading = raw(header, 2, 3, "16UC1", 0, 8, np.full(8, 1000 + number, "<u2").view(np.uint8))
            writer.write(sensor, 10**9 + number * 10**8, serialize(reading, sensor.msgtype))
            if kind == "mcap":
                image = camera(header, "jpeg", np.frombuffer(encode(numbered(number)), np.uint8))
            else:
                image = camera(header, 16, 32, "bgr8", 0, 96, numbered(number).ravel())
            for topic, message in zip(topics, (image, twist(vector(2, 0, 0), vector(0, 0, value))), strict=True):
                writer.write(topic, 10**9 + number * 10**8, serialize(message, topic.msgtype))
    assert_is_the_drive(tmp_path)
    assert [footage.topic for footage in find_recordings(tmp_path)] == ["/cam"]
    depth = read_drives(tmp_path, state=["speed"])[0].follow_depth()
    assert (depth.at(0.12).tolist(), depth.at(0.27)[0, 0], depth.at(99)) == ([[1001] * 3] * 2, 1003, None)
    if kind == "ros1":
        assert_is_the_drive(converted_to_mcap(tmp_path / "a.bag"))


def converted_to_mcap(bag):
    with rosbag1.Reader(bag) as reader, bag.with_name("b.mcap").open("wb") as file:
        writer = McapWriter(file)
        channels = {}
        writer.start("ros1")
        for topic in reader.connections:
            schema = writer.register_schema(topic.msgtype.replace("/msg", ""), "ros1msg", topic.msgdef.data.encode())
            channels[topic.id] = writer.register_channel(topic.topic, "ros1", schema)
        for topic, stamp, data in reader.messages():
            writer.add_message(channels[topic.id], stamp, data, stamp)
        writer.finish()
    return bag.with_name("b.mcap")
