"""Signed notes and checkpoints, in the formats of c2sp.org/signed-note and c2sp.org/tlog-checkpoint."""

import base64
import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from broker.errors import InputError

_ED25519 = b"\x01"
_KEY = re.compile(r"([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})")
_SIGNATURE = re.compile(r"— ([^\s+]+) (\S+)")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f]")
_CHECKPOINT = re.compile(r"(.+)\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n")
MAX_SIGNATURES = 100


class Unproven(Exception):
    """Something that should be signed or proven is not."""


class PublicKey(NamedTuple):
    name: str
    raw: bytes

    @property
    def id(self) -> bytes:
        return hashlib.sha256(self.name.encode() + b"\n" + _ED25519 + self.raw).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{to_base64(_ED25519 + self.raw)}"


class Signer(NamedTuple):
    name: str  # also the origin line of its checkpoints
    key: Ed25519PrivateKey

    @property
    def public(self) -> PublicKey:
        return PublicKey(self.name, self.key.public_key().public_bytes_raw())

    def sign(self, text: str) -> str:
        return f"{text}\n— {self.name} {to_base64(self.public.id + self.key.sign(text.encode()))}\n"


class Checkpoint(NamedTuple):
    origin: str
    size: int
    root: bytes

    @property
    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{to_base64(self.root)}\n"


@lru_cache(maxsize=256)  # neighbouring records have most of their proofs in common
def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


@lru_cache(maxsize=256)
def from_base64(text: str) -> bytes:
    """Takes only the one spelling that `to_base64` gives, or a value could be changed without effect."""
    with suppress(ValueError):
        if to_base64(data := base64.b64decode(text)) == text:
            return data
    raise Unproven("a hash or a signature is not in canonical base64")


def parse_keys(text: str, source: str = "the key file") -> list[PublicKey]:
    keys = []
    for line in text.split():
        match = _KEY.fullmatch(line)
        key = match and PublicKey(match[1], base64.b64decode(match[3])[1:])
        if not key or str(key) != line:
            raise InputError(f"{source}: expected one NAME+ID+KEY on each line, as `broker audit key` prints them")
        keys.append(key)
    if not keys:
        raise InputError(f"{source} holds no key")
    return keys


def open_note(note: str, keys: Sequence[PublicKey], what: str, *, cosigned: bool = False) -> str:
    """The text, if one of `keys` signed it. With `cosigned`, signatures by other keys are passed over."""
    text, blank, tail = note.rpartition("\n\n")
    lines = [_SIGNATURE.fullmatch(line) for line in tail.removesuffix("\n").split("\n")]
    is_framed = blank and tail.endswith("\n") and not _CONTROL.search(note)
    if not is_framed or not all(lines) or len(lines) > (MAX_SIGNATURES if cosigned else 1):
        raise Unproven(f"{what} is not a signed note")
    signed, signers = False, []
    for line in filter(None, lines):
        signature = from_base64(line[2])
        signers.append(f"{line[1][:100]}+{signature[:4].hex()}")
        for key in (key for key in keys if (key.name, key.id) == (line[1], signature[:4])):
            try:
                Ed25519PublicKey.from_public_bytes(key.raw).verify(signature[4:], f"{text}\n".encode())
            except InvalidSignature:
                raise Unproven(f"the signature on {what} is wrong") from None
            signed = True
    if not signed:
        raise Unproven(
            f"{what} is not signed by the given key, but names {signers[0]}. If the broker's key was rotated, get the "
            "new one from somebody you trust"
        )
    return text + "\n"


def keys_of(origin: str, keys: Sequence[PublicKey]) -> list[PublicKey]:
    return [key for key in keys if key.name == origin]


def open_checkpoint(
    note: str, keys: Sequence[PublicKey], what: str = "the checkpoint", *, cosigned: bool = False
) -> Checkpoint:
    match = _CHECKPOINT.fullmatch(open_note(note, keys, what, cosigned=cosigned))
    if match is None:
        raise Unproven(f"{what} is not a checkpoint")
    if any(key.name != match[1] for key in keys):  # a key file may list several logs, and none signs for another
        open_note(note, keys_of(match[1], keys), what, cosigned=cosigned)
    return Checkpoint(match[1], int(match[2]), from_base64(match[3]))
