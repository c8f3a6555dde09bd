"""The library checks what the command line checks."""

from pathlib import Path

import pytest

import ppgeo


def test_what_can_only_mean_one_thing_is_accepted():
    pretraining = ppgeo.PretrainConfig(recipe="Guided", without=["Prior"], init=Path("run"))
    assert pretraining == ppgeo.PretrainConfig(without=("prior",), init="run")
    tuning = ppgeo.FinetuneConfig(positive="Left", loss="L2", size=(64, 128), crop=[1, 2, 0, 0], state="speed")
    assert tuning == ppgeo.FinetuneConfig(positive="left", loss="l2", size="64x128", crop="1,2,0,0", state=("speed",))
    study = ppgeo.CompareConfig(head="LSTM", label_fraction=0.5, test="a.mp4")
    assert (study.head, study.label_fraction, study.test) == (("lstm",), (0.5,), (Path("a.mp4"),))


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        ("PretrainConfig", "recipe", "guide"),
        ("PretrainConfig", "without", ("priors",)),
        ("PretrainConfig", "steps", 2.5),
        ("PretrainConfig", "stepz", 2),
        ("PretrainConfig", "grayscale", float("nan")),
        ("FinetuneConfig", "positive", "up"),
        ("FinetuneConfig", "gray", "grey"),
        ("FinetuneConfig", "size", 64),
        ("CompareConfig", "freeze", ("thawed",)),
        ("FederateConfig", "rounds", "many"),
        ("IngestConfig", "fps", "fast"),
        ("EvaluateConfig", "camera_height", [1]),
        ("DriveConfig", "episodes", None),
        ("TrialConfig", "columns", 3),
    ],
)
def test_anything_else_is_refused_by_name(kind, option, value):
    with pytest.raises(ppgeo.UserError, match=f"^--{option.replace('_', '-')} "):
        getattr(ppgeo, kind)(**{option: value})


def test_the_arguments_of_calls_are_checked_alike(tmp_path, policy, clip):
    assert ppgeo.export(policy, tmp_path / "a.safetensors", part="Encoder")["part"] == "encoder"
    with pytest.raises(ppgeo.UserError, match="--part 'encodr'"):
        ppgeo.export(policy, tmp_path / "b.safetensors", part="encodr")
    with pytest.raises(ppgeo.UserError, match="--saliency 'gradcam'"):
        ppgeo.replay(policy, clip, tmp_path / "a.mp4", saliency="gradcam")
    with pytest.raises(ppgeo.UserError, match="must be a FinetuneConfig"):
        ppgeo.run_finetuning(clip, policy, tmp_path / "out", ppgeo.PretrainConfig())
