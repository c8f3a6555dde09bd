"""Flower's SuperLink and SuperNodes as a channel for messages.

Flower would also run any code that is submitted to the SuperLink, on the server and on every vehicle. Here both run
without its executor, and this process takes their tasks itself: nothing that arrives is ever run.
"""

import json
import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
from flwr.app import Message
from flwr.common.constant import SubStatus
from flwr.common.serde import run_from_proto
from flwr.proto.fleet_pb2 import RegisterNodeFleetRequest
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PullTaskInputRequest
from flwr.serverapp import Grid
from flwr.supercore.auth import load_superexec_auth_secret
from flwr.supercore.constant import TaskType
from flwr.supercore.error import ApiErrorCode
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.primitives.asymmetric import generate_key_pairs, public_key_to_bytes
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.superexec.run_superexec import _SUPEREXEC_AUTH_METHODS
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.federated.transport.access import Connection, Listener
from ppgeo.federated.transport.keys import read_private_key, tls_files, write_server, write_vehicle

log = logging.getLogger(__name__)
LOOPBACK = "127.0.0.1"
POLL_SECONDS, START_SECONDS = 0.1, 120
REJOIN_SECONDS = 10
_KEY_IN_USE = f"[code: {ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED.value}]"


class _Stopped(UserError):
    """A SuperLink or SuperNode has ended. `output` is all that it printed."""

    def __init__(self, address: str, output: str) -> None:
        lines = output.strip().splitlines() or [""]
        cause = next((line for line in lines if "[Errno" in line), None)
        cause = cause or next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])
        super().__init__(f"{address}: Flower has stopped ({cause.strip()[:200]})")
        self.output = output


def python_command(module: str, function: str, *arguments: object) -> list[str]:
    """The process ends with its standard input, so that it cannot outlive a parent that was killed."""
    watch = "threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()"
    script = f"import os, sys, threading; {watch}; from {module} import {function}; sys.exit({function}())"
    return [sys.executable, "-P", "-c", script, *map(str, arguments)]


