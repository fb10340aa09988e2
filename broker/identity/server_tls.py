"""The broker's own certificate, and the CA by which it knows workloads."""

import logging
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from pathlib import Path

from cryptography import x509

from broker.errors import InputError
from broker.identity import pem, private_files
from broker.identity.authority import Authority, host_names, new_key
from broker.watch import Stamp, stamp

LIFETIME = timedelta(days=365)
RENEW_AT = 1 / 3

log = logging.getLogger("broker.keys")


@dataclass(frozen=True)
class ServerTls:
    key: bytes = field(repr=False)
    chain: bytes
    client_ca: bytes
    key_path: Path
    chain_path: Path
    client_ca_path: Path
    ca_path: Path  # what clients trust

    def context(self) -> ssl.SSLContext:
        """For the HTTP listener, where a client's certificate is optional."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # A resumed session would skip the check against a CA that has been retired since.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        try:
            context.load_cert_chain(self.chain_path, self.key_path)
        except ssl.SSLError as error:  # OpenSSL takes only files, and is stricter about them than `pem`
            files = f"{self.chain_path} with {self.key_path}"
            raise InputError(f"OpenSSL refuses {files} ({error.reason or 'PEM'}). {pem.HOW_TO_SAVE}") from None
        context.load_verify_locations(cadata=self.client_ca.decode())
        context.verify_mode = ssl.CERT_OPTIONAL
        return context


def read_tls(*paths: Path) -> ServerTls:
    """From the paths in the order of ServerTls. Cheap while the files stay as they are."""
    return _read(stamp(*paths), *paths)


@lru_cache(maxsize=8)
def _read(_version: Stamp, key_path: Path, chain_path: Path, client_ca_path: Path, ca_path: Path) -> ServerTls:
    key, chain = pem.read_pair(key_path, chain_path)
    return ServerTls(key, chain, pem.read_bundle(client_ca_path), key_path, chain_path, client_ca_path, ca_path)


class Follower[T]:
    """For a listener to ask at each new connection. `current` is what `build` made of the last good files."""

    def __init__(self, read: Callable[[], ServerTls], build: Callable[[ServerTls], T]) -> None:
        self._read, self._build, self._fault = read, build, ""
        self._tls = read()
        self.current = build(self._tls)

    def changed(self) -> bool:
        try:
            tls = self._read()
            if tls == self._tls:
                return False
            self.current, self._tls, self._fault = self._build(tls), tls, ""
        except (InputError, OSError) as error:
            if str(error) != self._fault:
                log.error("the certificates in use stay: %s", error)
            self._fault = str(error)
            return False
        return True


def keep_current(path: Path, authority: Authority, hosts: tuple[str, ...], *, force: bool = False) -> None:
    """Issue the broker's key and chain, as one file, if it is missing, two thirds spent, or for other names."""
    if not force and _life_left(path, hosts) > RENEW_AT:
        return
    try:
        with private_files.locked(path.parent):
            if force or _life_left(path, hosts) <= RENEW_AT:
                key = new_key()
                chain = authority.server_chain(key.public_key(), hosts, LIFETIME)
                private_files.write(path, chain + pem.encode_key(key))
    except OSError as error:  # a read-only folder, or one without the CA's key
        if force or _life_left(path, hosts) <= 0:
            raise
        _warn_once(
            f"{path} is due for renewal, which cannot be done here ({error.strerror}): `broker keys rotate server`"
        )


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _life_left(path: Path, hosts: tuple[str, ...]) -> float:
    """As a share of the certificate's whole life. One that is unfit for these hosts has none."""
    try:
        leaf = pem.certificates(path.read_bytes(), path)[0]
    except FileNotFoundError, InputError:
        return 0
    named = {name for name in pem.alternative_names(leaf) if not isinstance(name, x509.UniformResourceIdentifier)}
    starts, expires = leaf.not_valid_before_utc, leaf.not_valid_after_utc
    return (expires - datetime.now(UTC)) / (expires - starts) if named == set(host_names(hosts)) else 0
