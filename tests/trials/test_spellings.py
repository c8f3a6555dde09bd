"""Other spellings of the same trial give the same report."""

import pytest

from ppgeo.core.errors import UserError
from ppgeo.trials.metrics import lap_metrics
from ppgeo.trials.reader import read_laps


def write(path, mode="manual", models=("lstm",)):
    rows = (f"{n},2,{mode if 40 <= n < 70 else 'auto'},{models[n % len(models)]}\n" for n in range(101))
    path.write_text("time,speed,mode,model\n" + "".join(rows), encoding="utf-8")
    return path


@pytest.mark.parametrize("mode", ["autopilot_off", "auto disengaged", "MANUAL."])
def test_a_mode_that_begins_like_auto_may_be_manual(tmp_path, mode):
    metrics = lap_metrics(read_laps(write(tmp_path / "a.csv", mode)))
    assert (metrics["autonomy_by_time"], metrics["interventions"]) == (pytest.approx(0.7), 1)


def test_a_mode_that_begins_like_local_is_refused(tmp_path):
    with pytest.raises(UserError, match="'localization lost'"):
        read_laps(write(tmp_path / "a.csv", "localization lost"))


def test_spellings_of_one_model_make_one_lap(tmp_path):
    (lap,) = read_laps(write(tmp_path / "a.csv", models=("Réseau", "RÉSEAU", "re\u0301seau.")))
    assert (lap.model, lap.seconds.sum()) == ("Réseau", 100)