@contextmanager
def child(command: list[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class _Service:
    """A SuperLink or SuperNode, which this process talks to on loopback.

    Args:
        home: A folder for its files.
        authority: Its PEM certificate, if it uses TLS.
    """

    def __init__(self, home: Path, authority: bytes | None = None) -> None:
        self.home = home
        self.authority = authority
        with socket.create_server((LOOPBACK, 0)) as probe:
            self.port = probe.getsockname()[1]
        self.address = f"{LOOPBACK}:{self.port}"
        self.secret_file = home / "secret"
        self.secret_file.write_text(secrets.token_hex(32))
        secret = load_superexec_auth_secret(secret_file=str(self.secret_file)) or b""
        self.tasks = self.client(
            SuperExecAuthHttpInterceptor(master_secret=secret, protected_methods=_SUPEREXEC_AUTH_METHODS)
        )

    @contextmanager
    def running(self, command: list[str]) -> Iterator[None]:
        logging.getLogger("flwr").setLevel(logging.ERROR)
        with (
            (self.home / "log").open("w") as output,
            child(command, stdout=output, stderr=output, env=_environment(self.home)) as self.process,
        ):
            self.wait_until_ready()
            yield

    def client(self, interceptor: Any) -> RuntimeHttpClient:
        return RuntimeHttpClient.from_server_address(
            self.address, self.authority is None, self.authority, [interceptor]
        )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                self.tasks.AcquireTask(AcquireTaskRequest())
                return
            except httpx.TransportError as error:
                require(time.monotonic() < deadline, f"{self.address}: {error}")
            self.require_alive()
            time.sleep(POLL_SECONDS)

    def next_token(self, kind: str) -> str:
        while True:
            self.require_alive()
            with suppress(httpx.TransportError):  # If it is dying, the next turn says why.
                if token := self.tasks.AcquireTask(AcquireTaskRequest(supported_task_types=[kind])).token:
                    return str(token)
            time.sleep(POLL_SECONDS)

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            raise _Stopped(self.address, (self.home / "log").read_text(errors="replace"))


def _environment(home: Path) -> dict[str, str]:
    """Without the user's own Flower settings, which could open other ports or bring in a database of other keys."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("FLWR_")}
    return inherited | {"FLWR_HOME": str(home), "FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


@contextmanager
def _beating(client: RuntimeHttpClient) -> Iterator[None]:
    heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
    heartbeat.start()
    try:
        yield
    finally:
        heartbeat.stop()


@contextmanager
def open_grid(listener: Listener | None, own_vehicles: Sequence[str]) -> Iterator[tuple[Grid, str, list[Path]]]:
    """The server's side.

    Args:
        listener: The port for other vehicles, if there is one.
        own_vehicles: The name of each vehicle that the server starts itself.

    Yields:
        The grid, the address on loopback that the server's own vehicles join, and a temporary key folder for each.
    """
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_server(home / "server", [LOOPBACK])
        tls = tls_files(home / "server")
        folders = [home / f"vehicle-{number}" for number in range(len(own_vehicles))]
        keys = [(name, write_vehicle(folder, tls[0])) for name, folder in zip(own_vehicles, folders, strict=True)]
        keys += listener.public_keys.items() if listener else ()
        link = _Service(home, tls[0].read_bytes())
        settings = {
            "loopback": _uvicorn_options(LOOPBACK, link.port, tls),
            "listen": _uvicorn_options(listener.host, listener.port, listener.tls) if listener else None,
            "authenticate": not listener or bool(listener.public_keys),
            "public_keys": {public_key_to_bytes(key).decode(): name for name, key in keys},
            "secret_file": str(link.secret_file),
        }
        settings_file = link.home / "settings.json"
        settings_file.write_text(json.dumps(settings))
        stack.enter_context(link.running(python_command("ppgeo.federated.transport.superlink", "main", settings_file)))
        token = link.next_token(TaskType.SERVER_APP)
        client = link.client(RuntimeTokenHttpInterceptor(token))
        task = client.PullTaskInput(PullTaskInputRequest())
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = (
            task.task_id,
            task.run.run_id,
            task.context.node_id,
        )
        grid = HttpGrid(link.address, root_certificates=link.authority, token=token)
        grid.set_run(run_from_proto(task.run))
        with _beating(client):
            yield grid, link.address, folders


def _uvicorn_options(host: str, port: int, tls: tuple[Path, Path, Path] | None) -> dict[str, object]:
    options: dict[str, object] = {"host": host, "port": port}
    if tls:
        options |= dict(zip(("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"), map(str, tls), strict=True))
    return options


def serve(connection: Connection, patience: float, answer: Callable[[Message], tuple[Message, bool]]) -> None:
    """A vehicle's side: replies by `answer` until that says it was the last. `patience` is in seconds."""
    _introduce(connection, patience)
    deadline = time.monotonic() + patience
    while True:
        try:
            return _run_node(connection, patience, answer)
        except _Stopped as stop:
            if _KEY_IN_USE not in stop.output:
                raise
        # After a vehicle has stopped, the server counts it as connected for up to a minute.
        in_use = f"{connection.key}: a vehicle with this key is still connected to {connection.server}"
        require(time.monotonic() < deadline, f"{in_use}; each vehicle needs its own")
        log.warning("%s; trying again", in_use)
        time.sleep(REJOIN_SECONDS)


def _introduce(connection: Connection, patience: float) -> None:
    """Waits for the server, and says if either end does not accept the other. A SuperNode would stop without a reason.

    It asks to register the vehicle's key. A server with vehicle keys registers none, and answers 401 to an unknown one.
    """
    server = connection.server
    key = read_private_key(connection.key) if connection.key else generate_key_pairs()[0]
    request = RegisterNodeFleetRequest(public_key=public_key_to_bytes(key.public_key()))
    authority = connection.authority.read_bytes() if connection.authority else None
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    deadline = time.monotonic() + patience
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


def _run_node(connection: Connection, patience: float, answer: Callable[[Message], tuple[Message, bool]]) -> None:
    with ExitStack() as stack:
        node = _Service(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        options = [
            *("--host", LOOPBACK, "--port", node.port),
            *("--isolation", "process", "--superexec-auth-secret-file", node.secret_file),
            *("--superlink", connection.server, "--max-wait-time", patience),
            *(("--root-certificates", connection.authority.absolute()) if connection.authority else ("--insecure",)),
            *(("--auth-supernode-private-key", connection.key.absolute()) if connection.key else ()),
        ]
        stack.enter_context(node.running(python_command("flwr.supernode.cli", "flower_supernode", *options)))
        last = False
        while not last:
            client = node.client(RuntimeTokenHttpInterceptor(node.next_token(TaskType.CLIENT_APP)))
            with _beating(client):
                message, context, _, _ = pull_task_input(client)
                reply, last = answer(message)
                push_message(client, reply, context)
                push_task_output(client, context, SubStatus.COMPLETED, "")
            client.close()
