"""What an agent proves itself with. The files are followed, so a renewal needs no restart."""

import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from broker.errors import InputError
from broker.identity import layout
from broker.watch import Stamp, stamp
lazy from broker.identity import pem, private_files

RECHECK_SECONDS = 1.0


def is_jwt(token: str) -> bool:
    return bool(re.fullmatch(r"[\w-]+\.[\w-]+\.[\w-]+", token, re.ASCII))


class Credentials:
    """A certificate with its key, or a token, each given as a file; and the CA by which to know the broker.

    For SPIRE: `Credentials(ca="bundle.pem", certificate="svid.pem", key="svid_key.pem")`.
    For Kubernetes: `Credentials(ca="ca.crt", token_file="/var/run/secrets/tokens/broker")`.
    """

    def __init__(
        self,
        *,
        ca: Path | str | None = None,
        certificate: Path | str | None = None,
        key: Path | str | None = None,
        token_file: Path | str | None = None,
    ) -> None:
        if bool(certificate) != bool(key):
            raise InputError("a certificate and its key go together")
        self.ca_path, self.certificate_path, self.key_path, self.token_path = (
            Path(path).expanduser().absolute() if path else None for path in (ca, certificate, key, token_file)
        )
        self.ca: bytes | None = None
        self.certificate: bytes | None = None
        self.key: bytes | None = None
        self._token: str | None = None
        self._tls_stamp: Stamp = ()
        self._token_stamp: Stamp = ()
        self._checked = time.monotonic()
        self._lock = threading.Lock()
        try:
            self._read_tls()
            self._read_token()
        except OSError as error:
            raise InputError(f"cannot read the credentials: {error}") from None

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        """From a folder that `broker agent enroll` wrote, or a mounted Kubernetes TLS secret."""
        base = Path(folder).expanduser()
        ca, certificate, key, token = (
            base / name if private_files.exists(base / name) else None
            for name in (layout.CA, layout.CERTIFICATE, layout.KEY, layout.TOKEN)
        )
        if not (certificate or token):
            raise InputError(f"{folder} holds no {layout.CERTIFICATE} or {layout.TOKEN}: run `broker agent enroll`")
        if certificate and not key:
            raise InputError(f"{folder} holds {layout.CERTIFICATE} without its {layout.KEY}")
        return cls(ca=ca, certificate=certificate, key=key if certificate else None, token_file=token)

    def token(self) -> str | None:
        with suppress(OSError, InputError):  # the file is being replaced: the last token serves meanwhile
            self._read_token()
        return self._token

    def changed(self) -> bool:
        """True once after `ca`, `certificate` or `key` took a new value. Looks at the files at most once a second."""
        if time.monotonic() - self._checked < RECHECK_SECONDS:
            return False
        with self._lock:
            self._checked = time.monotonic()
            before = self.ca, self.certificate, self.key
            with suppress(OSError, InputError):  # half of a renewal: the last whole pair serves meanwhile
                self._read_tls()
            return (self.ca, self.certificate, self.key) != before

    def _read_tls(self) -> None:
        latest = stamp(self.ca_path, self.certificate_path, self.key_path)
        if latest != self._tls_stamp:
            ca = pem.read_bundle(self.ca_path) if self.ca_path else None
            if self.key_path and self.certificate_path:
                self.key, self.certificate = pem.read_pair(self.key_path, self.certificate_path)
            self.ca, self._tls_stamp = ca, latest

    def _read_token(self) -> None:
        latest = stamp(self.token_path)
        if self.token_path and latest != self._token_stamp:
            token = self.token_path.read_text("utf-8-sig", errors="replace").strip()
            if not is_jwt(token):
                raise InputError(f"{self.token_path} should hold one JWT, as UTF-8 text, and nothing else")
            self._token, self._token_stamp = token, latest
