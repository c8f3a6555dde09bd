"""What a command says at its end."""

import shlex

from ppgeo.cli import COMMANDS, main


def test_the_next_command_can_be_pasted_whatever_the_names(tmp_path, clip, command, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd = "it's $(my) policy"
    options = ("--encoder", "random:small_cnn", "--size", "64x64", "--epochs", 1)
    assert main(["ingest", str(clip), "--out", odd, "--size", "64x64"]) == 0
    *lines, last = capsys.readouterr().out.splitlines()
    assert "20 frames from 1 recording" in lines[0]
    assert shlex.split(last)[:4] == ["Next:", "ppgeo", "pretrain", odd]
    result = command("finetune", clip, "--out", "policy", *options)
    assert f"{result['validation']['steering_rmse']:.3g} (RMSE)" in command.summary[-2]
    assert ("ppgeo export policy" in command.summary[-1]) == result["beats_constant"]


def test_export_states_what_a_program_must_know(tmp_path, run, policy, command):
    command("export", run, "--out", tmp_path / "a.pt")
    assert "mean [0.45, 0.45, 0.45] and deviation [0.225, 0.225, 0.225]" in " ".join(command.summary)
    command("export", policy, "--out", tmp_path / "a.safetensors")
    assert "256x144 RGB frames, and gives in this order: steering, novelty" in " ".join(command.summary)


def test_help_lists_every_command_with_the_main_path_first(capsys):
    assert main(["--help"]) == 0
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    assert listed[:3] == ["demo", "ingest", "pretrain"] and set(listed) == set(COMMANDS)
