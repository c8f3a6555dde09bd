"""Flower's SuperLink and SuperNodes as a channel for messages.

Flower would also run any code that is submitted to the SuperLink, on the server and on every vehicle. Here both run
without its executor, and this process takes their tasks itself: nothing that arrives is ever run.
"""

import ipaddress
import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
from flwr.app import Message
from flwr.common.constant import SubStatus
from flwr.common.serde import run_from_proto
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PullTaskInputRequest
from flwr.serverapp import Grid
from flwr.supercore.auth import load_superexec_auth_secret
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.superexec.run_superexec import _SUPEREXEC_AUTH_METHODS
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from ppgeo.errors import UserError, require
from ppgeo.files import existing

LOOPBACK = "127.0.0.1"
POLL_SECONDS, START_SECONDS = 0.1, 120
_EMPTY_APP = """
[project]
name = "ppgeo-fleet"
version = "1.0.0"
description = "A name for the run. Its code is never loaded."
license = "Apache-2.0"
[tool.flwr.app]
publisher = "ppgeo"
[tool.flwr.app.components]
serverapp = "unused:app"
clientapp = "unused:app"
"""


def free_address() -> str:
    with socket.create_server((LOOPBACK, 0)) as server:
        return f"{LOOPBACK}:{server.getsockname()[1]}"


def split_address(address: str, encrypted: bool) -> tuple[str, str]:
    host, _, port = address.rpartition(":")
    require(host and port.isdecimal() and 0 < int(port) < 65536, f"{address}: must be HOST:PORT")
    try:
        local = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = False
    require(encrypted or local, f"{address}: is not loopback, so the weights must travel by TLS; see docs/fleets.md")
    return host, port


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
    """A running SuperLink or SuperNode."""

    def __init__(self, process: "subprocess.Popen[bytes]", home: Path, address: str, authority: Path | None) -> None:
        self.process, self.home, self.address, self.authority = process, home, address, authority
        secret = load_superexec_auth_secret(secret_file=str(home / "secret")) or b""
        self.tasks = self.client(
            SuperExecAuthHttpInterceptor(master_secret=secret, protected_methods=_SUPEREXEC_AUTH_METHODS)
        )

    def client(self, interceptor: Any) -> RuntimeHttpClient:
        return RuntimeHttpClient.from_server_address(
            server_address=self.address,
            insecure=self.authority is None,
            root_certificates=self.authority.read_bytes() if self.authority else None,
            interceptors=[interceptor],
        )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                self.tasks.AcquireTask(AcquireTaskRequest())
                return
            except httpx.TransportError as error:
                require("SSL" not in str(error) and time.monotonic() < deadline, f"{self.address}: {error}")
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
            lines = (self.home / "log").read_text(errors="replace").strip().splitlines() or [""]
            cause = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])
            raise UserError(f"{self.address}: Flower has stopped ({cause.strip()[:200]})")


@contextmanager
def _service(role: str, address: str, authority: Path | None, *arguments: object) -> Iterator[_Service]:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    host, _, port = address.rpartition(":")
    with tempfile.TemporaryDirectory() as scratch, (Path(scratch) / "log").open("w") as log:
        home = Path(scratch)
        (home / "secret").write_text(secrets.token_hex(32))
        options = (
            "--host",
            host,
            "--port",
            port,
            "--isolation",
            "process",
            "--superexec-auth-secret-file",
            home / "secret",
        )
        command = python_command(f"flwr.{role}.cli", f"flower_{role}", *options, *arguments)
        with child(command, stdout=log, stderr=log, env=_environment(home)) as process:
            service = _Service(process, home, f"{LOOPBACK}:{port}" if host == "0.0.0.0" else address, authority)
            service.wait_until_ready()
            yield service


def _environment(home: Path) -> dict[str, str]:
    return os.environ | {"FLWR_HOME": str(home), "FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


@contextmanager
def _beating(client: RuntimeHttpClient) -> Iterator[None]:
    heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
    heartbeat.start()
    try:
        yield
    finally:
        heartbeat.stop()


@contextmanager
def open_grid(address: str, tls: tuple[Path, Path, Path] | None) -> Iterator[tuple[Grid, str]]:
    """The server's side. Also gives the address at which this machine reaches it."""
    split_address(address, bool(tls))
    files = [existing(path).absolute() for path in tls or ()]
    flags = zip(("--ssl-ca-certfile", "--ssl-certfile", "--ssl-keyfile"), files, strict=False)
    security = [word for pair in flags for word in pair] or ["--insecure"]
    with _service("superlink", address, files[0] if files else None, *security) as link:
        _start_run(link)
        token = link.next_token(TaskType.SERVER_APP)
        client = link.client(RuntimeTokenHttpInterceptor(token))
        task = client.PullTaskInput(PullTaskInputRequest())
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = (
            task.task_id,
            task.run.run_id,
            task.context.node_id,
        )
        grid = HttpGrid(link.address, not tls, files[0].read_bytes() if files else None, token=token)
        grid.set_run(run_from_proto(task.run))
        with _beating(client):
            yield grid, link.address


def _start_run(link: _Service) -> None:
    app = link.home / "app"
    app.mkdir()
    (app / "pyproject.toml").write_text(_EMPTY_APP)
    (app / "unused.py").write_text("app = None\n")
    security = f"root-certificates = {str(link.authority)!r}" if link.authority else "insecure = true"
    (link.home / "config.toml").write_text(
        f'[superlink]\ndefault = "fleet"\n[superlink.fleet]\naddress = "{link.address}"\n{security}\n'
    )
    command = [sys.executable, "-P", "-c", "from flwr.cli.app import app; app()", "run", str(app), "fleet"]
    done = subprocess.run(command, env=_environment(link.home), capture_output=True, text=True, check=False)
    require(
        not done.returncode,
        f"{link.address}: Flower did not start the run ({' '.join((done.stdout + done.stderr).split())[-300:]})",
    )


def serve(
    server: str, authority: Path | None, patience: float, answer: Callable[[Message], tuple[Message, bool]]
) -> None:
    """A vehicle's side: replies by `answer` until that says it was the last. `patience` is in seconds."""
    split_address(server, bool(authority))
    security = ["--root-certificates", existing(authority).absolute()] if authority else ["--insecure"]
    with _service(
        "supernode", free_address(), None, "--superlink", server, "--max-wait-time", patience, *security
    ) as node:
        last = False
        while not last:
            client = node.client(RuntimeTokenHttpInterceptor(node.next_token(TaskType.CLIENT_APP)))
            with _beating(client):
                message, context, _, _ = pull_task_input(client)
                reply, last = answer(message)
                push_message(client, reply, context)
                push_task_output(client, context, SubStatus.COMPLETED, "")
            client.close()
