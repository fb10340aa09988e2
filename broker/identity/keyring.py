"""One purpose's Ed25519 keys. The newest signs; the older ones stay, so that what they signed still verifies."""

import hashlib
import math
import time
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from broker.errors import InputError
from broker.identity import private_files
from broker.watch import Stamp, stamp

RECHECK_SECONDS = 1.0


class StoredKey(msgspec.Struct, frozen=True, omit_defaults=True):
    kid: str
    public: bytes
    signs_from: int  # seconds since the epoch
    private: bytes | None = None  # dropped once a later key signs


def _new_key(signs_from: int) -> StoredKey:
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes_raw()
    return StoredKey(hashlib.sha256(public).hexdigest()[:16], public, signs_from, key.private_bytes_raw())


def _encode(keys: list[StoredKey]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(keys)) + b"\n"


class Keyring:
    """Follows its file: a change by another process is seen within a second, and a new key's id at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp: Stamp = ()
        self._checked = -math.inf
        private_files.read_or_create(path, lambda: _encode([_new_key(int(time.time()))]))
        self._refresh()

    @property
    def current(self) -> tuple[str, Ed25519PrivateKey]:
        if time.monotonic() - self._checked > RECHECK_SECONDS:
            self._refresh()
        return self._current

    def public(self, kid: str) -> Ed25519PublicKey | None:
        if kid not in self._public or time.monotonic() - self._checked > RECHECK_SECONDS:
            self._refresh()
        return self._public.get(kid)

    def public_keys(self) -> dict[str, Ed25519PublicKey]:
        """Every key that verifies, by id, oldest first."""
        self._refresh()
        return dict(self._public)

    def stored(self) -> list[StoredKey]:
        self._refresh()
        return list(self._stored)

    def rotate(self, after_seconds: int = 0) -> str:
        """Add a key and return its id. A delay lets the file reach other machines before the key signs."""
        with private_files.locked(self.path.parent):
            keys = self.stored()
            new = _new_key(int(time.time()) + after_seconds)
            signer = self._current[0] if after_seconds else None
            kept = [key if key.kid == signer else msgspec.structs.replace(key, private=None) for key in keys]
            self._save([*kept, new])
        return new.kid

    def retire(self) -> None:
        """Forget the keys before the one that signs: nothing that they signed verifies any longer."""
        with private_files.locked(self.path.parent):
            keys = self.stored()
            self._save(keys[list(self._public).index(self._current[0]) :])

    def _save(self, keys: list[StoredKey]) -> None:
        private_files.write(self.path, _encode(keys))
        self._stamp = ()
        self._refresh()

    def _refresh(self) -> None:
        latest = stamp(self.path)
        try:
            if latest != self._stamp:
                self._stored = msgspec.json.decode(self.path.read_bytes(), type=list[StoredKey])
                self._public = {key.kid: Ed25519PublicKey.from_public_bytes(key.public) for key in self._stored}
                self._signers = [
                    (key.signs_from, key.kid, Ed25519PrivateKey.from_private_bytes(key.private))
                    for key in self._stored
                    if key.private
                ]
                self._stamp = latest
            due = [signer for signer in self._signers if signer[0] <= time.time()]
            self._current = (due[-1] if due else self._signers[0])[1:]
        except (ValueError, IndexError) as error:
            raise InputError(f"{self.path} is damaged ({error}): restore it from a backup") from None
        self._checked = time.monotonic()
