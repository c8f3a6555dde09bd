"""Damaged files give the right result or one line, and never a traceback."""

import io
import json
import shutil
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import ppgeo
from ppgeo.cli import main
from ppgeo.commands.options import parse
from ppgeo.commands.train import PretrainCommand
from ppgeo.datasets.logs.find import read_drives
from ppgeo.datasets.shards.clips import Clips
from ppgeo.datasets.shards.reader import Shards

ODD_VALUES = [None, True, -1, 0, 0.5, 1e30, float("nan"), "", "../x", [], [1], {}, {"a": 1}]
FRAME = np.random.default_rng(0).integers(0, 256, (144, 256, 3), np.uint8)
TINY = ("--init", "random:test_resnet", "--batch-size", "2", "--steps", "1")


@st.composite
def byte_changes(draw, within=None):
    """A function that truncates, overwrites, cuts from or adds to its bytes."""
    share, junk = draw(st.integers(0, 9999)) / 1e4, draw(st.binary(min_size=1, max_size=8))
    kind = draw(st.sampled_from(["truncate", "overwrite", "overwrite", "cut", "add"]))

    def change(data):
        place = int(share * min(len(data), within or len(data)))
        after = {"truncate": b"", "overwrite": junk + data[place + len(junk) :], "cut": data[place + len(junk) :]}
        return data[:place] + after.get(kind, junk + data[place:])

    return change


@st.composite
def field_changes(draw):
    """A function that drops one field of its JSON text, or gives it an odd value."""
    choice, value = draw(st.integers(0, 10**6)), draw(st.sampled_from([..., *ODD_VALUES]))

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    def change(text):
        found = list(places(content := json.loads(text)))
        node, key = found[choice % len(found)]
        node.pop(key) if value is ... else node.__setitem__(key, value)
        return json.dumps(content).encode()

    return change


@contextmanager
def changed(path, change):
    original = path.read_bytes()
    path.unlink()  # An earlier read may still have it mapped.
    path.write_bytes(change(original))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        path.write_bytes(original)


