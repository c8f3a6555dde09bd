import re
import tracemalloc
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppgeo
from ppgeo.trials.lap import to_metres
from ppgeo.trials.reader import read_laps

METRE = 1 / 111_195
HEADER = "time,latitude,longitude,mode,speed,intervention,emergency_stop,slow_down,courtesy"


def lap(speed=True, stamp=str):
    """1 km at 5 m/s: takeovers of 10 s and 20 s (a courtesy), a stop, two slow-downs."""
    rows = [HEADER]
    for second in range(201):
        manual = 40 <= second < 50 or 100 <= second < 120
        if 60 <= second < 75:
            place = ","
        elif 140 <= second < 150:
            place = "0,0"
        elif second == 170:
            place = "-30.9,115.7"
        else:
            place = f"{-31.6 + 5 * second * METRE:.8f},115.7"
        flags = [int(flag) for flag in (manual, 41 <= second < 45, second in (10, 11, 12, 180), second == 105)]
        cells = [stamp(second), place, "manual" if manual else "auto", 5 if speed else "", *flags]
        rows.append(",".join(map(str, cells)))
    return "\n".join(rows)


def trial_table(folder, **options):
    return ppgeo.trial(folder, folder / "map.html", ppgeo.TrialConfig(**options), overwrite=True)["table"]


