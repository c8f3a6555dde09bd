import json
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from flwr.app import ArrayRecord, MetricRecord

import ppgeo
from ppgeo.core import serialization
from ppgeo.datasets.synthetic.drive import SyntheticDrive
from ppgeo.federated import server as federated_server
from ppgeo.federated.client_pool import ClientPool

OPTIONS = ("--encoder", "random:small_cnn", "--size", "64x96", "--positive", "left", "--learning-rate", 2e-3)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    drives = [SyntheticDrive(12, 2, size=(72, 128)), SyntheticDrive(16, 3, size=(72, 128))]
    return [drive.write(folder / f"secret-{number}.mp4") for number, drive in enumerate(drives)]


@pytest.mark.slow
def test_only_weights_counts_and_metrics_leave_a_vehicle_and_one_may_drop_out(tmp_path, logs, command, monkeypatch):
    ask = ClientPool.ask
    start_vehicle = federated_server._start_vehicle
    arrived = []
    vehicles = []

    def start_and_record(*arguments):
        vehicles.append(start_vehicle(*arguments))
        return vehicles[-1]

    def tapped(self, nodes, order, *arguments):
        if order.get("round") == 2:
            vehicles[0].kill()
        replies = ask(self, nodes, order, *arguments)
        arrived.extend(reply.content for reply in replies.values())
        return replies

    monkeypatch.setattr(ClientPool, "ask", tapped)
    monkeypatch.setattr(federated_server, "_start_vehicle", start_and_record)
    call = ("federate", *logs, "--out", tmp_path, "--rounds", 2, "--head", "lstm", "--epochs", 20, *OPTIONS)
    result = command(*call)
    assert result["vehicles_by_round"] == [2, 1, 1] and command(*call) == result
    policy = ppgeo.load_policy(tmp_path).policy
    assert policy.head.last.weight.abs().max() > 0
    head = {name: tuple(tensor.shape) for name, tensor in policy.head.state_dict(prefix="head.").items()}
    assert len(arrived) == 6 and sum("weights" in content for content in arrived) == 3
    for content in arrived:
        assert {type(record) for record in content.values()} <= {ArrayRecord, MetricRecord}
        assert all(head[name] == array.shape for name, array in content.get("weights", {}).items())
        numbers = np.hstack(list(content["metrics"].values()))
        assert numbers.dtype == float and len(numbers) < 25 and set(content) <= {"weights", "metrics"}
    assert "secret" not in (tmp_path / "run.json").read_text()


def test_a_vehicle_joins_by_its_key_and_the_policy_is_the_mean_by_frames(
    tmp_path, logs, free_port, command, monkeypatch
):
    ask = ClientPool.ask
    updates = []

    def tapped(self, *arguments, **options):
        replies = ask(self, *arguments, **options)
        updates.extend(reply.content for reply in replies.values() if "weights" in reply.content)
        return replies

    monkeypatch.setattr(ClientPool, "ask", tapped)
    keys = tmp_path / "keys"
    address = f"127.0.0.1:{free_port}"
    command("fleet-keys", "--host", "127.0.0.1", "--vehicles", 1, "--out", keys)
    join = [sys.executable, "-m", "ppgeo", "federate", logs[0], "--join", address, "--keys", keys / "vehicle-1"]
    with subprocess.Popen([*join, "--json"], stdout=subprocess.PIPE) as vehicle, ExitStack() as stack:
        stack.callback(vehicle.kill)
        server = ("--listen", address, "--keys", keys / "server", "--rounds", 1, "--epochs", 5, "--timeout", 120)
        result = command("federate", logs[1], "--out", tmp_path / "run", *server, *OPTIONS)
        assert result["vehicles_by_round"] == [2, 2]
        assert json.loads(vehicle.communicate(timeout=60)[0])["rounds"] == 1

    kept = serialization.read_tensors(tmp_path / "run" / "policy" / "last.safetensors", "model").tensors
    names = list(updates[0]["weights"])
    arrived = [np.concatenate([update["weights"][name].numpy().ravel() for name in names]) for update in updates]
    average = np.concatenate([kept[name].numpy().ravel() for name in names])
    frames = [update["metrics"]["num-examples"] for update in updates]
    np.testing.assert_allclose(average, np.average(arrived, axis=0, weights=frames), rtol=1e-6, atol=1e-6)
    assert np.abs(average - np.mean(arrived, axis=0)).max() > 1e-4, "the weighting must matter in this test"