def outcome(*arguments):
    """The command's JSON, or None after a one-line refusal."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([*map(str, arguments), "--json"])
    assert status == 0 or (status == 2 and err.getvalue().splitlines()[-1].startswith("ppgeo: "))
    return None if status else json.loads(out.getvalue())


@pytest.fixture(scope="module")
def own(tmp_path_factory, shards, clip):
    folder = tmp_path_factory.mktemp("mutations")
    shutil.copytree(shards, folder / "shards")
    for suffix in (".mp4", ".csv"):
        shutil.copy(clip.with_suffix(suffix), folder)
    options = ("--encoder", "random:test_resnet", "--size", "64x64", "--epochs", 2, "--positive", "left")
    assert outcome("finetune", folder / "clip.mp4", "--out", folder / "policy", *options)
    return folder, options


@pytest.fixture(scope="module")
def intact(shards):
    clips = Clips(Shards(shards), 2)
    return clips.read(range(len(clips)))


@pytest.mark.parametrize("pattern", ["*.tar", "*/*/index.npy", "*/*/mask.png"])
@given(change=byte_changes())
def test_damaged_shards_never_give_a_wrong_sample(own, intact, pattern, change):
    (path,) = (own[0] / "shards").glob(pattern)
    with changed(path, change):
        try:
            clips = Clips(Shards(own[0] / "shards"), 2)
            batch = clips.read(range(len(clips)))
        except ppgeo.UserError as error:
            assert "shards" in str(error) and "\n" not in str(error)
            return
    rows = torch.searchsorted(intact["frame"][:, 0].contiguous(), batch["frame"][:, 0].contiguous())
    torch.testing.assert_close(batch, {name: value[rows] for name, value in intact.items()}, equal_nan=True)


@settings(max_examples=150)
@given(change=field_changes() | field_changes() | byte_changes())
def test_a_damaged_manifest_is_refused_or_still_describes_the_frames(own, intact, change):
    with changed(own[0] / "shards/manifest.json", change):
        try:
            shards = Shards(own[0] / "shards")
        except ppgeo.UserError as error:
            assert "shards" in str(error)
            return
    (recording,) = shards.recordings
    assert recording.frames_kept == shards.first_frames[-1] and 0 < recording.gap < np.inf
    assert recording.framing.apply(FRAME).shape == intact["frames"].shape[2:]
    if len(clips := Clips(shards, 2)):
        batch = clips.read([0])
        assert torch.equal(batch["frames"], intact["frames"][:1]) and batch["camera"].isfinite().all()


@given(change=byte_changes())
def test_a_damaged_config_is_refused_or_valid(own, change):
    (path := own[0] / "a.toml").write_bytes(
        change(b'stage = "geometry"\nsteps = 5\nwithout = ["prior"]\ngrayscale = 0.25')
    )
    try:
        command = parse(PretrainCommand, "pretrain", ["shards", "--out", "run", "--config", str(path)])
    except ppgeo.UserError as error:
        assert "\n" not in str(error)
    else:
        assert command.settings.stage in ("geometry", "both") and 0 <= command.settings.grayscale <= 1


@given(change=byte_changes())
def test_a_damaged_log_loses_only_the_damaged_rows(own, change):
    (whole,) = read_drives(own[0] / "clip.mp4")
    with changed(own[0] / "clip.csv", change):
        try:
            (drive,) = read_drives(own[0] / "clip.mp4")
        except ppgeo.UserError as error:
            assert "clip" in str(error)
            return
    rows, known = (set(zip(d.times, d.labels["steering"], strict=True)) for d in (drive, whole))
    assert len(rows - known) <= 2 and np.isfinite(list(rows)).all()


@given(change=byte_changes() | byte_changes(within=20_000))
def test_a_damaged_model_is_refused(own, change):
    expected = ppgeo.load_policy(own[0] / "policy").act(FRAME)
    with changed(own[0] / "policy/policy/best.safetensors", change):
        try:
            assert ppgeo.load_policy(own[0] / "policy").act(FRAME) == expected
        except ppgeo.UserError as error:
            assert "best.safetensors" in str(error)


@settings(max_examples=80)
@given(change=field_changes())
def test_a_description_without_a_checksum_is_checked_field_by_field(own, change):
    with safe_open(best := own[0] / "policy/policy/best.safetensors", "pt") as file:
        description = change(file.metadata()["ppgeo"]).decode()
    save_file(load_file(best), own[0] / "a.safetensors", {"ppgeo": description})
    try:
        assert np.isfinite(list(ppgeo.load_policy(own[0] / "a.safetensors").act(FRAME).values())).all()
    except ppgeo.UserError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("name", ["run.json", "policy/last.safetensors"])
@settings(max_examples=25)
@given(data=st.data())
def test_a_damaged_run_is_refused_or_found_finished(own, name, data):
    folder, options = own
    call = ("finetune", folder / "clip.mp4", "--out", folder / "policy", *options)
    expected = outcome(*call)
    assert expected["steps"]
    model = (folder / "policy/policy/best.safetensors").read_bytes()
    change = data.draw(field_changes() | byte_changes() if name == "run.json" else byte_changes(within=3000))
    with changed(folder / "policy" / name, change):
        assert outcome(*call) in (None, expected)
    assert outcome(*call) == expected and (folder / "policy/policy/best.safetensors").read_bytes() == model


def test_a_changed_setting_is_refused_and_a_note_is_not(own):
    folder, options = own
    call = ("finetune", folder / "clip.mp4", "--out", folder / "policy", *options)
    with changed(folder / "policy/run.json", lambda text: text.replace(b'"l1"', b'"l2"')):
        assert outcome(*call) is None
    with changed(folder / "policy/run.json", lambda text: text.replace(b"{", b'{"note": "wet road",', 1)):
        assert outcome(*call)["steps"]


@pytest.mark.parametrize("network", ["policy.heads.Mlp", "encoders.encoder.Encoder"])
def test_a_bug_in_a_constructor_is_not_blamed_on_the_file(own, monkeypatch, network):
    def broken(*_):
        raise TypeError("a bug")

    monkeypatch.setattr(f"ppgeo.{network}.__init__", broken)
    with pytest.raises(TypeError, match="a bug"):
        ppgeo.load_policy(own[0] / "policy")


def test_a_newer_format_is_refused(tmp_path, shards, refusal):
    manifest = shutil.copytree(shards, tmp_path / "shards") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    assert "upgrade ppgeo" in refusal("pretrain", tmp_path / "shards", "--out", tmp_path / "run", *TINY)
