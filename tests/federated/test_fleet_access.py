"""Keys, and who gets in. Every server here is the test's own, on loopback."""

import os
import shutil
import socket
import ssl
import stat
import subprocess
import threading
from base64 import b64encode
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import import_module
from types import SimpleNamespace

import httpx
import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common.constant import TIMESTAMP_HEADER
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.primitives.asymmetric import generate_key_pairs, public_key_to_bytes, sign_message
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

import ppgeo
from ppgeo.federated.client_pool import ClientPool
from ppgeo.federated.transport import flower
from ppgeo.federated.transport.access import connection_to, listener_for

SERVER = ("federate", "--encoder", "random:small_cnn", "--out")


@pytest.fixture
def keys(tmp_path):
    ppgeo.make_fleet_keys("127.0.0.1", 2, tmp_path / "keys")
    return tmp_path / "keys"


@pytest.fixture
def no_network(monkeypatch):
    """Fails the test before a socket could be bound or connected, here or in a new process."""

    import_module("ppgeo.federated.server")  # Importing torch starts a process.

    def forbidden(*arguments, **options):
        pytest.fail("the command went on to use the network")

    for owner, name in (
        (socket.socket, "bind"),
        (socket.socket, "connect"),
        (socket, "getaddrinfo"),
        (subprocess.Popen, "__init__"),
    ):
        monkeypatch.setattr(owner, name, forbidden)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def start_vehicle(connection):
    """Returns a thread that takes one order from the server, and a list that receives the order."""
    orders = []

    def answer(message):
        orders.append(message.content["order"]["json"])
        return Message(RecordDict(), reply_to=message), True

    vehicle = threading.Thread(target=flower.serve, args=(connection, 120, answer), daemon=True)
    vehicle.start()
    return vehicle, orders


def dismiss(grid, vehicle):
    """Waits for the one vehicle, sends it an order, and returns the name that the server knows it by."""
    client_pool = ClientPool(grid, 120, lambda: None)
    (node,) = client_pool.wait_for_vehicles()
    grid.push_messages([Message(RecordDict({"order": ConfigRecord({"json": "leave"})}), node, "train")])
    vehicle.join(120)
    return client_pool.names[node]


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_private_keys_are_created_private(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "chmod", None)  # Narrowing the mode afterwards would be too late.
    previous = os.umask(0)
    try:
        ppgeo.make_fleet_keys("127.0.0.1", 2, tmp_path)
    finally:
        os.umask(previous)
    private = {path: content for path, content in contents(tmp_path).items() if b"PRIVATE KEY" in content}
    assert sorted(path.parent.name for path in private) == ["server", "vehicle-1", "vehicle-2"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}
    assert len(set(private.values())) == 3


def test_a_larger_number_adds_vehicles_and_changes_no_key(keys, command):
    shutil.rmtree(keys / "vehicle-1")  # Moved to its vehicle.
    (keys / "server" / "vehicles" / "vehicle-2.pub").unlink()  # Shut out.
    before = contents(keys)
    result = command("fleet-keys", "--host", "127.0.0.1", "--vehicles", 3, "--out", keys)
    assert result["added"] == [str(keys / "vehicle-3")] and result["vehicles"] == ["vehicle-1", "vehicle-3"]
    assert before.items() < contents(keys).items()


def test_bad_requests_for_keys_get_one_line_and_write_nothing(tmp_path, keys, refusal, no_network):
    before = contents(tmp_path)
    for host, count, out, cause in (
        ("localhost", 3, keys, "is for 127.0.0.1"),
        ("localhost:9092", 1, tmp_path / "new", "without a port"),
        ("0.0.0.0", 1, tmp_path / "new", "by which vehicles reach"),
        ("localhost", 0, tmp_path / "new", "--vehicles 0"),
        ("localhost", 1, tmp_path, "other files"),
    ):
        assert cause in refusal("fleet-keys", "--host", host, "--vehicles", count, "--out", out)
    assert contents(tmp_path) == before


def test_off_loopback_both_ends_need_keys_and_tls(tmp_path, keys, clip, refusal, no_network):
    certificate = keys / "server" / "certificate.pem"
    listen = (*SERVER, tmp_path / "run", "--listen", "0.0.0.0:9000", "--vehicles", 2)
    assert "fleet-keys" in refusal(*listen)
    assert "fleet-keys" in refusal(*listen, "--tls", certificate, certificate, keys / "server" / "key.pem")
    join = ("federate", clip, "--join", "fleet.invalid:9000")
    assert "fleet-keys" in refusal(*join)
    assert "fleet-keys" in refusal(*join, "--authority", certificate)
    (keys / "vehicle-1" / "authority.pem").unlink()
    assert "authority.pem: no such file" in refusal(*join, "--keys", keys / "vehicle-1")
    certificate.unlink()
    assert "certificate.pem: no such file" in refusal(*listen, "--keys", keys / "server")
    assert not (tmp_path / "run").exists()


def test_wrong_or_damaged_keys_get_one_line(tmp_path, keys, clip, refusal, no_network):
    listen = (*SERVER, tmp_path / "run", "--listen", "127.0.0.1:9000", "--keys")
    join = ("federate", clip, "--join", "127.0.0.1:9000", "--keys")
    assert "the server's folder" in refusal(*listen, keys / "vehicle-1")
    assert "a vehicle's folder" in refusal(*join, keys / "server")
    assert "--listen" in refusal(*SERVER, tmp_path / "run", clip, "--keys", keys / "server")
    for call, folder, name in (
        (listen, "server", "key.pem"),
        (listen, "server", "certificate.pem"),
        (listen, "server", "vehicles/vehicle-2.pub"),
        (join, "vehicle-1", "authority.pem"),
        (join, "vehicle-1", "key"),
    ):
        file = keys / folder / name
        file.write_bytes(file.read_bytes()[:90])
        assert str(file) in refusal(*call, keys / folder)
    shutil.copy(keys / "server/vehicles/vehicle-1.pub", keys / "server/vehicles/vehicle-2.pub")
    assert "same key" in refusal(*listen, keys / "server")


