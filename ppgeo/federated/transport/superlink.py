"""The process that runs Flower's SuperLink (its message relay on the server), with only the routes a fleet needs.

Flower's own command serves three APIs on one port. Its control API asks for no credentials, and can register keys and
start and stop runs. Here no port serves it: keys are registered, and the run is started, by direct calls.

    port for --listen    the fleet API, which vehicles use
    port on loopback     the fleet API, and the runtime API, which needs a secret that only the parent process has
"""

import asyncio
import json
import sys
from base64 import b64decode
from collections.abc import Collection
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from flwr.cli.build import build_fab_from_files
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.proto.control_pb2 import StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.fleet_pb2 import ActivateNodeRequest
from flwr.supercore.auth import load_superexec_auth_secret
from flwr.supercore.auth.typing import AccountInfo
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.superlink.main import create_app
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from flwr.superlink.servicer.control.control_handlers import start_run
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

FLEET_PATHS = frozenset(path for _, path in PROTOBUF_REQUEST_TYPES if path.startswith("/v1/fleet/"))
"""The routes through which vehicles join, fetch messages and reply."""
RUNTIME_PATHS = frozenset(path for _, path in PROTOBUF_REQUEST_TYPES if path.startswith("/v1/runtime/"))
"""The routes through which the parent process sends messages and collects the replies."""
_EMPTY_APP = b"""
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
"""The pyproject.toml of a placeholder app, since Flower cannot start a run without one."""


class RequestFilter:
    """An ASGI app that passes requests on to Flower's, if their path is served and their key is known.

    Args:
        app: Flower's app.
        paths: The paths to serve.
        public_keys: The PEM keys that may use the fleet API, or None to admit any.
    """

    def __init__(self, app: FastAPI, paths: Collection[str], public_keys: Collection[bytes] | None) -> None:
        self.app = app
        self.paths = paths
        self.public_keys = public_keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer 404 for a path that is not served and 401 for an unknown vehicle, and pass on anything else."""
        if scope["path"] not in self.paths:
            await Response(status_code=404)(scope, receive, send)
        elif scope["path"] in FLEET_PATHS and not self._is_admitted(scope):
            await Response(status_code=401)(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    def _is_admitted(self, scope: Scope) -> bool:
        """Check the key and signature from the headers alone. Flower itself would first read a body of any size."""
        if self.public_keys is None:
            return True
        request = Request({**scope, "state": {}})
        try:
            public_key = b64decode(request.headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
            if public_key not in self.public_keys:
                return False
            request.state.protobuf_request = ActivateNodeRequest(public_key=public_key)
            authenticate_node(request)
        except ValueError, HTTPException:
            return False
        return True


def main() -> None:
    """Serve until the process is killed. The command-line argument is the JSON file that `flower.open_grid` writes."""
    settings = json.loads(Path(sys.argv[1]).read_bytes())
    named_keys = {key.encode(): name for key, name in settings["public_keys"].items()}
    app = _make_app(named_keys, settings["authenticate"], settings["secret_file"])
    admitted_keys = set(named_keys) if settings["authenticate"] else None
    ports = [(FLEET_PATHS, settings["listen"]), (FLEET_PATHS | RUNTIME_PATHS, settings["loopback"])]
    configs = []
    for paths, options in ports:
        if options:
            filtered_app = RequestFilter(app, paths, admitted_keys)
            configs.append(
                uvicorn.Config(filtered_app, lifespan="off", ws="none", log_level="error", workers=1, **options)
            )
    asyncio.run(_serve(configs))


def _make_app(named_keys: dict[bytes, str], authenticate: bool, secret_file: str) -> FastAPI:
    """Create Flower's web app, register the vehicles' names by their PEM public keys, and start a run."""
    app = create_app()
    app.state.enable_supernode_auth = authenticate
    app.state.superexec_auth_secret = load_superexec_auth_secret(secret_file=secret_file)
    state = app.state.linkstate_factory.state()
    for key, name in named_keys.items():
        state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, heartbeat_interval=0, name=name)
    bundle, _ = build_fab_from_files({"pyproject.toml": _EMPTY_APP, "unused.py": b"app = None\n"})
    start_run(StartRunRequest(fab=Fab(content=bundle)), AccountInfo(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME), state, None)
    return app


async def _serve(configs: list[uvicorn.Config]) -> None:
    """Open the ports in order, so that an answer from the last shows that all are open."""
    async with asyncio.TaskGroup() as tasks:
        for config in configs:
            server = uvicorn.Server(config)
            tasks.create_task(server.serve())
            while not server.started:
                await asyncio.sleep(0.01)
