"""Uses Flower as a channel for messages: `open_grid` is the server's end, and `serve` is a vehicle's.

Flower relays messages through a SuperLink process on the server and a SuperNode process on each vehicle. It would also
run any code that is submitted to the SuperLink, on the server and on every vehicle. Here both run without Flower's
executor, and this process takes their tasks itself, so nothing that arrives is ever run.
"""

import json
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx
from flwr.app import Message
from flwr.common.constant import SubStatus
from flwr.common.serde import run_from_proto
from flwr.proto.fleet_pb2 import RegisterNodeFleetRequest
from flwr.proto.runtime_pb2 import PullTaskInputRequest
from flwr.serverapp import Grid
from flwr.supercore.constant import TaskType
from flwr.supercore.error import ApiErrorCode
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.primitives.asymmetric import generate_key_pairs, public_key_to_bytes
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.federated.transport.access import Connection, Listener
from ppgeo.federated.transport.keys import (
    TlsFiles,
    read_private_key,
    tls_files,
    write_server_folder,
    write_vehicle_folder,
)
from ppgeo.federated.transport.service import LOOPBACK, FlowerService, ServiceStopped, python_command

log = logging.getLogger(__name__)
REJOIN_SECONDS = 10
"""The pause before a vehicle tries again, if the server still counts its key as connected."""
_KEY_IN_USE = f"[code: {ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED.value}]"
"""What a SuperNode prints before it stops for that reason."""

MessageHandler = Callable[[Message], tuple[Message, bool]]
"""Takes a message from the server, and returns the reply and whether it is the last one."""


@contextmanager
def open_grid(listener: Listener | None, local_vehicles: Sequence[str]) -> Iterator[tuple[Grid, str, list[Path]]]:
    """Run the server's end of the connection during the block.

    Args:
        listener: The port for vehicles on other machines, if there is one.
        local_vehicles: The name of each vehicle that the server starts itself.

    Yields:
        The grid (Flower's interface for sending messages to vehicles), the loopback address that the local vehicles
        join, and a temporary key folder for each of them.
    """
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        write_server_folder(home / "server", [LOOPBACK])
        loopback_tls = tls_files(home / "server")
        authority = loopback_tls[0]
        key_folders = [home / f"vehicle-{number}" for number in range(len(local_vehicles))]
        named_keys = []
        for name, folder in zip(local_vehicles, key_folders, strict=True):
            named_keys.append((name, write_vehicle_folder(folder, authority)))
        if listener:
            named_keys.extend(listener.public_keys.items())

        superlink = FlowerService(home, authority.read_bytes())
        settings = {
            "loopback": _uvicorn_options(LOOPBACK, superlink.port, loopback_tls),
            "listen": _uvicorn_options(listener.host, listener.port, listener.tls) if listener else None,
            "authenticate": not listener or bool(listener.public_keys),
            "public_keys": {public_key_to_bytes(key).decode(): name for name, key in named_keys},
            "secret_file": str(superlink.secret_file),
        }
        settings_file = home / "settings.json"
        settings_file.write_text(json.dumps(settings))
        command = python_command("ppgeo.federated.transport.superlink", "main", settings_file)
        with superlink.running(command), _take_server_task(superlink) as grid:
            yield grid, superlink.address, key_folders


@contextmanager
def _take_server_task(superlink: FlowerService) -> Iterator[Grid]:
    """Act as the run's ServerApp, in place of the process that Flower's executor would start, and yield its grid."""
    token = superlink.acquire_task(TaskType.SERVER_APP)
    client = superlink.make_client(RuntimeTokenHttpInterceptor(token))
    task = client.PullTaskInput(PullTaskInputRequest())
    TaskIdentity.task_id = task.task_id
    TaskIdentity.run_id = task.run.run_id
    TaskIdentity.node_id = task.context.node_id
    grid = HttpGrid(superlink.address, root_certificates=superlink.authority, token=token)
    grid.set_run(run_from_proto(task.run))
    with _sending_heartbeats(client):
        yield grid


def _uvicorn_options(host: str, port: int, tls: TlsFiles | None) -> dict[str, object]:
    options: dict[str, object] = {"host": host, "port": port}
    if tls:
        authority, certificate, key = tls
        options |= {"ssl_ca_certs": str(authority), "ssl_certfile": str(certificate), "ssl_keyfile": str(key)}
    return options


