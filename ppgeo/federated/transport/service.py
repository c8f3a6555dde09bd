"""Runs one of Flower's services in a child process, and talks to it over loopback.

Flower has two services: a SuperLink on the server, and a SuperNode on each vehicle. They relay messages between each
other, and offer each piece of work as a "task" through their runtime API. Taking a task gives a token, which authorises
the further calls about that task.
"""

import logging
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.auth import load_superexec_auth_secret
from flwr.supercore.interceptors import SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.superexec.run_superexec import _SUPEREXEC_AUTH_METHODS

from ppgeo.core.errors import UserError, require

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.1
"""The pause between requests while waiting for a service."""
START_SECONDS = 120
"""The longest that a service may take to start."""


class ServiceStopped(UserError):
    """The error for a SuperLink or SuperNode that has ended. Its message quotes the likeliest cause.

    Attributes:
        output: Everything that the service printed.
    """

    def __init__(self, address: str, output: str) -> None:
        super().__init__(f"{address}: Flower has stopped ({_likely_cause(output).strip()[:200]})")
        self.output = output


def _likely_cause(output: str) -> str:
    """Return the first line with an OS error, or else the last that mentions an error, or else the last line."""
    lines = output.strip().splitlines() or [""]
    for line in lines:
        if "[Errno" in line:
            return line
    for line in reversed(lines):
        if "error" in line.lower():
            return line
    return lines[-1]


def python_command(module: str, function: str, *arguments: object) -> list[str]:
    """Return a command that calls `module.function()` in a new Python process, with `arguments` in `sys.argv`.

    The process ends when its standard input closes, so that it cannot outlive a parent that was killed.
    """
    exit_with_parent = "threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()"
    script = f"import os, sys, threading; {exit_with_parent}; from {module} import {function}; sys.exit({function}())"
    return [sys.executable, "-P", "-c", script, *map(str, arguments)]


@contextmanager
def child_process(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` during the block, and kill it afterwards. `options` go to `subprocess.Popen`."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class FlowerService:
    """A SuperLink or SuperNode, with a free loopback port and a new secret that guards its runtime API.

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
        signer = SuperExecAuthHttpInterceptor(master_secret=secret, protected_methods=_SUPEREXEC_AUTH_METHODS)
        self._task_client = self.make_client(signer)

    @contextmanager
    def running(self, command: list[str]) -> Iterator[None]:
        """Start the service with `command`, wait until it answers, and kill it after the block."""
        logging.getLogger("flwr").setLevel(logging.ERROR)
        with (
            (self.home / "log").open("w") as output,
            child_process(command, stdout=output, stderr=output, env=_environment(self.home)) as self.process,
        ):
            self._wait_until_ready()
            yield

    def make_client(self, interceptor: Any) -> RuntimeHttpClient:
        """Return a client for the runtime API. `interceptor` adds the credentials to each of its requests."""
        is_insecure = self.authority is None
        return RuntimeHttpClient.from_server_address(self.address, is_insecure, self.authority, [interceptor])

    def acquire_task(self, task_type: str) -> str:
        """Wait for a task of this type, take it, and return its token."""
        while True:
            self._require_alive()
            with suppress(httpx.TransportError):  # If the service is dying, the next iteration reports why.
                token = self._task_client.AcquireTask(AcquireTaskRequest(supported_task_types=[task_type])).token
                if token:
                    return str(token)
            time.sleep(POLL_SECONDS)

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                self._task_client.AcquireTask(AcquireTaskRequest())
                return
            except httpx.TransportError as error:
                require(time.monotonic() < deadline, f"{self.address}: {error}")
            self._require_alive()
            time.sleep(POLL_SECONDS)

    def _require_alive(self) -> None:
        if self.process.poll() is not None:
            raise ServiceStopped(self.address, (self.home / "log").read_text(errors="replace"))


def _environment(home: Path) -> dict[str, str]:
    """Return a service's environment variables.

    The user's own Flower settings are left out: they could open other ports, or bring in a database of other keys.
    """
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("FLWR_")}
    return inherited | {"FLWR_HOME": str(home), "FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