def test_a_port_in_use_gets_one_line(keys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = ppgeo.FederateConfig(listen=f"127.0.0.1:{taken.getsockname()[1]}", keys=keys / "server")
        with pytest.raises(ppgeo.UserError, match="attempting to bind"), flower.open_grid(listener_for(config), []):
            pass


def test_on_loopback_a_vehicle_may_join_without_keys(free_port, monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):  # Flower keeps these for the whole process.
        monkeypatch.setattr(TaskIdentity, name, getattr(TaskIdentity, name))
    address = f"127.0.0.1:{free_port}"
    with flower.open_grid(listener_for(ppgeo.FederateConfig(listen=address)), []) as (grid, _, _):
        vehicle, orders = start_vehicle(connection_to(address, None, None))
        dismiss(grid, vehicle)
    assert orders == ["leave"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server with the vehicle keys of one folder, and with `--tls` from another, as users bring their own."""
    keys = tmp_path_factory.mktemp("keys")
    other = tmp_path_factory.mktemp("other")
    ppgeo.make_fleet_keys("127.0.0.1", 2, keys)
    ppgeo.make_fleet_keys("127.0.0.1", 1, other)
    authority = other / "server" / "certificate.pem"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    tls = (authority, authority, other / "server" / "key.pem")
    listener = listener_for(ppgeo.FederateConfig(listen=address, keys=keys / "server", tls=tls))
    with flower.open_grid(listener, ["own"]) as (grid, loopback, (own,)):
        yield SimpleNamespace(
            grid=grid, address=address, loopback=loopback, keys=keys, other=other, own=own, authority=authority
        )


@contextmanager
def connected(server, name):
    """Makes the server count a vehicle as connected, and yields its node ID and public key."""
    key = load_ssh_private_key((server.keys / name / "key").read_bytes(), None)
    public = public_key_to_bytes(key.public_key())
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    with FleetHttpClient.from_server_address(server.address, False, server.authority.read_bytes(), [signer]) as client:
        node = client.ActivateNode(ActivateNodeRequest(public_key=public, heartbeat_interval=600)).node_id
        yield node, public
        client.DeactivateNode(DeactivateNodeRequest(node_id=node))


@pytest.mark.parametrize("port", ["listen", "loopback"])
@pytest.mark.parametrize("claim", ["no key", "its own key", "a vehicle's public key"])
def test_a_peer_without_a_key_is_refused_on_every_route(server, port, claim):
    """The routes include those that join, fetch the model, send weights, register a key and stop the run."""
    url = f"https://{server.address if port == 'listen' else server.loopback}"
    private, public = generate_key_pairs()
    trust = ssl.create_default_context(cafile=server.authority if port == "listen" else server.own / "authority.pem")
    run = server.grid.run.run_id
    statuses = {}
    with (
        connected(server, "vehicle-1") as (node, vehicles_key),
        httpx.Client(base_url=url, verify=trust, trust_env=False) as peer,
    ):
        claimed = public_key_to_bytes(public) if claim == "its own key" else vehicles_key
        now = datetime.now(UTC).isoformat()
        signed = {
            FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(claimed),
            FLEET_HTTP_SIGNATURE_HEADER: b64encode(sign_message(private, now.encode())),
            TIMESTAMP_HEADER: now,
        }
        headers = {"content-type": PROTOBUF_MEDIA_TYPE} | ({} if claim == "no key" else signed)
        for (method, path), kind in PROTOBUF_REQUEST_TYPES.items():
            known = {
                "run_id": run,
                "public_key": claimed,
                "node_id": node,
                "node": {"node_id": node},
            }
            body = kind(**{name: value for name, value in known.items() if name in kind.DESCRIPTOR.fields_by_name})
            statuses[path] = peer.request(method, path, headers=headers, content=body.SerializeToString()).status_code
        assert {peer.get(path).status_code for path in ("/docs", "/openapi.json", "/health")} == {404}
        assert server.grid.get_node_ids() == [node]  # This fails once the run has been stopped.

    assert {"/v1/control/register-node", "/v1/control/stop-run", "/v1/fleet/pull-object"} < statuses.keys()
    served = ("/v1/fleet/",) if port == "listen" else ("/v1/fleet/", "/v1/runtime/")
    assert statuses == {path: 401 if path.startswith(served) else 404 for path in statuses}


def test_a_vehicle_is_told_why_it_cannot_join(server, clip, refusal):
    join = ("federate", clip, "--join", server.address, "--keys")
    assert "certificate verify failed" in refusal(*join, server.keys / "vehicle-1")
    assert f"refused {server.other / 'vehicle-1' / 'key'}" in refusal(*join, server.other / "vehicle-1")
    assert "without --keys" in refusal("federate", clip, "--join", server.address, "--authority", server.authority)


def test_a_restarted_vehicle_joins_once_the_server_has_noticed_that_it_stopped(server, monkeypatch):
    monkeypatch.setattr(flower, "REJOIN_SECONDS", 0)
    connection = connection_to(server.address, server.keys / "vehicle-2", server.authority)
    waiting = threading.Event()
    monkeypatch.setattr(flower.log, "warning", lambda *message: waiting.set())
    with connected(server, "vehicle-2"):
        vehicle, orders = start_vehicle(connection)
        assert waiting.wait(120)
    assert dismiss(server.grid, vehicle) == "vehicle-2" and orders == ["leave"]