@contextmanager
def _sending_heartbeats(client: RuntimeHttpClient) -> Iterator[None]:
    """Keep telling Flower, during the block, that the client's task is still being worked on."""
    heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
    heartbeat.start()
    try:
        yield
    finally:
        heartbeat.stop()


def serve(connection: Connection, timeout: float, handle: MessageHandler) -> None:
    """Run a vehicle's end of the connection until `handle` has given its last reply.

    Args:
        connection: The server's address and this vehicle's credentials.
        timeout: Seconds to keep trying, if the server cannot be reached or counts this vehicle as connected.
        handle: Answers each of the server's messages.
    """
    _check_connection(connection, timeout)
    deadline = time.monotonic() + timeout
    while True:
        try:
            return _run_supernode(connection, timeout, handle)
        except ServiceStopped as error:
            if _KEY_IN_USE not in error.output:
                raise
        # After a vehicle has stopped, the server counts it as connected for up to a minute.
        problem = f"{connection.key}: a vehicle with this key is still connected to {connection.server}"
        require(time.monotonic() < deadline, f"{problem}; each vehicle needs its own")
        log.warning("%s; trying again", problem)
        time.sleep(REJOIN_SECONDS)


def _check_connection(connection: Connection, timeout: float) -> None:
    """Wait for the server, and raise `UserError` if either end does not accept the other.

    A SuperNode would stop without giving the reason. The check asks to register the vehicle's key: a server with
    vehicle keys registers none, and answers 401 to one that it does not know.
    """
    server = connection.server
    key = read_private_key(connection.key) if connection.key else generate_key_pairs()[0]
    request = RegisterNodeFleetRequest(public_key=public_key_to_bytes(key.public_key()))
    authority = connection.authority.read_bytes() if connection.authority else None
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    deadline = time.monotonic() + timeout
    with FleetHttpClient.from_server_address(server, authority is None, authority, [signer]) as client:
        while True:
            try:
                client.RegisterNode(request)
                return
            except httpx.HTTPStatusError as error:
                require(
                    error.response.status_code != httpx.codes.UNAUTHORIZED,
                    f"{server}: refused {connection.key or 'a vehicle without --keys'}; "
                    "the server must have its public key, and the two clocks must agree within 5 seconds",
                )
                return
            except httpx.InvalidURL as error:
                raise UserError(f"{server}: must be HOST:PORT") from error
            except httpx.TransportError as error:
                cause = first_line(error)
                require("[SSL" not in cause, f"{server}: TLS failed with {connection.authority} ({cause})")
                require(time.monotonic() < deadline, f"{server}: does not answer ({cause})")
            time.sleep(1)


def _run_supernode(connection: Connection, timeout: float, handle: MessageHandler) -> None:
    """Start a SuperNode, and answer its messages in place of the ClientApp that Flower's executor would start."""
    with tempfile.TemporaryDirectory() as scratch:
        supernode = FlowerService(Path(scratch))
        with supernode.running(_supernode_command(supernode, connection, timeout)):
            is_last = False
            while not is_last:
                token = supernode.acquire_task(TaskType.CLIENT_APP)
                client = supernode.make_client(RuntimeTokenHttpInterceptor(token))
                with _sending_heartbeats(client):
                    message, context, _, _ = pull_task_input(client)
                    reply, is_last = handle(message)
                    push_message(client, reply, context)
                    push_task_output(client, context, SubStatus.COMPLETED, "")
                client.close()


def _supernode_command(supernode: FlowerService, connection: Connection, timeout: float) -> list[str]:
    options: list[object] = ["--host", LOOPBACK, "--port", supernode.port]
    # With this isolation mode, the SuperNode starts no executor, and waits for another process to take its tasks.
    options += ["--isolation", "process", "--superexec-auth-secret-file", supernode.secret_file]
    options += ["--superlink", connection.server, "--max-wait-time", timeout]
    if connection.authority:
        options += ["--root-certificates", connection.authority.absolute()]
    else:
        options += ["--insecure"]
    if connection.key:
        options += ["--auth-supernode-private-key", connection.key.absolute()]
    return python_command("flwr.supernode.cli", "flower_supernode", *options)
