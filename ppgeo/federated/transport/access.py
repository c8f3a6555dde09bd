"""Checks the addresses and credentials of a fleet's connection, before any socket is opened.

On any address but loopback, both ends need TLS and vehicle keys.
"""

import ipaddress
import ssl
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.files import existing_path
from ppgeo.federated.config import FederateConfig
from ppgeo.federated.transport.keys import (
    AUTHORITY,
    VEHICLE_KEY,
    TlsFiles,
    read_private_key,
    read_public_keys,
    tls_files,
)

_NEEDS_KEYS = "is not loopback, so it needs TLS and vehicle keys; make them with ppgeo fleet-keys, and give --keys"


@dataclass(frozen=True)
class Listener:
    """The port that `--listen` opens on the server, and the credentials that protect it."""

    host: str
    port: int
    tls: TlsFiles | None
    """None if the port has no TLS."""
    public_keys: dict[str, EllipticCurvePublicKey]
    """The keys of the vehicles that may join, by name. If empty, the port is on loopback and open to any vehicle."""


@dataclass(frozen=True)
class Connection:
    """The address and credentials with which a vehicle reaches its server."""

    server: str
    """HOST:PORT."""
    authority: Path | None
    """The certificate to trust. Without one, there is no TLS."""
    key: Path | None
    """The vehicle's private key."""


def listener_for(config: FederateConfig) -> Listener | None:
    """Return the checked settings of the port that vehicles join, or None if `config` opens no such port."""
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
    """Return the checked settings with which a vehicle connects.

    Args:
        server: HOST:PORT.
        keys: The vehicle's folder from `make_fleet_keys`. Only a server on loopback can be joined without one.
        authority: A certificate to trust in place of the one in `keys`.
    """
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
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=existing_path(authority).read_text("ascii"))
    except (OSError, ValueError) as error:
        raise UserError(f"{authority}: is not a PEM certificate ({first_line(error)})") from error


def _check_certificate(authority: Path, certificate: Path, key: Path) -> None:
    _check_authority(authority)
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(existing_path(certificate), existing_path(key), password="")
    except OSError as error:
        raise UserError(
            f"{certificate}, {key}: are not a PEM certificate and its key without a password ({first_line(error)})"
        ) from error


def _split_address(address: str) -> tuple[str, int]:
    """Split HOST:PORT. An IPv6 host is written in brackets.

    Example:
        >>> _split_address("[::1]:9092")
        ('::1', 9092)
    """
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    require(host and port.isdecimal() and 0 < int(port) < 65536, f"{address}: must be HOST:PORT")
    return host, int(port)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
