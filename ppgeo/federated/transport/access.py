"""What each end of a fleet's connection must show to the other. Checked before any socket is opened."""

import ipaddress
import ssl
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.files import existing_path
from ppgeo.federated.config import FederateConfig
from ppgeo.federated.transport.keys import AUTHORITY, VEHICLE_KEY, read_private_key, read_public_keys, tls_files

_NEEDS_KEYS = "is not loopback, so it needs TLS and vehicle keys; make them with ppgeo fleet-keys, and give --keys"


@dataclass(frozen=True)
class Listener:
    """The port that `--listen` opens."""

    host: str
    port: int
    tls: tuple[Path, Path, Path] | None
    """The authority's certificate, the server's certificate and its key."""
    public_keys: dict[str, EllipticCurvePublicKey]
    """Of the vehicles that may join, by name. If there are none, the port is on loopback and open to any vehicle."""


@dataclass(frozen=True)
class Connection:
    """How a vehicle reaches its server."""

    server: str
    """HOST:PORT."""
    authority: Path | None
    """The certificate to trust. Without one, there is no TLS."""
    key: Path | None
    """The vehicle's private key."""


def listener_for(config: FederateConfig) -> Listener | None:
    """Returns the port to open for other vehicles than the server's own, if `config` asks for one."""
    if not config.listen:
        require(not config.keys, "--keys: also give --listen HOST:PORT for the vehicles to join")
        return None
    host, port = _split_address(config.listen)
    require(config.keys or _is_loopback(host), f"{config.listen}: {_NEEDS_KEYS}")
    public_keys = {}
    tls = config.tls
    if config.keys:
        folder = Path(config.keys)
        public_keys = read_public_keys(folder)
        tls = tls or tls_files(folder)
    if tls:
        _check_certificate(*tls)
    return Listener(host, port, tls, public_keys)


def connection_to(server: str, keys: Path | None, authority: Path | None) -> Connection:
    """Returns how to reach HOST:PORT. `authority` replaces the certificate in the vehicle's folder, `keys`."""
    host, _ = _split_address(server)
    require(keys or _is_loopback(host), f"{server}: {_NEEDS_KEYS}")
    key = keys / VEHICLE_KEY if keys else None
    if key:
        read_private_key(key)
    if keys and not authority:
        authority = keys / AUTHORITY
    if authority:
        _check_authority(authority)
    return Connection(server, authority, key)


def _check_authority(authority: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(
            cadata=existing_path(authority).read_text("ascii")
        )
    except (OSError, ValueError) as error:
        raise UserError(f"{authority}: is not a PEM certificate ({first_line(error)})") from error


def _check_certificate(authority: Path, certificate: Path, key: Path) -> None:
    _check_authority(authority)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
            existing_path(certificate), existing_path(key), password=""
        )
    except OSError as error:
        raise UserError(
            f"{certificate}, {key}: are not a PEM certificate and its key without a password ({first_line(error)})"
        ) from error


def _split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    require(host and port.isdecimal() and 0 < int(port) < 65536, f"{address}: must be HOST:PORT")
    return host, int(port)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
