"""Writes and reads a fleet's credentials: the server's TLS certificate, and a key pair for each vehicle.

The certificate proves the server's identity to the vehicles, and the keys prove theirs to the server. The files are:

keys/server/certificate.pem, key.pem    the server's TLS certificate and its private key
keys/server/vehicles/NAME.pub           the public key of each vehicle that may join
keys/NAME/key                           a vehicle's private key
keys/NAME/authority.pem                 the certificate that the vehicle trusts
"""

import ipaddress
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from ppgeo.core.errors import UserError, first_line, require
from ppgeo.core.files import PARTIAL_PREFIX, StrPath, existing_path, natural_key, write_text
from ppgeo.core.options import checked
from ppgeo.core.outputs.folder import require_empty
from ppgeo.core.outputs.lock import LOCK_NAME, locked
from ppgeo.core.serialization import Json

SERVER_FOLDER = "server"
CERTIFICATE = "certificate.pem"
SERVER_KEY = "key.pem"
PUBLIC_KEYS = "vehicles"
VEHICLE_KEY = "key"
AUTHORITY = "authority.pem"
VALID_DAYS = 3650
"""How long a new certificate is valid."""
MAX_VEHICLES = 10_000
"""The most vehicles that keys are made for."""

TlsFiles = tuple[Path, Path, Path]
"""The certificate authority's certificate, the server's certificate and the server's private key."""


@checked
def make_fleet_keys(hosts: Sequence[str], vehicles: int, out: StrPath) -> Json:
    """Write a folder of keys for a fleet's server, and one for each vehicle. Existing keys stay as they are.

    Args:
        hosts: The names or IP addresses by which vehicles reach the server.
        vehicles: How many vehicles there are in all. A larger number than before adds vehicles.
        out: The folder that holds `server`, `vehicle-1`, `vehicle-2` and so on.

    Returns:
        The server's folder, the names of all vehicles that it admits, and the folders that this call added.
    """
    names = [_certificate_name(host) for host in hosts]
    require(names, "--host: give the name or IP address by which vehicles reach the server")
    require(0 < vehicles <= MAX_VEHICLES, f"--vehicles {vehicles}: must be from 1 to {MAX_VEHICLES}")
    folder = Path(out)
    server = folder / SERVER_FOLDER
    if not (server / PUBLIC_KEYS).is_dir():
        require_empty(folder)
    with locked(folder / LOCK_NAME, folder):
        if not server.exists():
            write_server_folder(server, hosts)
        _require_certificate_covers(server / CERTIFICATE, names)
        added = []
        for number in range(1, vehicles + 1):
            vehicle = folder / f"vehicle-{number}"
            public_file = server / PUBLIC_KEYS / f"{vehicle.name}.pub"
            # The folder may have moved to its vehicle, and the public key may have been deleted to revoke access.
            if not (vehicle.exists() or public_file.exists()):
                public_key = write_vehicle_folder(vehicle, server / CERTIFICATE)
                public_text = public_key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
                write_text(public_file, public_text + "\n")
                added.append(str(vehicle))
    return {"server": str(server), "vehicles": list(read_public_keys(server)), "added": added}


def write_vehicle_folder(folder: Path, authority: Path) -> ec.EllipticCurvePublicKey:
    """Create a vehicle's folder with a new private key and a copy of `authority`, and return the public key."""
    key = ec.generate_private_key(ec.SECP256R1())
    with _new_private_folder(folder) as partial:
        _write_private(partial / VEHICLE_KEY, key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
        (partial / AUTHORITY).write_bytes(authority.read_bytes())
    return key.public_key()


def tls_files(server: Path) -> TlsFiles:
    """Return the TLS files in a server's folder. The certificate is self-signed, so it is also the authority."""
    return server / CERTIFICATE, server / CERTIFICATE, server / SERVER_KEY


def read_public_keys(server: Path) -> dict[str, ec.EllipticCurvePublicKey]:
    """Return the public keys of the vehicles that a server's folder admits, by vehicle name."""
    files = sorted((existing_path(server) / PUBLIC_KEYS).glob("*.pub"), key=natural_key)
    require(files, f"{server}: has no {PUBLIC_KEYS}/NAME.pub; give the server's folder from ppgeo fleet-keys")
    keys: dict[str, ec.EllipticCurvePublicKey] = {}
    name_by_key: dict[ec.EllipticCurvePublicNumbers, str] = {}
    for file in files:
        with _reading(file, "an ECDSA public key in OpenSSH format"):
            key = serialization.load_ssh_public_key(file.read_bytes())
            if not isinstance(key, ec.EllipticCurvePublicKey):
                raise ValueError("it is of another kind")
        first_name = name_by_key.setdefault(key.public_numbers(), file.stem)
        require(first_name == file.stem, f"{file}: is the same key as {first_name}; each vehicle needs its own")
        keys[file.stem] = key
    return keys


def read_private_key(file: Path) -> ec.EllipticCurvePrivateKey:
    """Read a vehicle's private key, or raise `UserError` if the file does not hold one."""
    require(file.is_file(), f"{file}: no such file; give a vehicle's folder from ppgeo fleet-keys")
    with _reading(file, "an ECDSA private key in OpenSSH format, without a password"):
        key = serialization.load_ssh_private_key(file.read_bytes(), None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("it is of another kind")
    return key


def _certificate_name(host: str) -> x509.DNSName | x509.IPAddress:
    """Convert a host name or an IP address to the form in which a certificate lists it."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        is_name = re.fullmatch(r"[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*", host)
        require(is_name, f"--host {host}: must be a host name or an IP address, without a port")
        return x509.DNSName(host.lower())
    require(not address.is_unspecified, f"--host {host}: must be an address by which vehicles reach the server")
    return x509.IPAddress(address)


def write_server_folder(folder: Path, hosts: Sequence[str]) -> None:
    """Create a server's folder, with a new TLS certificate for `hosts` and no vehicles yet.

    The certificate is self-signed, so there is no separate authority whose key would need guarding.
    """
    names = [_certificate_name(host) for host in hosts]
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string("CN=ppgeo fleet")
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=VALID_DAYS))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    with _new_private_folder(folder) as partial:
        _write_private(partial / SERVER_KEY, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        (partial / CERTIFICATE).write_bytes(certificate.public_bytes(Encoding.PEM))
        (partial / PUBLIC_KEYS).mkdir()


def _require_certificate_covers(file: Path, names: Sequence[x509.GeneralName]) -> None:
    with _reading(file, "a certificate with host names"):
        certificate = x509.load_pem_x509_certificate(existing_path(file).read_bytes())
        covered = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    require(
        all(name in covered for name in names),
        f"{file}: is for {', '.join(str(name.value) for name in covered)}; for another --host, choose a new --out",
    )


@contextmanager
def _new_private_folder(folder: Path) -> Iterator[Path]:
    """Yield a folder that only its owner can enter, which becomes `folder` once the block succeeds."""
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=folder.parent) as scratch:
        partial = Path(scratch) / folder.name
        partial.mkdir(mode=0o700)
        yield partial
        partial.rename(folder)


def _write_private(file: Path, content: bytes) -> None:
    """Write a new file that only its owner can read, from the moment it is created."""
    with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        stream.write(content)


@contextmanager
def _reading(file: Path, expected: str) -> Iterator[None]:
    """Turn a parsing error in the block into a `UserError` that says what `file` was `expected` to be."""
    try:
        yield
    except (ValueError, TypeError, NotImplementedError, UnsupportedAlgorithm, x509.ExtensionNotFound) as error:
        raise UserError(f"{file}: is not {expected} ({first_line(error)})") from error
