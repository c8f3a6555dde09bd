import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppgeo
from ppgeo.datasets.trials import onsets, to_metres

METRE = 1 / 111_195
HEADER = "time,latitude,longitude,mode,speed,intervention,emergency_stop,slow_down,courtesy"


def lap(speed=True, stamp=str):
    """1 km at 5 m/s: takeovers of 10 s and 20 s (a courtesy), a stop, two slow-downs."""
    rows = [HEADER]
    for second in range(201):
        manual, place = 40 <= second < 50 or 100 <= second < 120, f"{-31.6 + 5 * second * METRE:.8f},115.7"
        place = (
            "," if 60 <= second < 75 else "0,0" if 140 <= second < 150 else "-30.9,115.7" if second == 170 else place
        )
        flags = [int(flag) for flag in (manual, 41 <= second < 45, second in (10, 11, 12, 180), second == 105)]
        cells = [stamp(second), place, "manual" if manual else "auto", 5 if speed else "", *flags]
        rows.append(",".join(map(str, cells)))
    return "\n".join(rows)


def figures(folder, **options):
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
    "a spreadsheet": "Trial 3\n\n"
    + lap().upper().replace(",", ";").replace(".", ",").replace("EMERGENCY_STOP", "E-Stop"),
    "no intervention column": lap().replace("intervention", "other"),
    "an empty mode column": lap().replace("auto", "").replace("manual", ""),
    "newest first": "\n".join([HEADER, *lap().splitlines()[:0:-1]]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_lap_with_dropouts_gives_the_known_figures(tmp_path, spelling):
    (tmp_path / "a.csv").write_text(SPELLINGS[spelling])
    (row,) = figures(tmp_path)
    assert {name: row[name] for name in KNOWN} == pytest.approx(KNOWN, rel=1e-3) and row["collisions"] is None


def test_laps_add_up_for_each_model_and_courtesy_can_be_left_out(tmp_path):
    for name in ("<b>_lap1.csv", "<b>_lap2.csv", "other.csv"):
        (tmp_path / name).write_text(lap())
    first, second = figures(tmp_path, skip_courtesy=True)
    assert (first["model"], first["laps"], first["interventions"], second["laps"]) == ("<b>", 2, 2, 1)
    assert (first["distance_km"], first["autonomy_by_time"]) == pytest.approx((1.8, 170 / 180))
    page = (tmp_path / "map.html").read_text()
    assert "<b>" not in page and page.count("<svg") == 2 and "src=" not in page and "href=" not in page


def test_time_and_distance_weigh_a_standstill_differently(tmp_path):
    rows = [f"{t},{'auto' if t < 10 else 'manual'},{4 if t < 10 else 0}" for t in range(21)]
    (tmp_path / "a.csv").write_text("\n".join(["time,mode,speed", *rows]))
    (row,) = figures(tmp_path)
    assert (row["autonomy_by_time"], row["autonomy_by_distance"], row["interventions"]) == (0.5, 1, 1)


def test_what_cannot_be_read_is_named(tmp_path, refusal):
    for text, cause in ((lap().replace("auto", "7"), "mode '7'"), ("a,b\n1,2", "no header"), (HEADER, "no rows")):
        (tmp_path / "a.csv").write_text(text)
        assert cause in refusal("trial", tmp_path / "a.csv", "--out", tmp_path / "a.html")


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1, max_size=6))
def test_an_event_counts_once_as_flags_or_as_a_running_count(spans):
    flags = np.concatenate([[0] * quiet + [1] * lasting for quiet, lasting in spans])
    assert onsets(flags).sum() == onsets(onsets(flags).cumsum()).sum() == len(spans)


@given(st.floats(-70, 70), st.floats(-180, 180))
def test_a_kilometre_is_one_anywhere(latitude, longitude):
    steps = np.arange(1, 12) * 100 * METRE
    places, _ = to_metres(
        latitude + 0.6 * steps, (longitude + 0.8 * steps / np.cos(np.radians(latitude)) + 180) % 360 - 180
    )
    assert np.hypot(*(places[-1] - places[0])) == pytest.approx(1000, rel=1e-3)
