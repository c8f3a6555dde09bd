import json
import socket

import pytest
from hypothesis import settings

import ppgeo
from ppgeo.cli import main
from ppgeo.commands import options
from ppgeo.datasets.synthetic.drive import SyntheticDrive

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def drive():
    return SyntheticDrive(seconds=16)


@pytest.fixture(scope="session")
def pictures(drive):
    return [frame.image for frame in drive.frames()]


@pytest.fixture(scope="session")
def video(drive, tmp_path_factory):
    """With its table beside it."""
    return drive.write(tmp_path_factory.mktemp("footage") / "drive.mp4")


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Two seconds of another road."""
    return SyntheticDrive(seconds=2, seed=1).write(tmp_path_factory.mktemp("clip") / "clip.mp4")


@pytest.fixture(scope="session")
def shards(video, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    ppgeo.ingest(video, folder, ppgeo.IngestConfig(size="64x128"))
    return folder


@pytest.fixture(scope="session")
def run(shards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    config = ppgeo.PretrainConfig(encoder="resnet18", init="random:resnet18", steps=2, batch_size=3)
    ppgeo.run_pretraining(shards, folder, config)
    return folder


@pytest.fixture(scope="session")
def policy(video, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    ppgeo.run_finetuning(video, run, folder, ppgeo.FinetuneConfig(epochs=10))
    return folder


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs a command that must succeed, and returns its JSON. `command.summary` then has its plain lines."""
    parse = options.parse
    parsed = []

    def parse_and_keep(*arguments):
        parsed.append(parse(*arguments))
        return parsed[-1]

    monkeypatch.setattr(options, "parse", parse_and_keep)

    def call(*arguments):
        capsys.readouterr()
        status = main([*map(str, arguments), "--json"])
        output = capsys.readouterr()
        assert status == 0, output.err
        result = json.loads(output.out)
        # Whatever a test makes a command do, its summary must cope with the result.
        call.summary = list(parsed[-1].summary(result))
        assert 0 < len(call.summary) < 10
        return result

    return call


@pytest.fixture
def refusal(capsys):
    """Runs a command that must be refused, and returns its one line."""

    def call(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert (status, output.out) == (2, "")
        (line,) = output.err.splitlines()
        return line

    return call


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