KNOWN = {
    "distance_km": 1.0,
    "autonomy_by_time": 0.85,
    "autonomy_by_distance": 0.85,
    "mean_speed_mps": 5.0,
    "interventions_per_km": 2.0,
    "emergency_stops_per_km": 1.0,
    "slow_downs_per_km": 2.0,
}
SPELLINGS = {
    "plain": lap(),
    "no speed": lap(speed=False),
    "milliseconds": lap(stamp=lambda second: 1000 * second),
    "unix time": lap(stamp=lambda second: 1_700_000_000_000 + 1000 * second),
    "dates": lap(stamp=lambda second: f"2025-10-03T09:{second // 60:02}:{second % 60:02}Z"),
    "km/h without saying so": lap().replace("auto,5", "auto,18").replace("manual,5", "manual,18"),
    "day-first dates over midnight": lap(
        stamp=lambda second: f"{datetime(2025, 3, 1, 23, 59) + timedelta(seconds=second):%d.%m.%Y %H:%M:%S}"
    ),
    "a row of units": lap(stamp=lambda second: second / 60).replace("courtesy\n", "courtesy\nmin,deg,deg,,m/s\n"),
    "a spreadsheet": "Trial 3\n\n"
    + lap().upper().replace(",", ";").replace(".", ",").replace("EMERGENCY_STOP", "E-Stop"),
    "no intervention column": lap().replace("intervention", "other"),
    "an empty mode column": lap().replace("auto", "").replace("manual", ""),
    "newest first": "\n".join([HEADER, *lap().splitlines()[:0:-1]]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_lap_with_dropouts_gives_the_known_metrics(tmp_path, spelling):
    (tmp_path / "a.csv").write_text(SPELLINGS[spelling])
    (row,) = trial_table(tmp_path)
    assert {name: row[name] for name in KNOWN} == pytest.approx(KNOWN, rel=1e-3) and row["collisions"] is None


def test_laps_add_up_for_each_model_and_courtesy_can_be_left_out(tmp_path):
    for name in ("<b>_lap1.csv", "<b>_lap2.csv", "other.csv"):
        (tmp_path / name).write_text(lap())
    first, second = trial_table(tmp_path, skip_courtesy=True)
    assert (first["model"], first["laps"], first["interventions"], second["laps"]) == ("<b>", 2, 2, 1)
    assert (first["distance_km"], first["autonomy_by_time"]) == pytest.approx((1.8, 170 / 180))
    page = (tmp_path / "map.html").read_text()
    assert "<b>" not in page and page.count("<svg") == 2 and "src=" not in page and "href=" not in page


def test_time_and_distance_weigh_a_standstill_differently(tmp_path):
    rows = [f"{t},{'auto' if t < 10 else 'manual'},{4 if t < 10 else 0}" for t in range(21)]
    (tmp_path / "a.csv").write_text("\n".join(["time,mode,speed", *rows]))
    (row,) = trial_table(tmp_path)
    assert (row["autonomy_by_time"], row["autonomy_by_distance"], row["interventions"]) == (0.5, 1, 1)


def test_what_cannot_be_read_is_named(tmp_path, refusal):
    for text, cause in ((lap().replace("auto", "7"), "mode '7'"), ("a,b\n1,2", "no header"), (HEADER, "no rows")):
        (tmp_path / "a.csv").write_text(text)
        assert cause in refusal("trial", tmp_path / "a.csv", "--out", tmp_path / "a.html")


def table(header, row, rows=101):
    return "\n".join([header, *(",".join(map(str, row(n))) for n in range(rows))])


def read(folder, text, **options):
    (folder / "a.csv").write_text(text)
    (row,) = trial_table(folder, **options)
    return row


def with_mode(mode):
    return table("time,speed,mode", lambda n: (n, 2, mode if 40 <= n < 70 else "auto"))


@pytest.mark.parametrize(
    "mode",
    ["Autopilot off", "AUTO_DISENGAGED", "autonomy disabled", "not autonomous", "AutoStandby", "Manual override"],
)
def test_a_system_that_is_off_is_manual(tmp_path, mode):
    row = read(tmp_path, with_mode(mode))
    assert (row["autonomy_by_time"], row["interventions"]) == (0.7, 1)


@pytest.mark.parametrize("mode", ["Autopilot on", "AUTO_ENGAGED", "self-driving", "local_angle", "COMPLETE_AUTO_DRIVE"])
def test_a_system_that_is_on_is_autonomous(tmp_path, mode):
    assert read(tmp_path, with_mode(mode))["autonomy_by_time"] == 1


@pytest.mark.parametrize("mode", ["localization lost", "auto fault", "self test", "manoeuvre", "manual off", "auto=0"])
def test_a_mode_that_only_begins_like_a_known_one_is_refused(tmp_path, mode):
    with pytest.raises(ppgeo.UserError, match=f"a.csv.*'{mode}'"):
        read(tmp_path, with_mode(mode))


def collisions(*laps):
    """Each lap is a string with a cell for each row; `_` is a blank one."""
    cells = [(number, cell.strip("_")) for number, lap in enumerate(laps) for cell in lap]
    return table("time,speed,mode,lap,collisions", lambda n: (n, 2, "auto", *cells[n]), len(cells))


@pytest.mark.parametrize(
    ("laps", "count"),
    [
        (["0123_"], 3),
        (["0_1_1_2__2"], 2),
        (["__1___2___3_"], 3),
        (["0011_11"], 1),
        (["_11__1__"], 2),
        (["5556"], 1),
        (["012", "222", "222"], 2),
        (["001", "111", "111"], 1),
        (["000", "112", "222"], 2),
        (["012", "001", "023"], 6),
        (["011", "101", "000"], 3),
    ],
)
def test_running_counts_and_flags_with_blanks_and_over_laps(tmp_path, laps, count):
    assert read(tmp_path, collisions(*laps))["collisions"] == count


@pytest.mark.parametrize(("laps", "count"), [(["012", "222", "223"], 3), (["001", "111", "111"], 1)])
def test_a_running_count_carries_on_in_the_next_file(tmp_path, laps, count):
    for number, cells in enumerate(laps):
        (tmp_path / f"net_lap{number}.csv").write_text(collisions(cells))
    assert trial_table(tmp_path)[0]["collisions"] == count


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1, max_size=6), st.integers(1, 4))
def test_an_event_counts_once_as_flags_or_as_a_running_count(tmp_path_factory, spans, laps):
    folder = tmp_path_factory.mktemp("events")
    flags = "".join("0" * quiet + "1" * lasting for quiet, lasting in spans)
    counts = [
        str(number + (row >= quiet)) for number, (quiet, lasting) in enumerate(spans) for row in range(quiet + lasting)
    ]
    assert read(folder, collisions(flags))["collisions"] == len(spans)
    assert read(folder, collisions(*np.array_split([*counts, ""], laps)))["collisions"] == len(spans)


def nmea(degrees):
    return f"{100 * int(degrees) + 60 * (degrees % 1):.6f}"


def north(n):
    return 48.995 + 10 * n * METRE


def clock_digits(seconds):
    return f"{seconds // 3600 % 24:02}{seconds // 60 % 60:02}{seconds % 60:02}"


