import json
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import ArrayRecord, MetricRecord

import ppgeo
from ppgeo.datasets.synthetic import SyntheticDrive
from ppgeo.finetune.fleet import coordination
from ppgeo.finetune.fleet.roster import Roster

OPTIONS = ("--encoder", "random:small_cnn", "--size", "64x96", "--positive", "left", "--learning-rate", 2e-3)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    return [SyntheticDrive(12, seed, size=(72, 128)).write(folder / f"secret-{seed}.mp4") for seed in (2, 3)]


def test_only_weights_counts_and_metrics_leave_a_vehicle_and_one_may_drop_out(tmp_path, logs, command, monkeypatch):
    ask, start, arrived, vehicles = Roster.ask, coordination._start_vehicle, [], []

    def tapped(self, nodes, order, *arguments):
        if order.get("round") == 2:
            vehicles[0].kill()
        replies = ask(self, nodes, order, *arguments)
        arrived.extend(reply.content for reply in replies.values())
        return replies

    monkeypatch.setattr(Roster, "ask", tapped)
    monkeypatch.setattr(coordination, "_start_vehicle", lambda *a: (vehicles.append(start(*a)), vehicles[-1])[1])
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


def self_signed(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=fleet")
    now, pem = datetime.now(UTC), serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    (folder / "fleet.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "fleet.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder / "fleet.crt", folder / "fleet.crt", folder / "fleet.key"


def test_a_vehicle_joins_by_tls_and_leaves_at_the_end(tmp_path, logs, free_port, command):
    tls, address = self_signed(tmp_path), f"127.0.0.1:{free_port}"
    join = [sys.executable, "-m", "ppgeo", "federate", logs[0], "--join", address, "--authority", tls[0], "--json"]
    with subprocess.Popen(join, stdout=subprocess.PIPE) as vehicle, ExitStack() as stack:
        stack.callback(vehicle.kill)
        server = ("--listen", address, "--tls", *tls, "--vehicles", 1, "--rounds", 1, "--timeout", 120)
        assert command("federate", "--out", tmp_path / "run", *server, *OPTIONS)["vehicles_by_round"] == [1, 1]
        assert json.loads(vehicle.communicate(timeout=60)[0])["rounds"] == 1


def test_weights_never_leave_the_machine_unencrypted(tmp_path, logs, refusal):
    assert "TLS" in refusal("federate", "--out", tmp_path, "--listen", "0.0.0.0:9000", "--vehicles", 2, *OPTIONS)
    assert "TLS" in refusal("federate", logs[0], "--join", "fleet.invalid:9000")