A_KILOMETRE_IN_100_SECONDS = {
    "bare milliseconds": ("time,speed", lambda n: (100 * n, 10), 1001),
    "bare milliseconds at 50 Hz": ("time,x,y", lambda n: (20 * n, n / 5, 0), 5001),
    "bare seconds, 20 apart": ("time,x,y", lambda n: (20 * n, 200 * n, 0), 6),
    "microseconds since boot": ("time,speed", lambda n: (2 * 10**9 + n * 10**6, 10)),
    "minutes": ("time (min),speed", lambda n: (n / 60, 10)),
    "hours": ("time_h,speed", lambda n: (n / 3600, 10)),
    "words around the unit": ("Time (ms since start),speed", lambda n: (1000 * n, 10)),
    "serial dates": ("time,speed", lambda n: (f"{45567.5 + n / 86400:.10f}", 10)),
    "fractions of a day": ("time,speed", lambda n: (0.5 + n / 86400, 10)),
    "hhmmss": ("utc,speed", lambda n: (clock_digits(46750 + n), 10)),
    "past midnight": ("time,speed", lambda n: ("{}{}:{}{}:{}{}".format(*clock_digits(86350 + n)), 10)),
    "km/hr": ("time,speed (km/hr)", lambda n: (n, 36)),
    "knots": ("time,speed [knots]", lambda n: (n, 19.4384)),
    "a suffix": ("time,speed_kts", lambda n: (n, 19.4384)),
    "ft/s": ("time,Speed ft/s", lambda n: (n, 32.8084)),
    "a sentinel speed": ("time,speed", lambda n: (n, -9999 if n == 7 else 10)),
    "a sentinel position": ("time,x,y", lambda n: (n, -9999 if n == 7 else 10 * n, 0)),
    "feet": ("time,x (ft),y (ft)", lambda n: (n, 32.8084 * n, 0)),
    "nmea": ("time,lat,lon", lambda n: (n, nmea(north(n)), nmea(11.5))),
    "negative nmea": ("time,lat,lon", lambda n: (n, "-" + nmea(north(n)), "-" + nmea(11.5))),
    "e7": ("time,lat,lon", lambda n: (n, round(north(n) * 1e7), 115_000_000)),
    "e7 by name": ("time,latitudeE7,longitudeE7", lambda n: (n, round((north(n) - 45) * 1e7), 30_000_000)),
    "radians": ("time,lat (rad),lon (rad)", lambda n: (n, np.radians(north(n)), 0.2)),
}


def autonomous(header, row, rows=101):
    return table(header + ",mode", lambda n: (*row(n), "auto"), rows)


@pytest.mark.parametrize("spelling", A_KILOMETRE_IN_100_SECONDS)
def test_units_are_converted(tmp_path, spelling):
    row = read(tmp_path, autonomous(*A_KILOMETRE_IN_100_SECONDS[spelling]))
    assert (row["distance_km"], 60 * row["minutes"], row["laps"]) == pytest.approx((1, 100, 1), rel=1e-3)


def test_nmea_hemispheres_place_the_map(tmp_path):
    text = autonomous("time,lat,N/S,lon,E/W", lambda n: (n, nmea(north(n)), "S", nmea(11.5), "W"))
    (tmp_path / "a.csv").write_text(text)
    assert read_laps(tmp_path)[0].origin == pytest.approx((-49, -11.5), abs=0.01)


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("time (ticks),speed", lambda n: (n, 1), "time (ticks)"),
        ("time (10 ms),speed", lambda n: (n, 1), "time (10 ms)"),
        ("time,speed (rpm)", lambda n: (n, 1), "speed (rpm)"),
        ("time,speed (%)", lambda n: (n, 1), "speed (%)"),
        ("time,x (px),y (px)", lambda n: (n, n, 1), "x (px)"),
        ("time,lat (grad),lon (grad)", lambda n: (n, 50, 1), "lat (grad)"),
        ("time,speed", lambda n: (20 * n, 1), "20 s or 0.02 s apart"),
        ("time,lat,lon", lambda n: (n, 48_000_000 + 90 * n, 11_500_000), "are not degrees"),
    ],
)
def test_an_unknown_or_ambiguous_unit_is_refused(tmp_path, header, row, cause):
    with pytest.raises(ppgeo.UserError, match=f"a.csv.*{re.escape(cause)}"):
        read(tmp_path, autonomous(header, row))


def test_a_row_takes_a_few_hundred_bytes_whatever_else_it_holds(tmp_path):
    rows = 20_000
    header = "time,x,y,speed,collision" + "".join(f",extra{n}" for n in range(10))
    (tmp_path / "a.csv").write_text(autonomous(header, lambda n: (n, 2 * n, 0, 2, 0, *[n] * 10), rows))
    tracemalloc.start()
    try:
        read_laps(tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300 * rows


@given(st.floats(-70, 70), st.floats(-180, 180))
def test_a_kilometre_is_one_anywhere(latitude, longitude):
    steps = np.arange(1, 12) * 100 * METRE
    positions, _ = to_metres(
        latitude + 0.6 * steps, (longitude + 0.8 * steps / np.cos(np.radians(latitude)) + 180) % 360 - 180
    )
    assert np.hypot(*(positions[-1] - positions[0])) == pytest.approx(1000, rel=1e-3)
